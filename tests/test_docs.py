"""The manual's links lead somewhere, and its first examples run."""

import asyncio
import re
import shlex
import sys

import pytest

from tests.support import ROOT
from tests.support.proxies import start_process

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def headings(page):
    titles = re.findall(r"^#+ (.*)$", text(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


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


async def test_getting_started_runs_as_written(tmp_path):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text(ROOT / "docs/getting-started.md"), re.S)
    process, url = await start_process(["--mock"], tmp_path / "serve.log")

    async def run(*arguments):
        child = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=-1)
        output, _ = await child.communicate()
        assert child.returncode == 0, arguments
        return output.decode()

    try:
        for language, code in blocks:
            if language == "python":
                assert (await run("-c", code.replace("http://127.0.0.1:8787", url))).startswith(
                    "[llmguard] Stopped:"
                )
            else:
                for line in code.splitlines():
                    assert await run("-m", "llmguard_proxy", *shlex.split(line)[1:])
    finally:
        process.kill()
        process.wait()
    assert {language for language, _ in blocks} == {"sh", "python"}
