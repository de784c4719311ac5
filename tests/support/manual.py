"""The README and the pages under docs/, for tests that take their input from them."""

import re

from tests.support import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    """Give a page without its code blocks."""
    return FENCED.sub("", text(page))


def blocks(markdown, *languages):
    return [code for language, code in FENCED.findall(markdown) if language in languages]


def section(page, title):
    """Give the text under a second-level heading."""
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", text(page), re.M | re.S)[1]
