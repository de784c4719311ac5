"""Runaways that are no plain tool loop, and the healthy work that looks most like each."""

import pytest

from llmguard_proxy.events import Noticed
from tests.loops.harness_runs import (
    HEALTHY,
    NOT_SUSPECT,
    SHELL,
    STUCK,
    SUSPECT,
    UNNAMED,
    conversation,
    reworded,
    shell,
    summaries,
    too_long_after_each_summary,
    words,
)
from tests.support.chats import assistant, user
from tests.support.sequences import Call, StillClock, play


@pytest.fixture
def run(start, provider):
    """`await run(calls, **settings)` plays them up to a stop, on one proxy that is `run.proxy`."""

    async def run_calls(calls, past_stops=False, headers=None, **settings):
        if not hasattr(run_calls, "proxy"):
            quick = {"retry": {"max_retries": 0}, "limits": {"session_tokens": None}}
            run_calls.proxy = await start(run_calls.clock, **quick | settings)
        options = {"past_stops": past_stops, "headers": headers, "tools": SHELL}
        return await play(run_calls.proxy, provider, run_calls.clock, calls, **options)

    run_calls.clock = StillClock()
    run_calls.notices = lambda: [e for e in run_calls.proxy.events if isinstance(e, Noticed)]
    return run_calls


def guards(replies):
    return [reply.guard for reply in replies]


@pytest.mark.parametrize("name", STUCK)
async def test_what_is_stuck_is_stopped_and_shown_so(run, name):
    replies = await run(STUCK[name])

    assert replies[-1].reason == "loop"
    assert (replies[-1].guard, 8 <= len(replies) <= 13) == ("stopped", True)
    assert [notice.kind for notice in run.notices()] == ["stopped"]
    assert (await run.proxy.session("job"))["state"] == "stopped"


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.slow
async def test_healthy_work_is_left_alone(run, name):
    assert set(guards(await run(HEALTHY[name], loops={"suspect": "stop"}))) == {"ok"}


async def test_heartbeats_in_a_history_that_is_new_to_the_proxy_are_no_loop(run):
    beats = conversation([(assistant("HEARTBEAT_OK"), "Read the checklist.")] * 20)
    assert guards(await run(beats[-1:])) == ["ok"]


@pytest.mark.parametrize("session", ["job", None])
async def test_a_window_of_one_step_meets_the_step_limit(run, session):
    calls = [call._replace(session=session) for call in HEALTHY["a window with new results"]]
    replies = await run(calls, limits={"run_steps": 6})
    assert (len(replies), replies[-1].reason) == (7, "step_limit")


async def test_without_tools_a_message_may_be_a_polls_result(start, provider):
    polls = conversation([(assistant("kubectl get pods"), "web-1: still running")] * 20)
    replies = await play(await start(clock := StillClock()), provider, clock, polls)
    assert guards(replies) == ["ok"] * 20


async def test_a_refused_request_between_compactions_is_no_work(run):
    assert guards(await run(too_long_after_each_summary())) == ["ok"] * 15 + ["stopped"]


async def test_work_parts_the_summaries_that_another_model_writes(start, provider):
    proxy, summary, seen = await start(clock := StillClock()), words("so far", 300), []
    for call in conversation([(shell(f"post {n}"), "ok") for n in range(12)]):
        ask = Call([user(summary), user("Summarize the conversation.")], assistant(summary))
        seen += await play(proxy, provider, clock, [call])
        seen += await play(proxy, provider, clock, [ask], model="gpt-4o-mini")

    assert guards(seen) == ["ok"] * 24


async def test_a_refused_request_is_let_through_once_a_minute_and_may_then_succeed(run):
    refused, *_ = STUCK["a permanent error"]
    later = refused._replace(pause=60)
    assert (await run([refused] * 9))[-1].status == 402

    statuses = [reply.status for reply in await run([later, refused, refused], past_stops=True)]
    topped_up = [later._replace(answer=assistant("Hi.")), refused._replace(answer=assistant("Hi."))]

    assert statuses == [403, 402, 402]
    assert guards(await run(topped_up)) == ["ok", "ok"]
    assert (await run.proxy.session("job"))["state"] == "active"


async def test_a_request_with_other_headers_is_not_the_same(run):
    await run(
        STUCK["a permanent error"], headers={"Authorization": "Bearer old", "X-Request-Id": "1"}
    )

    same = await run(STUCK["a permanent error"][:1], headers={"Authorization": "Bearer old"})
    other = await run(STUCK["a permanent error"][:1], headers={"Authorization": "Bearer new"})

    assert (same[0].status, other[0].status) == (402, 403)


@pytest.mark.parametrize("profile", [None, "strict"])
async def test_unnamed_resends_bring_one_notice(run, profile):
    calls = [call._replace(session=None) for call in STUCK["a permanent error"]]
    profiles = {"strict": {"loops": {"stop_at": 7}}}
    await run(calls, past_stops=True, profile=profile, profiles=profiles)
    assert len(run.notices()) == 1


@pytest.mark.parametrize("name", SUSPECT)
@pytest.mark.slow
async def test_suspect_work_is_told_once_and_left_as_it_is(run, name):
    assert set(guards(await run(SUSPECT[name]))) == {"ok"}
    assert [(notice.kind, notice.reason) for notice in run.notices()] == [("suspect", "loop")]


