import sys

import pytest

PROBE = """
import os, sys, urllib.request as web
for name in sys.argv[1:]:
    for headers in ({}, {"x-api-key": "k"}, {"anthropic-version": "1"}, {"x-goog-api-key": "k"}):
        web.urlopen(web.Request(os.environ[name] + "/probe", b"{}", headers)).close()
"""


async def test_each_variable_leads_only_to_its_own_provider(run, provider, monkeypatch):
    names = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"]
    for name in names:
        monkeypatch.setenv(name, f"{provider.url}/{name}")

    await run("--", sys.executable, "-c", PROBE, *names)

    expected = [f"/{name}/probe" for name in names for _ in range(4)]
    assert [sent.path for sent in provider.received] == expected


async def test_a_base_url_with_no_path_is_called_as_it_is_behind_wrappers(run, provider):
    wrappers = ["timeout", "60", "env", f"OPENAI_BASE_URL={provider.url}", "nice"]

    await run("--", *wrappers, sys.executable, "-c", PROBE, "OPENAI_BASE_URL")

    assert {sent.path for sent in provider.received} == {"/probe"}


@pytest.mark.parametrize(
    ("flags", "own", "seen"),
    [
        ([], None, ""),
        (["--profile=overnight"], None, "0"),
        (["--set=on_limit=ask"], None, "0"),
        (["--set=loops.on_limit=ask"], None, "0"),
        (["--profile=overnight"], "1", "1"),
    ],
)
async def test_claude_codes_watchdog_is_off_only_where_calls_may_wait(
    run, monkeypatch, flags, own, seen
):
    monkeypatch.delenv("CLAUDE_ENABLE_STREAM_WATCHDOG", raising=False)
    if own:
        monkeypatch.setenv("CLAUDE_ENABLE_STREAM_WATCHDOG", own)

    ended = await run(*flags, "--", "sh", "-c", "echo $CLAUDE_ENABLE_STREAM_WATCHDOG")

    assert ended.out == f"{seen}\n"
