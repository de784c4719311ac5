"""The labelled runs: the made-up cases through a live proxy, and the scores of the real ones."""

import json

import pytest

from llmguard_proxy.cli.main import main
from tests.support import shared
from tests.support.chats import chat, repeats
from tests.support.sequences import Call, StillClock, play


async def guards_of(proxy, provider, clock, case):
    """The guard header of each turn's request, up to the first stop."""
    messages = case["messages"]
    calls = [
        Call(messages[:at], message, session=case["id"])
        for at, message in enumerate(messages)
        if message["role"] == "assistant"
    ]
    tools = {"tools": case["tools"]} if case.get("tools") else {}
    return [reply.guard for reply in await play(proxy, provider, clock, calls, **tools)]


@pytest.mark.parametrize(("file", "size"), [("cases.jsonl", 26), ("more-cases.jsonl", 45)])
@pytest.mark.slow
async def test_every_case_gets_its_verdict_through_the_proxy(start, provider, file, size):
    lines, wrong = shared(f"runs/{file}").read_text().splitlines(), {}
    proxy = await start(clock := StillClock())
    for case in map(json.loads, lines):
        guards = await guards_of(proxy, provider, clock, case)
        if case["label"] == "healthy":
            is_right = set(guards) == {"ok"}
        else:
            is_right = "warned" in guards[: (case.get("warn_by") or case["stop_by"]) + 1]
            is_right &= "stop_by" not in case or "stopped" in guards[: case["stop_by"] + 1]
        if not is_right:
            wrong[case["id"]] = "".join(guard[0] for guard in guards)
    assert (wrong, len(lines)) == ({}, size)


async def test_a_loop_is_counted_under_its_detector(start):
    proxy = await start()
    replies = [await proxy.post(chat(*repeats(n)), session="s") for n in (4, 5, 5, 7, 8)]
    assert [reply.guard for reply in replies][::2] == ["ok", "warned", "stopped"]
    assert 'llmguard_loops_total{detector="generic_repeat"} 0' not in await proxy.metrics()
    assert "read_file has been made 8 times" in replies[-1].body.decode()


@pytest.mark.slow
def test_the_scores_on_recorded_runs(capsys):
    assert main(["replay", "--json", str(shared("runs/recorded.jsonl.xz"))]) == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert (scores["healthy"], scores["stuck"], scores["false_stops"]) == (474, 68, 0)
    assert scores["healthy_noted"] <= 0.03 * 474
    assert scores["caught"] >= 52
    assert scores["waste_avoided"] >= 0.78