@pytest.mark.parametrize("name", SUSPECT)
@pytest.mark.slow
async def test_overnight_it_gets_a_note_and_then_a_stop_that_a_resume_lifts(run, name):
    replies = await run(SUSPECT[name], profile="overnight")
    stopped = SUSPECT[name][len(replies) - 1]

    assert 30 <= guards(replies).index("warned") <= 35
    assert (replies[-1].guard, 60 <= len(replies) <= 66) == ("stopped", True)
    assert guards(await run([stopped])) == ["stopped"]
    await run.proxy.admin("POST", f"/sessions/{stopped.session}/resume", {})
    assert guards(await run([stopped])) == ["ok"]


@pytest.mark.parametrize(("profile", "last"), [(None, "ok"), ("overnight", "stopped")])
@pytest.mark.slow
async def test_unnamed_compactions_back_to_back_are_suspect(run, profile, last):
    replies = await run(summaries(lambda n, summary: summary, **UNNAMED), profile=profile)

    assert (replies[-1].guard, len(replies) > 60) == (last, True)
    assert [notice.kind for notice in run.notices()] == ["stopped" if profile else "suspect"]


@pytest.mark.parametrize("name", NOT_SUSPECT)
@pytest.mark.slow
async def test_what_is_not_suspect(run, name):
    assert set(guards(await run(NOT_SUSPECT[name]))) == {"ok"}
    assert run.notices() == []


@pytest.mark.slow
async def test_paused_calls_are_suspect_after_300(run):
    replies = await run(NOT_SUSPECT["pauses"] * 2, profile="overnight")
    assert (replies[-1].guard, 300 <= len(replies) <= 305) == ("stopped", True)


@pytest.mark.slow
async def test_a_new_message_lifts_the_stop_where_the_provider_keeps_the_history(start, provider):
    proxy, body = await start(StillClock(), profile="overnight"), {"input": "Go on."}
    for n in range(70):
        text = {"type": "output_text", "text": reworded(n)}
        output = [{"type": "message", "role": "assistant", "content": [text]}]
        usage = {"input_tokens": 20_000, "output_tokens": 9}
        provider.default = {"id": f"resp_{n}", "output": output, "usage": usage}
        if (reply := await proxy.post(body, "/v1/responses")).status != 200:
            break
        body["previous_response_id"] = reply.json["id"]

    assert (reply.status, reply.reason) == (402, "loop")
    assert (await proxy.post(body, "/v1/responses")).status == 402
    assert (await proxy.post(body | {"input": "Use this key."}, "/v1/responses")).guard == "ok"


KEPT = {
    "no input": (lambda n: {}, lambda n: "Done.", True),
    "an empty list": (lambda n: {"input": []}, lambda n: "Done." if n % 4 else words(n, 2), True),
    "a blank message": (lambda n: {"input": ""}, lambda n: "Anything else?", True),
    "a long text": (lambda n: {"input": []}, lambda n: words(n, 30), False),
    "new instructions": (lambda n: {"instructions": f"Now item {n}."}, lambda n: "Done.", False),
    "new variables": (lambda n: {"prompt": {"variables": {"row": n}}}, lambda n: "Done.", False),
    "one system message": (
        lambda n: {"input": [{"role": "developer", "content": "The goal is still open."}]},
        lambda n: "Done.",
        True,
    ),
    "new system messages": (
        lambda n: {"input": [{"role": "developer", "content": f"Now item {n}."}]},
        lambda n: "Done.",
        False,
    ),
    "the provider's own tools": (lambda n: {"input": []}, lambda n: None, False),
}


@pytest.mark.parametrize(("added", "text", "is_stuck"), KEPT.values(), ids=KEPT)
async def test_a_kept_history_that_gets_no_message(start, provider, added, text, is_stuck):
    proxy, body, seen = await start(StillClock()), {"input": "Tidy the repository."}, []
    for n in range(16):
        output = [{"role": "assistant", "content": text(n) or "Done."}]
        output += [] if text(n) else [{"type": "web_search_call", "id": f"ws_{n}"}]
        provider.default = {"id": f"resp_{n}", "output": output, "usage": {"input_tokens": 9}}
        seen.append((await proxy.post(body, "/v1/responses")).guard)
        if seen[-1] == "stopped":
            break
        body = {"previous_response_id": f"resp_{n}", **added(n)}

    assert set(seen) == ({"ok", "warned", "stopped"} if is_stuck else {"ok"})


@pytest.mark.parametrize(("pause", "last"), [(300, "ok"), (0, "stopped")])
async def test_a_kept_history_that_the_system_wakes(start, provider, pause, last):
    proxy, body = await start(clock := StillClock()), {"input": "Watch the inbox."}
    for n in range(40):
        call = {"type": "function_call", "call_id": f"c{n}", "name": "inbox", "arguments": "{}"}
        output = {"role": "assistant", "content": "Nothing new."} if n % 2 else call
        provider.default = {"id": f"resp_{n}", "output": [output], "usage": {"input_tokens": 9}}
        if (guard := (await proxy.post(body, "/v1/responses")).guard) == "stopped":
            break
        result = {"type": "function_call_output", "call_id": f"c{n}", "output": "0 unread"}
        added = {"role": "developer", "content": "Wake up."} if n % 2 else result
        body = {"previous_response_id": f"resp_{n}", "input": [added]}
        clock.skip(pause * (n % 2))

    assert guard == last


async def test_ignore_tells_nobody(run):
    await run(SUSPECT["resends"], loops={"suspect": "ignore"})
    assert run.notices() == []


async def test_progress_in_one_session_does_not_hide_another(run):
    healthy = conversation([(shell(f"fix {n}"), words(n, 3)) for n in range(100)], session="other")
    await run([call for pair in zip(SUSPECT["resends"], healthy, strict=True) for call in pair])

    assert [(notice.kind, notice.session) for notice in run.notices()] == [("suspect", "job")]
