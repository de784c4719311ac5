"""The manual's links lead somewhere, its settings load and its command lines parse.

tests/system/test_manual.py runs the README and the first walk.
"""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from llmguard_proxy.cli.main import COMMANDS, _parser
from llmguard_proxy.config.keys import FIELDS, NAME
from llmguard_proxy.config.load import load
from llmguard_proxy.events import NOTICE_TYPES
from tests.support import ROOT
from tests.support.manual import PAGES, blocks, prose, text

# A command line ends at its comment, or where the shell takes over.
COMMAND = re.compile(
    r"(?:^|&& |^\$ |^docker exec \w+ )llmguard-proxy ([a-z-].*?)(?= +[#>|&]|$)", re.M
)


def headings(page):
    titles = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def spans(page):
    """Find the code in a page's sentences and tables."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def command_lines(page):
    """Find the arguments of each command. A sentence may leave out the program's name."""
    code = blocks(text(page), "sh", "console") + spans(page)
    whole = [line for source in code for line in COMMAND.findall(source)]
    return whole + [
        span for span in spans(page) if span.split()[0] in COMMANDS and span.count(" ") > 1
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not heading or heading in headings(target), heading


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", text(PAGES[0]))) == {p.name for p in PAGES[1:]}


def test_the_architecture_page_names_real_files():
    named = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text(ROOT / "docs" / "architecture.md"))
    assert named
    for name in named:
        assert (ROOT / name).exists() or (ROOT / "llmguard_proxy" / name).exists(), name


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in command_lines(page)}))
def test_a_command_line_parses(line):
    words = ["1" if word == "N" else word for word in shlex.split(line)]  # N stands for a count.
    assert _parser(chosen=words[0]).parse_args(words).subcommand == words[0]


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=f"{page.name}-{number}")
        for page in PAGES
        for number, example in enumerate(blocks(text(page), "yaml"), 1)
    ],
)
def test_an_example_of_settings_loads(example, monkeypatch):
    for name in re.findall(r"\$\{(\w+)", example):
        monkeypatch.setenv(name, "c2VjcmV0" * 4)  # A webhook's secret must be base64.
    if of_the_helm_chart := yaml.safe_load(example).get("settings"):
        example = yaml.safe_dump(of_the_helm_chart)
    Path("example.yaml").write_text(example, encoding="utf-8")
    assert load(Path("example.yaml")) != load(None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_settings_that_a_page_names_exist(page):
    keys = [".".join(key) for key in FIELDS]
    known = "|".join(re.escape(key).replace(NAME, r"[\w-]+") for key in keys)
    sections = {key.split(".")[0] for key in keys}
    named = {found[0] for span in spans(page) if (found := re.match(r"\w+(\.\w+)+", span))}
    settings = {name.replace("PERIOD", "daily") for name in named if name.split(".")[0] in sections}
    unknown = {name for name in settings if not re.fullmatch(known, name)}
    assert unknown - {*NOTICE_TYPES, "sessions.db"} == set()


def test_the_make_targets_that_the_pages_name_exist():
    code = [code for page in PAGES for code in blocks(text(page), "sh") + spans(page)]
    named = set(re.findall(r"^make ([\w-]+)", "\n".join(code), re.M))
    assert {"test"} <= named <= set(re.findall(r"^([\w-]+):", text(ROOT / "Makefile"), re.M))
