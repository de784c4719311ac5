"""The provider behind every subject: it answers as cued, and keeps a bill.

Run as `python -m benchmarks.mock PORT`.
"""

import asyncio
import sys
import time
from collections import defaultdict
from functools import lru_cache, partial

import msgspec
import orjson
import uvloop
from aiohttp import web
from msgspec import Struct

from benchmarks.apis import APIS
from benchmarks.script import CUE_HEADER, LONG_REPLY_CHARS, Cue, Reply, said_for
from llmguard_proxy.domain import SIGNATURE, Usage

BYTES_PER_TOKEN = 4
SHORT_TOKENS, LONG_TOKENS = 15, 780

LIMIT_SECONDS = 12  # long enough for a keep-alive

# A larger body is only counted, so that the mock never holds up its other streams.
READ_BYTES = 2**20

# What a cached stream holds in place of the values that differ from call to call.
ANY_ID, ANY_INPUT = "call_any", 900_000_000


class Bill(Struct):
    calls: int = 0
    input: int = 0
    output: int = 0
    noted: int = 0  # calls that carried a note of the proxy's


class Mock:
    def __init__(self) -> None:
        self._bills: defaultdict[str, Bill] = defaultdict(Bill)
        self._failed_once: set[str] = set()

    async def show_bills(self, request: web.Request) -> web.Response:
        return web.json_response(body=msgspec.json.encode(self._bills))

    async def answer(self, api: str, request: web.Request) -> web.StreamResponse:
        cue = msgspec.json.decode(request.headers[CUE_HEADER], type=Cue)
        body = await _receive(request)
        if (failure := self._fail(request, cue)) is not None:
            return failure
        usage = self._charge(cue, request.content.total_bytes, SIGNATURE.encode() in body)
        if cue.streamed:
            return await _stream(request, cue, _events(api, cue, usage, b"include_usage" in body))
        return web.json_response(body=orjson.dumps(APIS[api].answer(said_for(cue), usage)))

    def _fail(self, request: web.Request, cue: Cue) -> web.Response | None:
        if cue.fault == "bad_request":
            return web.json_response({"error": {"message": "As cued."}}, status=400)
        if cue.fault not in ("refuse", "limit", "drop"):
            return None
        self._failed_once ^= {cue.call_id}
        if cue.call_id not in self._failed_once:
            return None
        if cue.fault == "limit":
            error = {"type": "usage_limit_reached", "resets_at": time.time() + LIMIT_SECONDS}
            return web.json_response({"error": error}, status=429)
        if cue.fault == "drop":
            _socket(request).abort()
        return web.json_response({"error": {"message": "As cued."}}, status=503)

    def _charge(self, cue: Cue, size: int, noted: bool) -> Usage:
        usage = Usage(input=size // BYTES_PER_TOKEN, output=_output_tokens(cue))
        bill = self._bills[cue.account]
        bill.calls += 1
        bill.input += usage.input
        bill.output += usage.output
        bill.noted += noted
        return usage


def _output_tokens(cue: Cue) -> int:
    if cue.reply != "usual":
        return LONG_REPLY_CHARS // BYTES_PER_TOKEN
    return LONG_TOKENS if cue.streamed else SHORT_TOKENS


async def _receive(request: web.Request) -> bytes:
    if (request.content_length or 0) < READ_BYTES:
        return await request.read()
    while await request.content.readany():
        pass
    return b""


def _events(api: str, cue: Cue, usage: Usage, counted: bool) -> list[bytes]:
    stream = _any_stream(api, cue.file, cue.reply, counted)
    stream = stream.replace(ANY_ID.encode(), cue.call_id.encode())
    stream = stream.replace(b"%d" % ANY_INPUT, b"%d" % usage.input)
    stream = stream.replace(b"%d" % (ANY_INPUT + usage.output), b"%d" % usage.total)
    return [event + b"\n\n" for event in stream.split(b"\n\n")[:-1]]


@lru_cache(maxsize=1024)
def _any_stream(api: str, file: int, reply: Reply, counted: bool) -> bytes:
    cue = Cue(ANY_ID, file, streamed=True, reply=reply)
    answer = APIS[api].answer(said_for(cue), Usage(input=ANY_INPUT, output=_output_tokens(cue)))
    return b"".join(APIS[api].stream({"stream_options": {"include_usage": counted}}, answer))


async def _stream(request: web.Request, cue: Cue, events: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    if cue.fault == "break":
        await response.write(b"".join(events[: len(events) // 2]))
        _socket(request).close()
    elif cue.gap:
        for event in events:
            await response.write(event)
            await asyncio.sleep(cue.gap)
    else:  # each is its own HTTP chunk, but one write keeps the timing out of the measurement
        _socket(request).write(b"".join([b"%x\r\n%s\r\n" % (len(e), e) for e in events]))
    return response


def _socket(request: web.Request) -> asyncio.Transport:
    if request.transport is None:
        raise ConnectionResetError
    return request.transport


def main(port: int) -> None:
    mock, app = Mock(), web.Application()
    app.router.add_get("/bills", mock.show_bills)
    for name, api in APIS.items():
        for path in {api.path(streamed).partition("?")[0] for streamed in (False, True)}:
            app.router.add_post(path, partial(mock.answer, name))
    web.run_app(
        app,
        host="127.0.0.1",
        port=port,
        backlog=2048,
        access_log=None,
        handler_cancellation=True,
        loop=uvloop.new_event_loop(),
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))
