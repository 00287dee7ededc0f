"""What the command says about itself: `explain`, the generated pages, help, completions, `env` and colour."""

import re
import shutil

import pytest
from harness import ROOT, SHIM, WHYHANG, execute
from reports import AWKWARD_NAME, Terminal, mismatch

pytestmark = pytest.mark.quick

CODES = re.findall(r'X\(\w+, "(.*)"\)', (ROOT / "src/analyzer/model/rule_list.h").read_text())


@pytest.mark.parametrize("topic", ["codes", "settings"])
def test_the_manual_is_current(topic):
    remedy = f"run: build/bin/whyhang explain {topic} --markdown > docs/{topic}.md"
    assert execute(WHYHANG, "explain", topic, "--markdown").stdout == (ROOT / f"docs/{topic}.md").read_text(), remedy


def test_every_code_has_a_meaning_an_example_and_fixes():
    assert [line.split()[0] for line in execute(WHYHANG, "explain").stdout.splitlines()[:-2]] == CODES
    for code in CODES:
        text = execute(WHYHANG, "explain", code).stdout
        assert re.match(rf"{code}: .+\n\n(.+\n)+\nExample\n(    .+\n|\n)+Fixes\n  - ", text), text
        assert re.findall(r"samples/\w+", text) == [f"samples/{code.replace('-', '_')}"]


def test_a_code_may_be_pasted_and_a_wrong_one_is_an_error():
    assert execute(WHYHANG, "explain", "error[rank-stuck]:").stdout.startswith("rank-stuck: ")
    assert execute(WHYHANG, "explain", "WHYHANG_DIR").stdout.startswith("WHYHANG_DIR=whyhang-traces, or -o\n")
    result = execute(WHYHANG, "explain", "p2p-hang")
    assert (result.returncode, result.stdout) == (2, "")
    assert "near it are p2p-deadlock; `whyhang explain codes`" in result.stderr


def test_colour_is_only_for_a_terminal_that_wants_it(tmp_path):
    dumps = mismatch(tmp_path, f"/job/{AWKWARD_NAME}")
    plain = execute(WHYHANG, "analyze", dumps).stdout
    coloured = Terminal("analyze", dumps).read_all()
    assert "\x1b" not in plain
    assert coloured.startswith("\x1b[1;31merror[collective-mismatch]\x1b[0m: ")
    assert re.sub(r"\x1b\[(1;\d+|0)m", "", coloured) == plain
    assert Terminal("analyze", dumps, NO_COLOR="1").read_all() == plain
    assert Terminal("analyze", dumps, TERM="dumb").read_all() == plain
    assert "\x1b" not in Terminal("analyze", dumps, "--format=json").read_all()


def test_every_command_has_examples_with_flags_of_its_own():
    commands = re.findall(
        r"^  (\w+) ", execute(WHYHANG, "--help").stdout.lower().split("subcommands:")[1], re.MULTILINE
    )
    assert {"run", "watch", "explain", "env"} <= set(commands)
    for command in set(commands) - {"whyhang"}:
        options, examples = execute(WHYHANG, command, "--help").stdout.split("Examples:")
        for example in examples.strip().splitlines():
            assert f"whyhang {command}" in example
            assert all(flag in options for flag in re.findall(r" (--?\w[\w-]*)", example.split(" -- ")[0]))


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("wa", ["watch"]),
        ("check --fo", ["--format"]),
        ("analyze --format j", ["json", "junit"]),
        ("explain rank-st", ["rank-stopped", "rank-stuck"]),
        ("run --allow ddp", ["ddp-bypassed"]),
        ("check -- python --fo", []),
    ],
)
def test_bash_completes(line, offers):
    script = f"source <({WHYHANG} completions bash); COMP_WORDS=(whyhang {line}); COMP_CWORD={len(line.split())}"
    assert sorted(execute("bash", "-c", f'{script}; _whyhang; echo "${{COMPREPLY[@]}}"').stdout.split()) == offers


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("fish", "whyhang completions fish | source; complete -C 'whyhang analyze --format j'"),
        (
            "zsh",
            "autoload compinit; compinit -uD; source <(whyhang completions zsh); setopt ksh_arrays; "
            "COMP_WORDS=(whyhang analyze --format j); COMP_CWORD=3; _whyhang; echo ${COMPREPLY[@]}",
        ),
    ],
)
def test_other_shells_complete(shell, script, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    result = execute(shell, "-c", script, PATH=f"{WHYHANG.parent}:/usr/bin:/bin", HOME=tmp_path)
    assert {"json", "junit"} <= set(result.stdout.split()), result.stderr


def test_env_prints_lines_that_a_shell_takes(tmp_path):
    folder = tmp_path / "it's $HOME"
    lines = execute(WHYHANG, "env", "-o", folder, "--barriers", "--timeout=90").stdout
    show = "printenv LD_PRELOAD WHYHANG_DIR WHYHANG_BARRIERS WHYHANG_TIMEOUT"
    assert execute("sh", "-uc", lines + show).stdout.splitlines() == [str(SHIM), str(folder), "1", "90"]
    assert execute("sh", "-c", lines + show, LD_PRELOAD="libm.so.6").stdout.startswith(f"{SHIM}:libm.so.6\n")
