import asyncio
import json
import socket

import pytest
from aiohttp import web
from multidict import CIMultiDict

from llmguard_proxy.config.models import Retry
from llmguard_proxy.events import Retried
from llmguard_proxy.proxy.retry import Rejected, delay_before_retry
from tests.support.chats import chat
from tests.support.streams import DONE, FINISH, delta, open_stream, stream

NOW = 784111777.0  # Sun, 06 Nov 1994 08:49:37 GMT


def delay(failure, retries=0, max_retries=3, dice=0.0):
    return delay_before_retry(
        failure,
        retries=retries,
        billed=0,
        max_retries=max_retries,
        settings=Retry(),
        now=NOW,
        dice=dice,
    )


def rejected(status, body=None, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Rejected(status, CIMultiDict(named), json.dumps(body).encode())


def failing(status, text="failed", **headers):
    return lambda _: web.Response(status=status, text=text, headers=rejected(0, **headers).headers)


def retries(proxy):
    return [(e.attempt, e.of, e.cause) for e in proxy.events if isinstance(e, Retried)]


def test_delays_double_up_to_the_cap_with_jitter():
    delays = [delay("connection", n, max_retries=None) for n in (0, 1, 2, 5, 6, 5000)]
    assert delays == [0.5, 1, 2, 16, 30, 30]
    assert delay("connection", 1, dice=1.0) == 0.75
    assert delay("connection", 3) is None


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
def test_passing_errors_are_retried(status):
    assert delay(rejected(status)) == 0.5
    assert delay(rejected(status, x_should_retry="false")) is None


@pytest.mark.parametrize(
    "error",
    [
        rejected(400),
        rejected(401),
        rejected(429, {"error": {"type": "insufficient_quota"}}),
        rejected(429, {"error": {"code": "project_spend_limit_exceeded"}}),
        rejected(429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
        rejected(429, {"error": {"type": "usage_limit_reached"}}),
    ],
)
def test_permanent_errors_are_not_retried_even_when_unlimited(error):
    assert delay(error, max_retries=None) is None


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"retry_after": "2.5"}, 2.5),
        ({"retry_after": "9", "retry_after_ms": "250"}, 0.25),
        ({"retry_after": "Sun, 06 Nov 1994 08:49:47 GMT"}, 10),
        ({"retry_after": "31"}, None),
        ({"retry_after": "0"}, 0.5),
        ({"retry_after": "soon"}, 0.5),
        ({"retry_after": "nan"}, 0.5),
    ],
)
def test_retry_after(headers, expected):
    assert delay(rejected(429, **headers)) == expected


async def test_retry_after_is_read_on_each_attempt(start, provider):
    provider.script = [failing(429, retry_after="0.03"), failing(503, retry_after_ms="70")]
    proxy = await start()

    reply = await proxy.post(chat())

    assert (reply.status, reply.headers["X-Agent-Retries"]) == (200, "2")
    assert retries(proxy) == [(1, 3, "429"), (2, 3, "503")]
    assert [e.delay for e in proxy.events if isinstance(e, Retried)] == [0.03, 0.07]
    assert len({sent.body for sent in provider.received}) == 1


async def test_the_providers_last_answer_is_handed_on_unchanged(start, provider):
    def drop(request):
        request.transport.close()
        return web.Response()

    provider.script = [failing(500), failing(500), failing(529, "last", retry_after="0.01"), drop]
    proxy = await start()

    reply = await proxy.post(chat(), session="s")

    assert (reply.status, reply.body, reply.headers["Retry-After"]) == (529, b"last", "0.01")
    assert "x-should-retry" not in reply.headers
    assert (await proxy.session("s"))["tokens"]["total"] == 0


async def test_unlimited_lifts_the_cap_on_retries(start, provider):
    provider.script = [failing(500)] * 6
    proxy = await start(retry={"base_delay": 0.001})

    reply = await proxy.post(chat(), headers={"X-Agent-Unlimited": "on"})

    assert (reply.status, reply.guard, retries(proxy)[-1]) == (200, "unlimited", (6, None, "500"))


async def test_no_connection_is_a_502_in_the_dialects_shape(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy = await start(upstream=f"http://127.0.0.1:{unused.getsockname()[1]}")
        reply = await proxy.post(chat(), "/v1/messages")

    assert (reply.status, reply.json["type"], len(retries(proxy))) == (502, "error", 3)
    assert "could not connect" in reply.json["error"]["message"]


async def test_a_timeout_may_have_been_billed_so_is_retried_once(start, provider):
    provider.default = lambda _: asyncio.sleep(30)
    proxy = await start(timeouts={"idle": 0.2})

    reply = await proxy.post(chat(), session="s")

    assert (reply.status, len(provider.received)) == (504, 2)
    assert (await proxy.session("s"))["tokens"]["input"] > 0


async def test_a_stream_that_dies_before_its_first_byte_is_retried(start, provider):
    async def stillborn(request):
        response = await open_stream(request)
        await response.write(b"")
        request.transport.close()
        return response

    provider.script = [stillborn, stream(delta("a"), FINISH, DONE)]
    proxy = await start()

    reply = await proxy.post(chat(stream=True))

    assert (reply.body, reply.headers["X-Agent-Retries"]) == (delta("a") + FINISH + DONE, "1")


async def test_an_empty_stream_is_retried(start, provider):
    provider.script = [stream(), stream(delta("a"), FINISH, DONE)]

    reply = await (await start()).post(chat(stream=True))

    assert reply.body == delta("a") + FINISH + DONE


async def test_a_tls_failure_is_permanent_even_when_unlimited(start, provider):
    proxy = await start(upstream=provider.url.replace("http", "https"), unlimited={"default": True})

    assert ((await proxy.post(chat())).status, retries(proxy)) == (502, [])
