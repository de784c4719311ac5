"""Jobs that name no session keep one, whatever their history's shape. Strangers share none."""

import asyncio
from secrets import token_hex

import pytest
from aiohttp import web

from llmguard_proxy.sessions.identity import joins
from llmguard_proxy.sessions.identity.claims import MAX_CLAIMS
from tests.support.chats import assistant, chat, user
from tests.support.dialects import PATHS, WORDS, request, sse, stream_events
from tests.support.provider import completion

every_api = pytest.mark.parametrize("api", PATHS)
ACTION = "I will look in the ledger.\nAction: lookup\nInput: invoice 7, with all of its lines"
PLACEHOLDER = "skip_thought_signature_validator"
STREAMED = "".join(WORDS)  # what every stream of `stream_events` says


async def session_of(proxy, body, path=PATHS["chat"], **options):
    return (await proxy.post(body, path, **options)).headers["X-Agent-Session"]


def calling(id):
    call = {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return completion() | {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}


@pytest.fixture
def places(monkeypatch):
    """The place that each model call was given."""
    seen, join = [], joins.join

    async def watched(*arguments):
        seen.append(await join(*arguments))
        return seen[-1]

    monkeypatch.setattr(joins, "join", watched)
    return seen


def scratchpad(steps, answer):
    return [("user", "Task: audit." + f"\nAgent: {answer} | Seen: row" * steps)]


def own_turns(steps, answer):
    step = [("model", answer), ("user", "Applied."), ("model", "Fine."), ("user", "Go on.")]
    return [("user", "Audit."), *step * steps]


def result_appended(steps, answer):
    return [("user", "Audit."), *[("model", f"{answer}\nSeen: row"), ("user", "Go on.")] * steps]


def result_appended_at_the_end(steps, answer):
    return [("user", "Audit."), *[("model", f"{answer}\nSeen: row {n}") for n in range(steps)]]


def files_moved_to_the_end(steps, answer):
    done = [part for n in range(steps) for part in (("user", f"Fix {n}."), ("model", answer))]
    return [*done, ("user", f"Files, v{steps}"), ("model", "Noted."), ("user", f"Fix {steps}.")]


SHAPES = [scratchpad, own_turns, result_appended, result_appended_at_the_end]


@pytest.mark.parametrize("shape", [*SHAPES, files_moved_to_the_end])
async def test_two_runs_in_step_are_two_sessions(start, provider, shape):
    proxy, provider.default = await start(), completion(ACTION)

    steps = [
        {await session_of(proxy, request("chat", *shape(n, ACTION))) for _ in "ab"}
        for n in range(4)
    ]

    assert len(steps[0]) == 2
    assert steps == [steps[0]] * 4


@every_api
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_streamed_job_is_one_session(start, provider, api, shape):
    stream = sse(*stream_events(api))
    provider.default = lambda _: web.Response(body=stream, content_type="text/event-stream")
    proxy, path = await start(), PATHS[api].replace(":generate", ":streamGenerate")

    bodies = [request(api, *shape(n, STREAMED), stream=True) for n in (0, 1, 2, 2, 3)]

    assert len({await session_of(proxy, body, path) for body in bodies}) == 1


@pytest.mark.parametrize("shape", SHAPES)
async def test_an_answer_that_we_never_gave_joins_nothing(start, provider, shape):
    proxy, provider.default = await start(), completion(ACTION)

    bodies = [request("chat", *shape(n, "Something else entirely.")) for n in range(3)]

    assert len({await session_of(proxy, body) for body in bodies}) == 3


def window(ids):
    step = [("model", "", (ids[-1], "look", {})), ("results", (ids[-1], "row"))] if ids else []
    return [("user", f"Audit. This is step {len(ids)}."), *step]


def written_back(ids):
    steps = [[("model", f"{'I used a tool. ' * 9}[{id!r}]"), ("user", "row")] for id in ids]
    return [("user", "Audit."), *(part for step in steps for part in step)]


def one_message(ids):
    return [("user", f"Step {len(ids)}. The last call was {ids[-1:]}. Audit.")]


@pytest.mark.parametrize("shape", [window, written_back, one_message])
async def test_a_calls_id_joins_wherever_it_stands(start, provider, places, shape):
    proxy, jobs = await start(), [[], []]

    for ids in jobs * 4:
        body = request("chat", *shape(ids))
        ids.append(f"call_{token_hex(8)}")
        provider.default = calling(ids[-1])
        await proxy.post(body)

    first, second = ({(p.session, p.root) for p in places[job::2]} for job in (0, 1))
    assert (len(first), len(second), len(first | second)) == (1, 1, 2)


@pytest.mark.parametrize("arguments", [lambda n: {}, lambda n: {"row": n}], ids=["equal", "new"])
async def test_a_call_with_no_id_joins_by_its_signature(start, provider, arguments):
    proxy, steps, sessions = await start(), [[], []], [set(), set()]
    opening = {"role": "user", "parts": [{"text": "Audit."}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {}}}]}

    for n, job in enumerate([0, 1] * 4):
        call = {"name": "look", "args": arguments(n)}
        parts = [{"functionCall": call, "thoughtSignature": token_hex(40)}]
        provider.default = {
            "candidates": [{"content": (answer := {"role": "model", "parts": parts})}]
        }
        body = {"contents": [opening, *steps[job]]}
        sessions[job].add(await session_of(proxy, body, PATHS["gemini"]))
        steps[job] = [answer, result]

    assert (len(sessions[0]), len(sessions[1]), len(set.union(*sessions))) == (1, 1, 2)


