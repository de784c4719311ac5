"""Stops that hold, the limit on subagents, and the notice of a cache that never hits."""

import pytest

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import utc_time
from llmguard_proxy.events import Noticed
from tests.support.chats import assistant, chat, repeats, user, work
from tests.support.provider import completion
from tests.support.sequences import StillClock


def notices(proxy):
    return [event for event in proxy.events if isinstance(event, Noticed)]


class Harness:
    """Loops until it is stopped, and answers each stop with a message of its own."""

    def __init__(self, proxy):
        self.proxy, self.history = proxy, []

    async def send(self):
        return await self.proxy.post(chat(*self.history), session="job")

    async def loop(self, *first, step=repeats(1)[0]):  # noqa: B008
        self.history += first
        while (reply := await self.send()).guard != "stopped":
            self.history.append(step)
        if reply.status == 200:
            self.history.append(assistant(reply.json["choices"][0]["message"]["content"]))
        self.history.append(user(f"Go on ({len(self.history)})."))
        return reply


async def test_from_the_third_stop_calls_are_refused_for_ever_longer(start):
    harness = Harness(await start(clock := StillClock()))
    assert [(await harness.loop()).status for _ in range(2)] == [200, 200]

    for seconds in (60, 120, 240, 480, 960, 1920, 3600, 3600):
        reply, until = await harness.loop(), utc_time(clock() + seconds)
        assert (reply.status, until in reply.json["error"]["message"]) == (402, True)
        clock.skip(seconds - 1)
        assert until in (await harness.send()).json["error"]["message"]
        assert (await harness.proxy.session("job"))["state"] == "stopped"
        clock.skip(1)
        assert (await harness.send()).guard == "ok"


async def test_another_loop_is_no_progress(start):
    harness = Harness(await start(StillClock()))
    replies = [await harness.loop(step=step) for step in work(3)]
    assert [reply.status for reply in replies] == [200, 200, 402]


async def test_progress_between_stops_begins_the_count_again(start):
    harness = Harness(await start(StillClock()))
    assert [(await harness.loop(step)).status for step in work(5)] == [200] * 5


@pytest.mark.parametrize(("pause", "waits"), [(10, False), (0, True)], ids=["a person", "a hook"])
async def test_new_answers_between_stops_are_progress_in_a_chat(start, provider, pause, waits):
    proxy, history = await start(clock := StillClock()), []

    async def exchange(answer, said):
        provider.default = completion(answer)
        reply = await proxy.post(chat(*history), session="job")
        history.extend([assistant(answer), user(said)] if reply.status == 200 else [user(said)])
        clock.skip(pause)
        return reply

    for topic in ("tides", "eclipses", "comets"):
        await exchange(f"Here is how {topic} come about.", "Once more.")
        while (reply := await exchange("I cannot.", "Try.")).guard != "stopped":
            pass

    assert ("refused until" in reply.json["error"]["message"]) == waits


async def test_old_work_done_again_is_no_progress(start):
    harness = Harness(await start(StillClock()))
    assert [(await harness.loop(*work(3))).status for _ in range(3)] == [200, 200, 402]


@pytest.mark.parametrize(
    "action", [("POST", "resume", {}), ("PUT", "unlimited", {"enabled": True})]
)
async def test_an_operator_lifts_the_wait(start, action):
    harness = Harness(await start(StillClock()))
    for _ in range(3):
        await harness.loop()
    assert (await harness.send()).status == 402

    await harness.proxy.admin(action[0], f"/sessions/job/{action[1]}", action[2])

    assert (await harness.send()).status == 200


async def test_a_restart_with_the_same_prompt_waits_too_but_other_work_does_not(start):
    harness = Harness(proxy := await start(StillClock()))
    for _ in range(3):
        await harness.loop()

    assert (await proxy.post(chat(), session="job")).status == 402
    assert (await proxy.post(chat(prompt="write the docs"), session="job")).status == 200


async def test_an_unnamed_job_with_no_call_ids_goes_on_when_it_drops_our_answer(start, provider):
    step = {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {}}}]}
    result = {"role": "user", "parts": [{"functionResponse": {"response": {"output": "same"}}}]}
    provider.default = {"candidates": [{"content": step, "finishReason": "STOP"}]}
    proxy, opening = await start(), {"role": "user", "parts": [{"text": "Go."}]}
    histories = [[opening, *[step, result] * n] for n in range(9)]
    histories.append([*histories[-1], {"role": "user", "parts": [{"text": "Try another way."}]}])

    path = "/v1beta/models/gemini-2.5-pro:generateContent"
    replies = [await proxy.post({"contents": history}, path) for history in histories]

    assert [(r.status, r.guard) for r in replies[-2:]] == [(200, "stopped"), (200, "ok")]
    assert len({reply.headers["X-Agent-Session"] for reply in replies}) == 1


