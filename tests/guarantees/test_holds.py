"""Budgets under parallel calls."""

import asyncio

import pytest
from aiohttp import web

from tests.support.calls import THOUSAND, Gate, begin, in_flight, shows
from tests.support.chats import chat
from tests.support.provider import completion

# Less than any hold, so one call in flight keeps all others waiting.
ONE_AT_A_TIME = {"session_tokens": 1000}


@pytest.mark.slow
async def test_50_parallel_calls_on_two_processes_keep_to_the_budget(serve, gate, store_url):
    settings = {"limits": {"session_tokens": 15_000}, "store": {"url": store_url}}
    pair = await asyncio.gather(serve(**settings), serve(**settings))

    for session, proxies in (("on one", pair[:1]), ("on two", pair)):
        gate.opened.clear()
        calls = [begin(proxies[n % len(proxies)], session=session) for n in range(50)]
        for proxy in proxies:
            await in_flight(proxy, 50 // len(proxies))
        gate.open()
        replies = await asyncio.gather(*calls)

        through = sum(reply.status == 200 for reply in replies)
        assert through in (15, 16)
        assert {(r.status, r.reason) for r in replies if r.status != 200} == {(402, "token_budget")}
        await shows(pair[1], session, calls=through, tokens_used=through * 1000, calls_in_flight=0)


async def test_a_limit_on_calls_is_never_passed(start, provider, store_url):
    settings = {"limits": {"session_calls": 7}, "store": {"url": store_url}}
    pair = [await start(**settings), await start(**settings)]

    await asyncio.gather(*(begin(pair[n % 2]) for n in range(30)))

    assert len(provider.received) == 7


async def test_the_overshoot_is_what_the_calls_in_flight_take_beyond_their_holds(start, provider):
    proxy = await start(limits={"session_tokens": 10_000})
    gate = Gate()

    async def long_answer(request):
        await gate(request)
        return completion(tokens=(20, 30_000))

    provider.default = long_answer
    calls = [begin(proxy) for _ in range(10)]
    await in_flight(proxy, 10)
    await gate.has(3)  # a first call's hold is a little over 4,096 tokens
    gate.open()
    await asyncio.gather(*calls)

    await shows(proxy, calls=3, tokens_used=90_060)


async def test_calls_far_from_the_budget_never_wait(start, gate):
    proxy = await start()
    calls = [begin(proxy) for _ in range(50)]

    await gate.has(50)
    await shows(proxy, calls_in_flight=50)
    gate.open()
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}


async def test_waiters_go_in_order_and_holds_alone_stop_nothing(start, provider, store_url):
    proxy = await start(limits=ONE_AT_A_TIME, store={"url": store_url})
    gate = Gate()

    async def cheap_answer(request):
        await gate(request)
        return completion(tokens=(1, 1))

    provider.default, calls = cheap_answer, []
    for number in range(8):
        calls.append(begin(proxy, chat(prompt=str(number))))
        await in_flight(proxy, number + 1)
    await shows(proxy, state="active", calls_in_flight=1)
    gate.open()

    assert {(reply.status, reply.guard) for reply in await asyncio.gather(*calls)} == {(200, "ok")}
    assert [r.json["messages"][0]["content"] for r in provider.received] == list("01234567")


async def test_a_wait_past_the_queue_timeout_gets_503_and_stops_nothing(start, gate, provider):
    proxy = await start(limits={"session_tokens": 2000}, timeouts={"queue": 0.1})
    first = begin(proxy)
    await gate.has(1)

    reply = await begin(proxy)
    assert (reply.status, reply.json["error"]["code"]) == (503, "queue_timeout")
    assert "x-should-retry" not in reply.headers
    assert len(provider.received) == 1

    gate.open()
    await first
    assert (await begin(proxy)).status == 200


async def test_one_sessions_line_holds_up_no_other_session(start, provider):
    proxy = await start(limits=ONE_AT_A_TIME)
    provider.script = [gate := Gate()]
    calls = [begin(proxy), begin(proxy)]
    await in_flight(proxy, 2)
    await gate.has(1)

    assert (await begin(proxy, session="another")).status == 200
    gate.open()
    await asyncio.gather(*calls)


@pytest.mark.parametrize("status", [400, 500])
async def test_a_failed_call_frees_its_hold_and_costs_nothing(start, provider, status):
    proxy = await start(limits=ONE_AT_A_TIME, retry={"max_retries": 0})
    provider.script = [lambda request: web.json_response({}, status=status), THOUSAND]

    replies = await asyncio.gather(begin(proxy), begin(proxy))

    assert sorted(reply.status for reply in replies) == [200, status]
    await shows(proxy, tokens_used=1000, calls_in_flight=0)
