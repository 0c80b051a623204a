import re

import pytest

from cityflow_assets_tests.support import PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    def resolves(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    assert [link for link in links if not resolves(*link)] == []


def test_the_code_names_only_pages_that_exist():
    pages = {f"docs/{each.name}" for each in PAGES[2:]}
    code = "".join(each.read_text("utf-8") for each in (PROJECT / "cityflow_assets").rglob("*.py"))
    assert set(re.findall(r"docs/[\w-]+\.md", code)) <= pages
