"""Runaways that are no plain tool loop, and the healthy work that looks most like each."""

import json
import random
from itertools import count

import pytest

from llmguard_proxy.events import Noticed
from tests.support.chats import assistant, user
from tests.support.sequences import Call, StillClock, play

IDS = count()
SHELL = [{"type": "function", "function": {"name": "shell"}}]


def shell(command):
    function = {"name": "shell", "arguments": json.dumps({"command": command})}
    call = {"id": f"call_{next(IDS):020}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def after(answer, text):
    if "tool_calls" not in answer:
        return user(text)
    return {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": text}


def words(seed, number):
    dice = random.Random(seed)
    return " ".join("".join(dice.choices("abcdefghijklmnop", k=6)) for _ in range(number))


def conversation(steps, tokens=1000, pause=0, session="job"):
    """Each step is an answer and what comes back. Only a user's message comes after a pause."""
    history, calls = [user("Tidy the repository.")], []
    for answer, back in steps:
        waited = pause if history[-1]["role"] == "user" else 0
        calls.append(Call(list(history), answer, waited, tokens, session))
        history += [answer, after(answer, back)] if back is not None else [answer]
    return calls


def rounds(number, message="Hook: the goal is still open."):
    def one(n):
        return [(shell("git status"), "clean"), (assistant("All done."), message.format(n=n))]

    return [step for n in range(number) for step in one(n)]


def summaries(next_request, number=20, **options):
    text, calls = "Alice: the lights in hall four flicker.", []
    for n in range(number):
        summary, ask = words(n, 300), [user(text), user("Summarize the conversation.")]
        calls.append(Call(ask, assistant(summary), **options))
        text = next_request(n, summary)
    return calls


def too_long_after_each_summary():
    kept, text, calls = [step := shell("cat log"), after(step, "a huge log")], "Read the log.", []
    for n in range(10):
        history, text = [user(text), *kept], f"A summary of the conversation: {words(n, 50)}"
        calls.append(Call(history, {"status": 400}))
        calls.append(Call([*history, user("Summarize the conversation.")], assistant(text)))
    return calls


def samples_of_a_long_text():
    text = words("minutes", 3000)
    ask = [user(text), user("Summarize the conversation.")]
    picks = (random.Random(n).sample(text.split(), 40) for n in range(20))
    return [Call(ask, assistant(" ".join(picked))) for picked in picks]


def written_back(command, role="user"):
    history, calls = [user("Tidy the repository.")], []
    for n in range(20):
        calls.append(Call(list(history), answer := shell(command(n))))
        output = {"role": role, "content": "Output: nothing to commit"}
        history += [assistant(f"I ran {answer['tool_calls']}"), output]
    return calls


def paged(page, role="user"):
    history, calls = [user("List the products.")], []
    for n in range(20):
        shown = {"role": role, "content": f"On screen: {page(n)}"}
        calls.append(Call([*history, shown], answer := shell("next")))
        history += [answer, after(answer, "ok")]
    return calls


def instructed(message, answer=lambda n: assistant("Done."), role="developer", result="ok"):
    """A harness that adds a message to each step, and leaves it in the history."""
    history, calls = [user("Do as you are told.")], []
    for n in range(20):
        calls.append(Call(list(history), reply := answer(n)))
        results = [after(reply, result)] if "tool_calls" in reply else []
        history += [reply, *results, {"role": role, "content": message(n)}]
    return calls


def window(result=lambda n: "no more rows", opening=lambda n: "Read the rows.", page=None):
    step, calls = [], []
    for n in range(20):
        shown = [user(page(n))] if page and step else []
        calls.append(Call([user(opening(n)), *step, *shown], answer := shell("next")))
        step = [answer, after(answer, result(n))]
    return calls


def twins():
    """Runs of one prompt in one session, each of which makes its first call twice."""
    runs = [conversation([(shell("status"), "off")] * 2) for _ in range(20)]
    return [run[step] for step in range(2) for run in runs]


def scratchpad(query, request=lambda pad, n: [user(f"Find the opening hours.\n{pad}")]):
    pad, calls = "", []
    for n in range(20):
        action = f"Thought: I will search for them.\nAction: search({query(n)})"
        calls.append(Call(request(pad, n), assistant(action)))
        pad += f"{action}\nObservation: {words(query(n), 9)}\n"
    return calls


def with_a_reminder(pad, n):
    return [user(f"Find the opening hours.\n\n{pad}\n (remember to answer with an action)")]


def as_the_models_message(pad, n):
    return [user("Find the opening hours."), *[assistant(pad)] * bool(pad)]


def numbered_scratchpad():
    pad, calls = "Find the opening hours.\nThought 1:", []
    for n in range(1, 21):
        calls.append(Call([user(pad)], assistant(action := f"I will look.\nAction {n}: Find[it]")))
        pad += f" {action}\nObservation {n}: nothing\nThought {n + 1}:"
    return calls


def prompted(prompt, calls=None):
    """A harness that writes the system prompt anew for each call."""
    calls = calls or conversation([(shell("scroll"), "ok") for _ in range(20)])
    return [
        call._replace(messages=[{"role": "system", "content": prompt(n)}, *call.messages])
        for n, call in enumerate(calls)
    ]


def items_for_one_question():
    history, calls = [], []
    for n in range(20):
        history += [{"role": "system", "content": words(n, 9)}, user("Is this comment safe?")]
        calls.append(Call(list(history), assistant("Yes.")))
        history.append(assistant("Yes."))
    return calls


def resent(answer, pause=0):
    return [Call([user("Tidy the repository.")], answer, pause)] * 20


GOAL = "Carry on with the goal. " * 20 + "Spent so far: {n}1,250 tokens."
POLL = 'Action: status\nObservation: {"status": "running"}\n'
STUCK = {
    "rounds under a hook": conversation(rounds(10)),
    "rounds with a counter in a long message": conversation(rounds(10, GOAL)),
    "a hook that says the work is pending": conversation(rounds(10, "The task is not finished.")),
    "a blank message": conversation([(assistant("Anything else?"), "")] * 20),
    "no message": conversation([(assistant(t), None) for t in ["Done.", "Bye.", "Done."] * 7]),
    "an empty answer": resent(assistant("")),
    "a permanent error": resent({"status": 403}),
    "compactions": summaries(lambda n, summary: f"So far: {summary}"),
    "compactions that keep half of each answer": summaries(lambda n, summary: summary[1050:]),
    "calls written back": written_back(lambda n: "git commit"),
    "one page in a last message": paged(lambda n: "no more products"),
    "one page in a last system message": paged(lambda n: "no more products", "system"),
    "one system message": instructed(lambda n: "The goal is still open."),
    "one system message, and new filler between the repeats": instructed(
        lambda n: "The goal is still open.", lambda n: assistant("Done." if n % 4 else words(n, 2))
    ),
    "one call, with some reminders": instructed(
        lambda n: words(n, 3) * (n % 2), lambda n: shell("ls")
    ),
    "one call, with a counter after it": instructed(
        lambda n: f"That was step {n}, ref a{n}f. Go on.", lambda n: shell("ls"), "user"
    ),
    "a window of one step": window(),
    "a scratchpad": scratchpad(lambda n: "hours"),
    "a scratchpad above a reminder": scratchpad(lambda n: "hours", with_a_reminder),
    "a scratchpad in the model's message": scratchpad(lambda n: "hours", as_the_models_message),
    "a numbered scratchpad": numbered_scratchpad(),
    "results written back by the system": written_back(lambda n: "git commit", "system"),
    "one page, and the step's number": paged(lambda n: f"the end\nCurrent step: {n}/100"),
    "a meter in a last system message": paged(lambda n: f"the context is {n}% full", "system"),
    "new thoughts in the system prompt, beside one listing": prompted(
        lambda n: words(n, 9), conversation([(shell("ls"), "a.py b.py") for _ in range(20)])
    ),
    "new words in messages that stay, beside one error": instructed(
        lambda n: words(n, 9), lambda n: shell("ls"), "user", "Error: access denied"
    ),
    "a clock and an id in the system prompt": prompted(lambda n: f"It is 09:{n:02}, run a{n}f."),
}
HEALTHY = {
    "rounds on a timer": conversation(rounds(20), pause=3),
    "rounds that name their time": conversation(rounds(20, "It is 04:{n:02}.")),
    "rounds with a timestamp": conversation(rounds(20, '{{"ts": 17750{n:02}900}}')),
    "rounds on numbered items": conversation(rounds(20, "Now item {n}.")),
    "a model that says it waits": conversation(
        [(assistant("Waiting for the build."), "The task is not finished.")] * 20
    ),
    "rounds with new work": conversation(
        [s for n in range(20) for s in [(shell(f"fix {n}"), words(n, 5)), *rounds(1)]]
    ),
    "a long text with blank messages": conversation(
        [(assistant(words(n, 30)), "") for n in range(20)]
    ),
    "a long text with no messages": conversation(
        [(assistant(words(n, 30)), None) for n in range(20)]
    ),
    "samples": resent(assistant("Blue.")),
    "an outage": resent({"status": 503}),
    "an error met once a minute": resent({"status": 403}, pause=60),
    "a batch of summaries": summaries(lambda n, summary: words(f"chat {n}", 300)),
    "a running summary": summaries(lambda n, summary: f"{summary}\n{words(f'part {n}', 60)}"),
    "samples of one summary": summaries(lambda n, summary: "Alice: the lights flicker."),
    "samples of a long text's summary": samples_of_a_long_text(),
    "new calls written back": written_back(lambda n: f"git commit part{n}"),
    "new pages in a last message": paged(lambda n: words(n, 3)),
    "new pages in a last system message": paged(lambda n: words(n, 3), "system"),
    "new pages that stay": instructed(lambda n: words(n, 3), lambda n: shell("scroll"), "user"),
    "a timer whose hours differ in their first digit": conversation(
        [(assistant("Nothing new."), f"It is {n % 3}1:{n // 3}0.") for n in range(18)]
    ),
    "new tasks in system messages": instructed(lambda n: f"Now item {n}."),
    "a window with new results": window(result=lambda n: f"row {n}"),
    "a window with new openings": window(opening=lambda n: f"On screen: row {n}"),
    "a window with new pages": window(page=lambda n: f"On screen: row {n}"),
    "twins": twins(),
    "a scratchpad that moves on": scratchpad(str),
    "one that moves on above a reminder": scratchpad(str, with_a_reminder),
    "one that moves on in the model's message": scratchpad(str, as_the_models_message),
    "a poll in the model's message": [
        Call(as_the_models_message(POLL * n, n), assistant("Action: status")) for n in range(20)
    ],
    "pages of a wizard": paged(lambda n: f"Setup, step {n} of 30"),
    "pages of numbered returns": paged(lambda n: f"Return #{4100 + n}"),
    "a prefill that grows by a word": [
        Call([user("Sing."), assistant("la" + " la" * n)], assistant(" la")) for n in range(20)
    ],
    "new pages in the system prompt": prompted(lambda n: f"On screen: {words(n, 3)}"),
    "new items from the system, for one question": items_for_one_question(),
    "a running summary of parts in the system prompt": prompted(
        lambda n: words(f"part {n}", 60), summaries(lambda n, summary: summary)
    ),
}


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


def reworded(n):
    dice = random.Random(n)
    return " ".join(
        dice.sample(
            ["sorry", "I", "still", "cannot", "go", "on", "without", "the", "key", "to", "it"], 8
        )
    )


NO_ID = shell("next")
NO_ID["tool_calls"][0]["id"] = ""
RESTARTS = [(shell("cat TODO"), "nothing"), (assistant("Nothing to do."), "")]
SUSPECT = {
    "restarts": [c for _ in range(50) for c in conversation(RESTARTS, 20_000)],
    "restarts as new sessions": [
        c for n in range(50) for c in conversation(RESTARTS, 20_000, session=f"job {n}")
    ],
    "restarts that are told the time": [
        call._replace(messages=[user(f"It is 09:00:{n:02}. Tidy up."), *call.messages[1:]])
        for n in range(50)
        for call in conversation(RESTARTS, 20_000)
    ],
    "one rebuilt message, with its last actions numbered": [
        Call([user(f"So far:\n{n}. next\n{n + 1}. next\nThe end.")], shell("next"), 0, 20_000)
        for n in range(100)
    ],
    "resends": [Call([user("Go.")], shell("make"), tokens=20_000)] * 100,
    "reworded refusals": conversation(
        [(assistant(reworded(n)), "Go on.") for n in range(100)], 20_000
    ),
    "resends of a call with no id": [
        Call([user("Go."), NO_ID, after(NO_ID, "row 1")], shell("make"), 0, 20_000)
    ]
    * 100,
    "reworded refusals with blank messages": conversation(
        [(assistant(reworded(n)), "") for n in range(100)], 20_000
    ),
    "reworded refusals with no messages": conversation(
        [(shell("ls"), "a"), *[(assistant(reworded(n)), None) for n in range(100)]], 20_000
    ),
}
UNNAMED = {"number": 70, "tokens": 20_000, "session": None}
NOT_SUSPECT = {
    "an unnamed batch of summaries": summaries(lambda n, _: words(f"chat {n}", 300), **UNNAMED),
    "an unnamed running summary": summaries(lambda n, so_far: so_far + words(-n, 200), **UNNAMED),
    "too few tokens": [call._replace(tokens=9_000) for call in SUSPECT["resends"]],
    "pauses": [call._replace(pause=2) for call in SUSPECT["resends"]] * 2,
    "pauses, and few tokens an hour": [Call([user("Go.")], shell("make"), 50, 5000)] * 320,
    "a schedule": [Call([user("Go.")], shell("make"), 60, 200_000)] * 320,
    "plain samples": [Call([user("Go.")], assistant("No."), tokens=50_000)] * 100,
    "a long text with blank messages": conversation(
        [(assistant(words(n, 30)), "") for n in range(100)], 50_000
    ),
    "one question about each document": [
        Call([user(words(n, 50)), assistant("Read."), user("Spam?")], assistant("No."), 0, 50_000)
        for n in range(100)
    ],
    "a window of calls with no ids": [
        Call([user("Go."), NO_ID, after(NO_ID, f"row {n}")], NO_ID, 0, 50_000) for n in range(100)
    ],
    "one question about each number": conversation(
        [(assistant("Yes."), f"Is {1000 + n} in the catalogue?") for n in range(100)], 50_000
    ),
    "short new answers": conversation(
        [(assistant(words(n, 2)), "More.") for n in range(100)], 50_000
    ),
}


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