async def subagent(proxy, name, *steps):
    return await proxy.post(chat(*steps), session="job", headers={"x-claude-code-agent-id": name})


async def test_a_further_subagent_is_stopped_and_the_others_go_on(start):
    proxy = await start(limits={"session_subagents": 2})

    replies = [await subagent(proxy, name) for name in "abcdac"]

    assert [reply.reason for reply in replies] == [
        None,
        None,
        *["subagent_limit"] * 2,
        None,
        "subagent_limit",
    ]
    assert "llmguard-proxy sessions" not in replies[2].json["error"]["message"]
    assert (await proxy.session("job"))["state"] == "active"
    assert (await proxy.post(chat(), session="job")).guard == "ok"
    assert [(n.kind, n.reason) for n in notices(proxy)] == [("stopped", "subagent_limit")]


@pytest.mark.parametrize(("limit", "second"), [(1, "subagent_limit"), (2, None)])
async def test_a_subagent_with_no_name_is_still_one_after_a_compaction(start, limit, second):
    proxy = await start(limits={"session_subagents": limit})
    headers, summary = {"X-Agent-Parent-Session": "job"}, "A summary of the conversation so far."
    bodies = chat(*work(2)), chat(prompt=summary), chat(prompt="other work")
    bodies[1]["messages"][1:] = bodies[0]["messages"][-2:]

    replies = [await proxy.post(body, headers=headers) for body in bodies]

    assert [reply.reason for reply in replies] == [None, None, second]


async def test_unlimited_mode_lifts_the_limit_on_subagents(start):
    proxy = await start(limits={"session_subagents": 1}, unlimited={"default": True})
    assert [(await subagent(proxy, name)).status for name in "abc"] == [200] * 3


def cached(total, written):
    answer = completion(tokens=(total, 5))
    details = {"cached_tokens": total - written, "cache_write_tokens": written}
    answer["usage"]["prompt_tokens_details"] = details
    return answer


def restamped(steps):
    return [(name, arguments, f"{result} ({steps})") for name, arguments, result in work(steps)]


@pytest.mark.parametrize(
    ("history", "usage", "told_at"),
    [
        (work, lambda n: (90_000 + n, 90_000 + n), [5]),
        (work, lambda n: (9_000 + n, 9_000 + n), []),
        (work, lambda n: (90_000 + n, 90_000 if n % 5 else 10), []),
        (work, lambda n: (30_000 * (n + 1), 30_000), []),
        (restamped, lambda n: (90_000 + n, 90_000 + n), []),
    ],
    ids=["written again", "short", "read now and then", "only new parts written", "rewritten"],
)
async def test_people_hear_once_of_a_cache_that_never_hits(
    start, provider, history, usage, told_at
):
    proxy, told = await start(), []
    for call in range(12):
        provider.default, before = cached(*usage(call)), len(notices(proxy))
        assert (await proxy.post(chat(*history(call + 3)), session="job")).guard == "ok"
        told += [call] * (len(notices(proxy)) - before)

    assert told == told_at
    assert all((n.kind, n.reason) == ("cache_missing", None) for n in notices(proxy))


async def test_no_new_note_goes_into_a_request_that_resumes_a_paused_turn(start, provider):
    provider.default = {"content": [], "usage": {"input_tokens": 800, "output_tokens": 1}}
    proxy = await start(limits={"session_tokens": 1000})
    body = {"model": "claude-sonnet-4-6", "messages": [user("Go.")]}
    await proxy.post(body, "/v1/messages", session="job")
    provider.default = {"content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}

    await proxy.post(body | {"resumption": {"token": "t"}}, "/v1/messages", session="job")
    await proxy.post(body, "/v1/messages", session="job")

    assert [b"[llmguard]" in each.body for each in provider.received] == [False, False, True]


def test_a_users_own_overnight_profile_replaces_the_built_in_one():
    own = Settings(profiles={"overnight": {"limits": {"run_steps": 5}}})

    assert Settings(profiles={}).policies["overnight"].loops.suspect == "stop"
    assert own.policies["overnight"].loops.suspect == "notify"


@pytest.mark.parametrize(
    ("ignored", "guard"), [([], "stopped"), (["find"], "ok"), (["crm/find"], "ok")]
)
async def test_a_tool_in_a_namespace_can_be_ignored_by_either_name(start, ignored, guard):
    call = {"type": "function_call", "call_id": "c", "namespace": "crm", "name": "find"}
    step = [call, {"type": "function_call_output", "call_id": "c", "output": "Bob"}]
    proxy = await start(loops={"ignore_tools": ignored})

    body = {"model": "gpt-4o", "input": [user("Go."), *step * 8]}
    assert (await proxy.post(body, "/v1/responses")).guard == guard
