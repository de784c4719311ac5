"""Past a limit on input there is a quick, clear refusal, and the next call is served."""

import asyncio
import gzip
import json
import zlib

import pytest

from llmguard_proxy.dialects.metering import MAX_EVENT_BYTES
from llmguard_proxy.proxy.intake import zstd
from tests.support.calls import (
    DONE,
    PATH,
    STREAM,
    Seen,
    begin,
    begin_stream,
    ending,
    in_flight,
    send_head,
    shows,
    words,
)
from tests.support.chats import chat

MB = 2**20


def of_size(size):
    empty = len(json.dumps(chat(prompt="")))
    return json.dumps(chat(prompt="x" * (size - empty))).encode()


def refusal(reply):
    return reply.status, reply.json["error"]["code"]


async def test_a_body_may_be_as_large_as_the_limit_and_no_larger(start, provider):
    proxy = await start(listen={"max_body_mb": 1})

    too_large = await proxy.post(of_size(MB + 1))

    assert refusal(too_large) == (413, "body_too_large")
    assert "listen.max_body_mb" in too_large.json["error"]["message"]
    assert (await proxy.post(of_size(MB))).status == 200
    assert len(provider.received) == 1


async def test_a_body_announced_as_too_large_is_refused_before_it_is_sent(start):
    reader, writer = await send_head(await start(), 64 * MB + 1)

    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_body_of_no_stated_length_is_refused_once_it_passes_the_limit(start):
    proxy = await start(listen={"max_body_mb": 1})

    async def pieces():
        yield of_size(MB + 1)
        await asyncio.Event().wait()

    assert refusal(await proxy.send("POST", PATH, data=pieces())) == (413, "body_too_large")


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)],
)
async def test_the_limit_holds_for_the_decoded_body(start, encoding, compress):
    proxy, headers = await start(listen={"max_body_mb": 1}), {"Content-Encoding": encoding}

    assert (await proxy.post(compress(of_size(MB + 1)), headers=headers)).status == 413
    assert (await proxy.post(compress(of_size(MB)), headers=headers)).status == 200


async def test_a_body_nested_too_deeply_is_relayed_unparsed_and_still_charged(start, provider):
    proxy = await start(limits={"session_tokens": 15})
    body = b'{"model": "gpt-4o", "messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"

    assert (await proxy.post(body, session="job")).status == 200
    assert provider.received[0].body == body
    assert refusal(await proxy.post(body, session="job")) == (402, "token_budget")


async def test_a_body_that_trickles_in_gets_408(start):
    proxy = await start(listen={"body_seconds": 0.1})

    async def trickle():
        while True:
            yield b" "
            await asyncio.sleep(0.02)

    assert refusal(await proxy.send("POST", PATH, data=trickle())) == (408, "body_too_slow")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "x" * 60_000}, 200),
        ({"Authorization": "x" * 66_000}, 400),
        ({f"X-{n}": "x" for n in range(100)}, 200),
        ({f"X-{n}": "x" for n in range(129)}, 400),
    ],
)
async def test_headers_are_limited_in_size_and_number(start, headers, status):
    proxy = await start()

    assert (await proxy.post(chat(), headers=headers)).status == status


async def test_calls_in_flight_are_limited(start, gate):
    proxy = await start(listen={"max_calls": 2})
    calls = [begin(proxy), begin(proxy)]
    await gate.has(2)

    assert refusal(await begin(proxy)) == (503, "overloaded")
    assert (await proxy.send("GET", "/healthz")).status == 200

    gate.open()
    await asyncio.gather(*calls)
    assert (await begin(proxy)).status == 200


async def test_the_bytes_of_all_bodies_together_are_limited(start, gate):
    proxy = await start(listen={"max_body_mb": 1, "max_buffered_mb": 0.5})
    body = of_size(MB // 5)
    calls = [begin(proxy, body), begin(proxy, body)]
    await gate.has(2)

    assert refusal(await begin(proxy, body)) == (503, "overloaded")

    gate.open()
    await asyncio.gather(*calls)
    assert (await begin(proxy, body)).status == 200


async def test_a_bodys_parsed_form_counts_until_it_is_forwarded(start, gate):
    proxy = await start(listen={"max_buffered_mb": 4})
    text, arrays = of_size(MB), chat(metadata=[[]] * 100_000)  # 400 kB, and 7 MB once parsed
    calls = []
    for body in (arrays, text, text):
        calls.append(begin(proxy, body))
        await gate.has(len(calls))

    assert refusal(await begin(proxy, arrays)) == (503, "overloaded")
    gate.open()
    await asyncio.gather(*calls)


async def test_a_stream_event_past_the_limit_breaks_the_stream_and_is_charged(start, provider):
    async def endless_event(request):
        stream = await begin_stream(request)
        await stream.write(b"data: " + b"x" * (MAX_EVENT_BYTES + MB))
        await asyncio.Event().wait()

    proxy, provider.default = await start(), endless_event

    assert not (await Seen().fetch(proxy, STREAM, "job")).ended
    await shows(proxy, estimated_calls=1, calls_in_flight=0)


class Flood:
    """A stream of many megabytes, written as fast as it is taken."""

    def __init__(self, megabytes):
        self.megabytes, self.written = megabytes, 0

    async def __call__(self, request):
        stream, piece = await begin_stream(request), words("x" * (MB // 16)) * 16
        for self.written in range(1, self.megabytes + 1):  # noqa: B020
            await stream.write(piece)
        await stream.write_eof(ending())
        return stream

    async def stalled(self):
        before = -1
        while before != self.written:
            before = self.written
            await asyncio.sleep(0.15)


async def test_a_slow_reader_slows_its_own_upstream_and_no_other_call(start, provider, http):
    proxy, provider.script = await start(), [flood := Flood(64)]

    async with http.post(proxy.url + PATH, json=STREAM) as response:
        await flood.stalled()
        assert flood.written < 32  # most of it is in the kernel's buffers
        assert (await begin(proxy)).status == 200

        assert (await response.read()).endswith(DONE)


async def test_a_reader_that_takes_nothing_is_dropped_after_the_idle_timeout(start, provider, http):
    proxy, provider.script = await start(timeouts={"idle": 0.3}), [Flood(1000)]

    async with http.post(proxy.url + PATH, json=STREAM, headers={"X-Agent-Session": "job"}):
        await in_flight(proxy, 0)
        await shows(proxy, estimated_calls=1, calls_in_flight=0)
