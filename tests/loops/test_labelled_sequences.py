"""The labelled traffic that is not one growing conversation, through a live proxy."""

import runpy
from itertools import islice

import pytest

from llmguard_proxy.events import Noticed
from tests.support import ROOT, shared
from tests.support.sequences import StillClock, play

FILE = ROOT.parent / "shared/runs/sequences.py"
SEQUENCES = runpy.run_path(FILE)["SEQUENCES"] if FILE.exists() else {"absent": None}
NO_BUDGET = {"session_tokens": None}
# The health check goes on for 25,920 calls, all alike. This is several times any threshold.
MOST_CALLS = 1000


async def played(start, provider, name, **settings):
    calls = list(islice(SEQUENCES[name].exchanges(), MOST_CALLS))
    names = {c["function"]["name"] for call in calls for c in call.answer.get("tool_calls", ())}
    tools = [{"type": "function", "function": {"name": name}} for name in sorted(names)]
    proxy = await start(clock := StillClock(), limits=NO_BUDGET, **settings)
    replies = await play(proxy, provider, clock, calls, **({"tools": tools} if tools else {}))
    return replies, [event.kind for event in proxy.events if isinstance(event, Noticed)]


@pytest.mark.parametrize("name", SEQUENCES)
@pytest.mark.slow
async def test_a_sequence_gets_what_its_label_asks(start, provider, tmp_path, name):
    shared("runs/sequences.py")
    label, stop_by, _ = SEQUENCES[name]
    replies, notices = await played(start, provider, name)
    sessions = [reply.headers["X-Agent-Session"] for reply in replies]

    assert (replies[-1].guard == "stopped") == (label == "stuck") or label == "suspect"
    if label == "stuck":
        assert len(replies) - 1 <= stop_by
    elif label == "suspect":
        assert notices in (["suspect"], ["stopped"])
        firm = {"profile": "overnight", "store": {"url": str(tmp_path / "firm.db")}}
        replies, notices = await played(start, provider, name, **firm)
        assert (replies[-1].guard, notices) == ("stopped", ["stopped"])
        assert len(replies) <= 130
        assert "warned" in {reply.guard for reply in replies}
    elif label == "one-session":
        assert len(set(sessions)) == 1
    elif label == "strangers":
        assert len(set(sessions[200:])) == 200
