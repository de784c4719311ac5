"""Opens the client's stream before there is an answer, so that the client does not give up.

That spends the status. What ends the call after that must be events of the stream's own kind.
"""

import asyncio
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.interface import KeepAlive
from llmguard_proxy.dialects.wire import as_dict, parse
from llmguard_proxy.domain import SIGNATURE
from llmguard_proxy.proxy import headers
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.upstream import Exchange

# Between keep-alives, and before the first: a shorter wait keeps its true status and headers.
KEEP_ALIVE_SECONDS = 10.0
# Gemini CLI hangs up after 60 seconds without headers.
PASS_ON_SECONDS = 30.0

# The second is for nginx, which would otherwise keep the keep-alives in its buffer.
STREAM_HEADERS = {"Content-Type": sse.CONTENT_TYPE, "X-Accel-Buffering": "no"}
MAX_QUOTED_BYTES = 500


def start(call: Call) -> None:
    """Send keep-alives until the answer begins, if the call is a stream that can take them."""
    if call.keeper is None and (framing := _framing(call)):
        call.keeper = asyncio.create_task(_keep(call, framing.event))


async def first_bytes(call: Call, exchange: Exchange) -> bytes:
    """Read an answer's first bytes. If a stream's take long, give the client its headers first."""
    is_stream = sse.CONTENT_TYPE in exchange.headers.get("Content-Type", "")
    if not (is_stream and exchange.status == 200 and _framing(call)):
        return await exchange.read_some()
    timer = asyncio.create_task(_pass_on(call, exchange))
    try:
        return await exchange.read_some()
    finally:
        timer.cancel()


def error_event(call: Call, status: int, body: bytes) -> bytes:
    """Turn the body of an error, the provider's or ours, into the last event of an open stream."""
    error = as_dict(as_dict(parse(body)).get("error"))
    if not error:
        quoted = body[:MAX_QUOTED_BYTES].decode(errors="replace")
        message = f"{SIGNATURE} The upstream answered {status}, and not with a stream: {quoted}"
        own = call.route.dialect.write_error(status if status >= 400 else 502, "upstream", message)
        error = parse(own)["error"]
    framing = _framing(call)
    assert framing
    return framing.fail(error)


def _framing(call: Call) -> KeepAlive | None:
    if not (call.streamed and call.route.kind == "step"):
        return None
    return call.route.dialect.keep_alive(call.route.target, call.request.headers)


async def _keep(call: Call, event: bytes) -> None:
    with suppress(ConnectionError):  # The call itself is cancelled when its client leaves.
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            response = await _open(call, CIMultiDict(STREAM_HEADERS))
            await response.write(event)


async def _pass_on(call: Call, exchange: Exchange) -> None:
    await asyncio.sleep(PASS_ON_SECONDS)
    passing = headers.to_client(exchange.headers)
    passing.popall("Content-Length", None)
    with suppress(ConnectionError):
        await _open(call, passing)


async def _open(call: Call, passing: CIMultiDict[str]) -> web.StreamResponse:
    if call.response is None:
        assert call.gated
        headers.add_own(passing, call.gated)
        call.response, call.opened_early = web.StreamResponse(headers=passing), True
        call.status = 200
        await call.response.prepare(call.request)
    return call.response
