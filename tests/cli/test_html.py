"""`--format html`."""

import re
import shutil

import pytest
from dumps import recorders, save
from harness import ROOT, WHYHANG, emulator, execute
from reports import AWKWARD_NAME, ddp_hang, mismatch, pip, report

pytestmark = pytest.mark.quick

# The least contrast between any text and what is behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const luminance = colour => {
    const [red, green, blue] = colour.match(/[\\d.]+/g).map(byte => ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour == "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")].map(node => {
    const pair = [getComputedStyle(node).color, behind(node)].map(luminance);
    return Math.max(...pair) / Math.min(...pair);
  }));
}"""


def sections(html):
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', html, re.DOTALL))


def words(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def test_a_ddp_hang_has_its_views_after_the_verdict(tmp_path):
    result = report("html", ddp_hang(tmp_path))
    parts = sections(result.stdout)
    assert (result.returncode, list(parts)) == (1, ["verdict", "buckets", "waits", "calls", "stacks"])
    assert words(parts["verdict"]).startswith("whyhang hang error[output-not-in-loss] rank 1 left")
    assert "4/6 surface_head.bias (no gradient) surface_head.weight (no gradient) depth" in words(parts["buckets"])
    assert re.findall(r'class="box root".*?<title>(rank \d)', parts["waits"]) == ["rank 1"]
    assert parts["waits"].count('class="arrow"') == 1
    assert re.search(
        r"first divergence barrier broken.py:53 all_reduce\(.*bucket 0 broken.py:51", words(parts["calls"])
    )
    assert not re.search(r"<script|<link|src=|href=|@import", result.stdout)


def test_dumps_show_where_the_calls_part_and_names_stay_text(tmp_path):
    html = report("html", mismatch(tmp_path, f"/job/{AWKWARD_NAME}")).stdout
    calls = words(sections(html)["calls"])
    assert "call rank 2 ranks 0, 1, 3 13 all_reduce" in calls
    assert re.search(r"20 first divergence broadcast\(float32\[8\]\) .*:23 all_reduce", calls)
    assert "a&lt;b&gt;&amp;&quot;c&quot;" in html
    assert "a<b>" not in html
    assert "\x1b" not in html


def test_without_a_fault_nothing_is_marked(tmp_path):
    parts = sections(report("html", save(recorders(2), tmp_path)).stdout)
    assert "ranks 0, 1" in words(parts["calls"])
    assert "waits" not in parts
    assert "divergence" not in parts["calls"]


def test_check_shows_the_job_as_it_was_before_the_kill(tmp_path):
    program = [*emulator(), ROOT / "build/test_programs/idle_device_broken"]
    parts = sections(execute(WHYHANG, "check", "--format=html", "--timeout=1", "-o", tmp_path, "--", *program).stdout)
    assert "ranks 0-2 GPU waiting: all_reduce" in words(parts["stacks"])
    assert "first divergence not called all_reduce" in words(parts["calls"])


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    tools = tmp_path_factory.mktemp("tools")
    pip("install", "--no-compile", "playwright", "--target", tools)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tools)
        from playwright.sync_api import sync_playwright

        with sync_playwright() as playwright:
            yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, file, scheme, width=1100):
    page = browser.new_page(color_scheme=scheme, offline=True, viewport={"width": width, "height": 800})
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(file.as_uri())
    page.screenshot(path=file.with_suffix(f".{scheme}.{width}.png"), full_page=True)
    assert events == [file.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    return page


@pytest.mark.long
@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 1100), ("light", 420)])
def test_in_chromium_a_bucket_opens_to_its_parameters(browser, scheme, width, tmp_path):
    report("html", ddp_hang(tmp_path), "--report", tmp_path / "report.html")
    page = opened(browser, tmp_path / "report.html", scheme, width)
    red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")
    parameter = page.get_by_text("surface_head.weight (no gradient)")
    assert not parameter.is_visible()
    page.get_by_text("4/6").click()
    assert parameter.is_visible()


@pytest.mark.long
def test_in_chromium_16384_ranks_make_a_short_page(browser, tmp_path):
    traces, file = tmp_path / "traces", tmp_path / "report.html"
    traces.mkdir()
    culprit = execute(ROOT / "build/bench/make_traces", traces, 16384, "stuck").stdout.strip()
    report("html", traces, "--report", file)
    shutil.rmtree(traces)
    assert file.stat().st_size < 5e6
    for scheme in ("light", "dark"):
        page = opened(browser, file, scheme)
        assert page.locator(".root .who").all_text_contents() == [f"rank {culprit}"]
        assert page.evaluate("document.body.scrollHeight") < 5000
