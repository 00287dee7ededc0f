"""The manual's links lead somewhere, and the README leads to every page."""

import re

import pytest
from harness import ROOT

pytestmark = pytest.mark.quick

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    found = [(page.name, target, anchor) for page in PAGES for target, anchor in links(page)]
    assert len(found) > 50
    assert [link for link in found if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in links(readme)} == {readme}
