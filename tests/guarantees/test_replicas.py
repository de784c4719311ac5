"""Whichever process answers, the answer is the same."""

import asyncio
from itertools import cycle

import pytest

from tests.support.calls import STREAM, THOUSAND, Seen, begin, shows
from tests.support.chats import assistant, chat, repeats, user


@pytest.fixture
def two(start, store_url):
    async def start_two(**settings):
        return [await start(store={"url": store_url}, **settings) for _ in range(2)]

    return start_two


async def test_a_loop_gets_the_same_notes_and_stop_from_two_replicas_as_from_one(two, provider):
    pair, runs = await two(), []
    for session, proxies in (("on one", cycle(pair[:1])), ("on two", cycle(pair))):
        provider.received.clear()
        replies = [await begin(next(proxies), chat(*repeats(n)), session) for n in range(9)]
        runs.append(([reply.guard for reply in replies], [r.body for r in provider.received]))

    assert runs[0] == runs[1]
    guards, bodies = runs[1]
    assert guards == ["ok"] * 5 + ["warned"] * 3 + ["stopped"]
    assert [body.count(b"[llmguard]") for body in bodies[4:]] == [0, 1, 2, 3]
    await shows(pair[1], "on two", state="stopped", reason="loop")


async def test_loop_evidence_that_has_left_the_history_is_known_to_the_other_replica(two, provider):
    [call] = chat(*repeats(1))["messages"][1]["tool_calls"]
    provider.default["choices"][0]["message"] = {"role": "assistant", "tool_calls": [call]}
    a, b = await two()
    for times in range(6):
        await begin(a, chat(*repeats(times)))

    compacted = await begin(b, chat(*repeats(1), prompt="Summary: nothing is done yet."))

    assert (compacted.guard, compacted.reason) == ("warned", "loop")


async def test_a_conversation_with_no_name_is_one_session_on_both(two):
    a, b = await two()

    first = await a.post(chat())
    second = await b.post(chat(assistant("done"), user("and the tests")))

    assert first.headers["X-Agent-Session"] == second.headers["X-Agent-Session"]


async def test_a_stop_and_a_resume_hold_on_the_other_replica(two, provider):
    provider.default = THOUSAND
    a, b = await two(limits={"session_tokens": 1000})
    await begin(a)
    assert (await begin(b)).reason == "token_budget"

    await a.admin("POST", "/sessions/job/resume", {"add_tokens": 9000})
    assert (await begin(b)).status == 200

    await b.admin("POST", "/sessions/job/stop")
    assert (await begin(a)).reason == "operator"


async def test_an_operators_stop_ends_a_stream_on_the_other_replica(start, redis, gate):
    a, b = [await start(store={"url": redis.url}) for _ in range(2)]
    stream = asyncio.create_task(Seen().fetch(a, STREAM, "job"))
    await gate.has(1)

    await b.admin("POST", "/sessions/job/stop")

    assert not (await stream).ended
    await gate.has(0)
    await shows(b, reason="operator", estimated_calls=1, calls_in_flight=0)
