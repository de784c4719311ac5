"""What is charged where the provider's figures are missing, odd or late."""

import asyncio
import socket

import pytest
from aiohttp import web

from tests.support.chats import chat
from tests.support.provider import completion
from tests.support.proxies import eventually
from tests.support.streams import DONE, FINISH, delta, event, stream

ERROR = {"error": {"type": "overloaded_error", "message": "later"}}


async def charged(proxy):
    return (await proxy.session("s"))["tokens"]["total"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_error_inside_a_200_costs_nothing(start, provider, streamed):
    provider.default = stream(event(ERROR)) if streamed else ERROR
    proxy = await start()

    await proxy.post(chat(stream=streamed), session="s")

    assert await charged(proxy) == 0


@pytest.mark.parametrize("streamed", [False, True])
async def test_usage_of_all_zeros_is_no_usage(start, provider, streamed):
    answer = completion("x" * 400, tokens=(0, 0))
    zeros = event({"choices": [], "usage": answer["usage"]})
    provider.default = stream(delta("x" * 400), FINISH, zeros, DONE) if streamed else answer
    proxy = await start()

    await proxy.post(chat(stream=streamed), session="s")

    assert (await proxy.session("s"))["tokens"]["output"] == 100


async def test_a_hang_up_before_the_provider_has_the_request_costs_nothing(start):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # it never answers the TLS greeting
        proxy = await start(upstream=f"https://127.0.0.1:{mute.getsockname()[1]}")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(proxy.post(chat(), session="s"), 0.3)
        await eventually(lambda: proxy.events)

    assert await charged(proxy) == 0


async def test_a_success_that_breaks_off_is_retried_once_and_charged(start, provider):
    async def cut(request):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        await response.write(b'{"choices": [')
        await asyncio.sleep(0.05)
        request.transport.close()
        return response

    provider.default = cut
    proxy = await start(unlimited={"default": True})

    assert ((await proxy.post(chat(), session="s")).status, len(provider.received)) == (502, 2)
    assert await charged(proxy) > 0


async def test_half_an_emoji_in_a_name_loses_no_charge(start, provider):
    provider.default = completion(model="m\ud83d")
    call = {"id": "c\ud83d", "function": {"name": "re\ud83d", "arguments": "\ud83d"}}
    provider.default["choices"][0]["message"]["tool_calls"] = [call]
    proxy = await start()

    await proxy.post(chat(model=None), session="s")

    assert await charged(proxy) == 15


async def test_a_model_that_only_the_answer_names_needs_a_price_too(start, provider):
    provider.default = completion(model="home-made")
    proxy = await start(limits={"session_cost_usd": 1})

    replies = [await proxy.post(chat(model=None), session="s") for _ in range(2)]

    assert [reply.reason for reply in replies] == [None, "cost_budget"]


@pytest.mark.parametrize("background", [False, True])
async def test_answers_of_a_kept_conversation_are_charged_once_and_read(
    start, provider, background
):
    proxy, items = await start(), "look"

    for step in range(9):
        call = {"type": "function_call", "call_id": f"c{step}", "name": "look", "arguments": "{}"}
        queued = {"id": f"resp_{step}", "conversation": {"id": "conv_1"}, "status": "queued"}
        done = queued | {"status": "completed", "output": [call], "usage": {"input_tokens": 100}}
        provider.script = [queued if background else done, done]
        body = {"model": "m", "conversation": "conv_1", "input": items, "background": background}
        reply = await proxy.post(body, "/v1/responses")
        if reply.status == 200:
            await proxy.send("GET", f"/v1/responses/resp_{step}")
        items = [{"type": "function_call_output", "call_id": f"c{step}", "output": "the same"}]

    session = await proxy.session(reply.headers["X-Agent-Session"])
    assert (reply.reason, session["calls"], session["tokens"]["total"]) == ("loop", 8, 800)
