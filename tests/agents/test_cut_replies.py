"""A reply that runs away is cut, and the official SDKs can go on afterwards."""

import asyncio
import json
from types import SimpleNamespace

import anthropic
import openai
import pytest
from aiohttp import web

from llmguard_proxy.demo.provider import mock_provider
from llmguard_proxy.demo.script import DONE, RUNAWAY_LINE
from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.events import CallEnded, Faulted
from llmguard_proxy.proxy.watch import Watch
from tests.support import streams
from tests.support.chats import user
from tests.support.dialects import request, sse
from tests.support.proxies import eventually
from tests.support.strict import Strict

FINDING = "only repeated itself for 48,000 characters"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
STREAMED = {"model": "m", "stream": True, "messages": [user("go")]}
RUNAWAY = [streams.delta(RUNAWAY_LINE)] * 1200
ENDING = [streams.FINISH, streams.DONE]
GEMINI = "/v1beta/models/m:streamGenerateContent"


@pytest.fixture
async def mock():
    async with mock_provider(Strict()) as strict:
        yield strict
    assert strict.refused == []


@pytest.fixture
async def proxy(start, mock):
    proxy = await start(upstream=mock.url)
    yield proxy
    assert [event for event in proxy.events if isinstance(event, Faulted)] == []


async def first_call(proxy):
    return (await eventually(lambda: [e for e in proxy.events if isinstance(e, CallEnded)]))[0]


async def chat(url, history):
    tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
    tools[0]["function"]["strict"] = True
    async with (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client,
        client.chat.completions.stream(model="m", messages=history, tools=tools) as stream,
    ):
        message = (await stream.get_final_completion()).choices[0].message
    history.append(message)
    return message.content


async def respond(url, given, **options):
    tools = [{"type": "function", "name": "bash", "parameters": SCHEMA}]
    async with (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client,
        client.responses.stream(model="m", input=given, tools=tools, **options) as stream,
    ):
        return await stream.get_final_response()


async def responses(url, history):
    response = await respond(url, history)
    history += response.output
    return response.output_text


async def messages(url, history):
    tools = [{"name": "bash", "input_schema": SCHEMA}]
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key="k") as client,
        client.messages.stream(model="m", max_tokens=9, messages=history, tools=tools) as stream,
    ):
        message = await stream.get_final_message()
    history.append({"role": "assistant", "content": message.content})
    return message.content[-1].text


@pytest.mark.parametrize("place", ["text", "thinking", "arguments"])
@pytest.mark.parametrize("ask", [chat, responses, messages])
async def test_an_sdk_is_told_of_a_cut_and_can_go_on(proxy, ask, place):
    history = [user(f"test runaway {place}")]
    if place == "arguments":
        with pytest.raises((openai.APIError, anthropic.APIError), match=FINDING):
            await ask(proxy.url, history)
    else:
        assert FINDING in await ask(proxy.url, history)

    call = await first_call(proxy)
    assert (call.outcome, call.estimated) == ("stopped", True)
    assert 12_000 <= call.usage.output <= 12_600
    assert call.usage.input > 0
    assert await ask(proxy.url, [*history, user("continue")]) == DONE


async def test_a_cut_responses_ids_never_reach_the_provider(proxy, mock):
    first = await respond(proxy.url, "hello")
    cut = await respond(proxy.url, "test runaway thinking", previous_response_id=first.id)

    await respond(proxy.url, "continue", previous_response_id=cut.id)
    assert mock.asked[-1].body["previous_response_id"] == first.id
    await respond(proxy.url, [user("go"), *cut.output, user("continue")])
    assert [(i["role"], i.get("id")) for i in mock.asked[-1].body["input"]] == [
        ("user", None),
        ("assistant", None),
        ("user", None),
    ]


def test_unsigned_thinking_that_we_did_not_cut_is_left_alone():
    blocks = [{"type": "thinking", "thinking": "hmm"}, {"type": "text", "text": "hi"}]
    body = {"messages": [{"role": "assistant", "content": blocks}]}
    assert not DIALECTS["messages"].drop_own_ids(body)