async def test_a_placeholder_for_a_signature_joins_nothing(start, provider):
    def calling(name):
        call = {"functionCall": {"name": name}, "thoughtSignature": PLACEHOLDER}
        return {"role": "model", "parts": [call]}

    proxy, provider.default = await start(), {"candidates": [{"content": calling("look")}]}
    said = {"role": "user", "parts": [{"text": "Another job."}]}

    first = await session_of(proxy, request("gemini", ("user", "Audit.")), PATHS["gemini"])
    other = await session_of(proxy, {"contents": [said, calling("list"), said]}, PATHS["gemini"])

    assert first != other


async def test_scratchpads_that_differ_only_in_a_closing_line_stay_apart(start, provider):
    proxy, provider.default = await start(), completion(ACTION)

    async def sessions(steps):
        pads = [f"Audit.{f'{ACTION} | row' * steps}\n(Customer: {name})" for name in "abc"]
        return [await session_of(proxy, request("chat", ("user", pad))) for pad in pads]

    first = await sessions(0)

    assert len(set(first)) == 3
    assert [await sessions(1), await sessions(2)] == [first] * 2


async def test_an_id_that_everyone_is_given_joins_no_strangers(start, provider):
    proxy, provider.default, id = await start(), calling("tool_call_0"), "tool_call_0"
    step = [("model", "", (id, "look", {})), ("results", (id, "row"))]

    first = [await session_of(proxy, request("chat", ("user", name))) for name in "abc"]

    assert [await session_of(proxy, request("chat", ("user", n), *step)) for n in "abc"] == first


@pytest.mark.parametrize("session", [None, "named"])
async def test_a_scratchpad_keeps_its_root_and_shows_its_addition(start, provider, places, session):
    answer = ACTION * 5
    proxy, provider.default = await start(), completion(answer)

    for steps in (0, 1, 2, 2, 3):
        await proxy.post(request("chat", *scratchpad(steps, answer)), session=session)

    assert len({(place.session, place.thread) for place in places}) == 1
    assert [(p.added.text, p.added.said) for p in places[1:]] == [(answer, "| Seen: row")] * 4


def as_chat(text):
    return chat(assistant(ACTION), user(text), prompt="hello")


def as_scratchpad(text):
    return chat(prompt=f"hello\n{ACTION}\n{text}")


@pytest.mark.parametrize("going_on", [as_chat, as_scratchpad])
async def test_text_is_good_for_one_continuation_that_is_not_refused(start, provider, going_on):
    proxy, provider.default = await start(), completion(ACTION)
    provider.script = [completion(ACTION), lambda _: web.json_response({}, status=400)]
    first = await session_of(proxy, chat(prompt="hello"))

    sessions = [await session_of(proxy, going_on(text)) for text in ("bad", "good", "other")]

    assert [session == first for session in sessions] == [True, True, False]


async def test_a_scratchpad_that_quotes_our_stop_meets_the_same_budget(start, provider):
    proxy, provider.default = await start(limits={"session_tokens": 30}), completion(ACTION)
    pad, guards = "Audit.", []

    for _ in range(5):
        reply = await proxy.post(chat(prompt=pad))
        guards.append(reply.guard)
        answer = reply.json["choices"][0]["message"]["content"] if reply.status == 200 else ""
        pad += answer and f"\n{answer}\nSeen: row"

    assert guards[2:] == ["stopped"] * 3


@pytest.mark.parametrize("question", [str, lambda n: "What can you do?"])
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.slow
async def test_a_crowd_that_says_hello_shares_no_session(start, provider, question, at_once):
    proxy, provider.default, users = await start(), completion(ACTION), range(MAX_CLAIMS + 20)
    await asyncio.gather(*(proxy.post(chat(prompt="hello")) for _ in users))

    asks = [session_of(proxy, as_chat(question(n))) for n in users]
    sessions = await asyncio.gather(*asks) if at_once else [await ask for ask in asks]

    assert len(set(sessions)) == len(users)


async def test_a_request_sent_again_takes_no_newcomers_session(start, provider):
    proxy, provider.default = await start(), completion(ACTION)
    bodies = [chat(*[assistant(ACTION), user("more")] * n, prompt="hello") for n in range(3)]
    [job] = {await session_of(proxy, body) for body in bodies}
    newcomer = await session_of(proxy, bodies[0])

    assert await session_of(proxy, bodies[2]) == job
    assert await session_of(proxy, as_chat("other")) == newcomer


@pytest.mark.parametrize(("steps", "guard"), [(2, "ok"), (8, "stopped")])
async def test_an_answer_that_comes_back_as_its_id_alone_is_joined(start, provider, steps, guard):
    proxy, path, items = await start(), PATHS["responses"], [user("Audit.")]
    body = {"model": "gpt-4o", "input": items}
    for n in range(steps):
        call = {"type": "function_call", "call_id": f"call_{n:09}", "name": "ls", "arguments": "{}"}
        provider.default = {"id": f"resp_{n}", "output": [call]}
        await proxy.post(body, path)
        items += [call, {"type": "function_call_output", "call_id": call["call_id"], "output": "a"}]
    text = {"type": "message", "id": "msg_1", "role": "assistant", "content": "All is well."}
    provider.default = {"id": "resp_last", "output": [text]}
    last = await proxy.post(body, path)

    items += [{"type": "item_reference", "id": last.json["output"][0]["id"]}, user("continue")]

    assert last.guard == guard
    assert await session_of(proxy, body, path) == last.headers["X-Agent-Session"]
