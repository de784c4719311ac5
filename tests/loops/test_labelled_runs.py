"""The labelled runs: the made-up cases through a live proxy, and the scores of the real ones."""

import json

from llmguard_proxy.cli.main import main
from tests.support import shared
from tests.support.chats import chat, repeats


async def guards_of(proxy, case):
    """The guard header of each turn's request, up to the first stop."""
    messages, guards = case["messages"], []
    tools = {"tools": case["tools"]} if case.get("tools") else {}
    for at, message in enumerate(messages):
        if message["role"] == "assistant" and "stopped" not in guards:
            body = {"model": "gpt-4o", "messages": messages[:at], **tools}
            guards.append((await proxy.post(body, session=case["id"])).guard)
    return guards


async def test_every_case_gets_its_verdict_through_the_proxy(start):
    lines = shared("runs/cases.jsonl").read_text().splitlines()
    proxy = await start()
    for case in map(json.loads, lines):
        guards = await guards_of(proxy, case)
        if case["label"] == "healthy":
            assert set(guards) == {"ok"}, case["id"]
        else:
            assert guards.index("stopped") <= case["stop_by"], case["id"]
            assert guards.index("warned") <= case.get("warn_by", case["stop_by"]), case["id"]
    assert len(lines) == 26


async def test_a_loop_is_counted_under_its_detector(start):
    proxy = await start()
    replies = [await proxy.post(chat(*repeats(n)), session="s") for n in (4, 5, 5, 7, 8)]
    assert [reply.guard for reply in replies][::2] == ["ok", "warned", "stopped"]
    assert 'llmguard_loops_total{detector="generic_repeat"} 0' not in await proxy.metrics()
    assert "read_file has been made 8 times" in replies[-1].body.decode()


def test_the_scores_on_recorded_runs(capsys):
    assert main(["replay", "--json", str(shared("runs/recorded.jsonl.xz"))]) == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert (scores["healthy"], scores["stuck"], scores["false_stops"]) == (474, 68, 0)
    assert scores["healthy_noted"] <= 0.03 * 474
    assert scores["caught"] >= 52
    assert scores["waste_avoided"] >= 0.78