async def test_the_provider_is_hung_up_on(start, provider):
    left = asyncio.Event()

    async def endless(request):
        response = await streams.open_stream(request)
        try:
            while True:
                await response.write(RUNAWAY[0])
                await asyncio.sleep(0)
        finally:
            left.set()

    provider.default = endless
    reply = await (await start()).post(STREAMED)

    assert reply.body.endswith(streams.DONE)
    assert b'"usage"' not in reply.body  # the client did not ask for it
    await eventually(left.is_set)


@pytest.mark.parametrize(
    "settings",
    [
        {"on_limit": "observe"},
        {"loops": {"on_limit": "annotate"}},
        {"loops": {"enabled": False}},
        {"loops": {"reply_repeat_chars": None}},
    ],
)
async def test_some_settings_never_cut(start, provider, settings):
    provider.default = streams.stream(*RUNAWAY, *ENDING)
    assert (await (await start(**settings)).post(STREAMED)).body == b"".join(RUNAWAY + ENDING)


async def test_a_long_loop_that_ends_well_keeps_its_bytes(start, provider):
    events = [*RUNAWAY[:570], *(streams.delta(f"row {n}\n") for n in range(5000)), *ENDING]
    provider.default = streams.stream(*events)
    assert (await (await start()).post(STREAMED)).body == b"".join(events)


@pytest.mark.parametrize(
    ("settings", "options"),
    [({"on_limit": "reject"}, {}), ({}, {"response_format": {"type": "json_object"}})],
)
async def test_a_program_that_wants_no_prose_gets_an_error(start, provider, settings, options):
    provider.default = streams.stream(*RUNAWAY, *ENDING)
    reply = await (await start(**settings)).post(STREAMED | options)
    assert json.loads(reply.body.rpartition(b"data: ")[2])["error"]["code"] == "loop"


def gemini_events(part):
    return [{"candidates": [{"content": {"parts": [part]}}]}] * 1200


@pytest.mark.parametrize("as_array", [True, False])
@pytest.mark.parametrize("in_call", [True, False])
async def test_gemini_is_cut_in_either_framing(start, provider, as_array, in_call):
    call = {"functionCall": {"partialArgs": [{"stringValue": RUNAWAY_LINE}], "willContinue": True}}
    events = gemini_events(call if in_call else {"text": f"é{RUNAWAY_LINE}"})
    data = json.dumps(events, ensure_ascii=False).encode() if as_array else sse(*events)
    kind = "application/json" if as_array else "text/event-stream"
    provider.default = lambda _: web.Response(body=data, content_type=kind)

    reply = await (await start()).post(request("gemini", ("user", "go")), GEMINI)

    got = reply.json if as_array else [json.loads(e) for e in reply.body.split(b"data: ")[1:]]
    assert got[:-1] == events[: len(got) - 1]
    assert FINDING in json.dumps(got[-1])
    assert got[-1]["error"] if in_call else got[-1]["candidates"][0]["finishReason"] == "STOP"


@pytest.mark.parametrize("as_array", [True, False])
def test_the_cut_falls_on_the_same_event_however_the_bytes_arrive(as_array):
    events = gemini_events({"text": f"é{RUNAWAY_LINE}"})[:200]
    data = json.dumps(events, ensure_ascii=False).encode() if as_array else sse(*events)

    def cut_at(size):
        watch = Watch(DIALECTS["gemini"].transcript({}), 4000, structured=False)
        for start in range(0, len(data), size):
            if (end := watch.feed(data[start : start + size])) is not None:
                return start + end
        return None

    [position] = {cut_at(size) for size in (1, 7, 1000, len(data))}
    assert data[:position].endswith(b"]}}]}" if as_array else b"\n\n")


def test_one_huge_piece_is_a_runaway_only_if_more_follows():
    watch = Watch(DIALECTS["chat"].transcript({}), 48_000, structured=False)
    piece = streams.delta(RUNAWAY_LINE * 2000)
    assert [watch.feed(e) for e in (piece, streams.delta(""), piece)] == [None, None, len(piece)]


def test_a_background_response_is_not_watched():
    assert DIALECTS["responses"].transcript({"background": True}) is None


def test_a_short_reply_is_not_read():
    unusable = SimpleNamespace(stand_in="")  # any reading through it would raise
    watch = Watch(unusable, 48_000, structured=False)
    assert [watch.feed(event) for event in RUNAWAY[:50]] == [None] * 50
