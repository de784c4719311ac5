"""Sends a request once, and reads enough of the answer to tell whether it has failed."""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct
from yarl import URL

from llmguard_proxy.dialects.failures import MAX_OPENING_BYTES, Failed, Opening, error_in_document
from llmguard_proxy.proxy import keepalive
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.connections import Connections
from llmguard_proxy.proxy.retry import ONLY_COMPUTES, Rejected
from llmguard_proxy.proxy.upstream import Exchange, NoAnswer, Outgoing

# How long the events before a stream's first content are held back, in case an error follows.
# It is short because a client may count on pings to tell that the provider is alive.
HOLD_SECONDS = 2.0


class Incoming(Struct):
    """A provider's answer, of which the client has seen nothing yet."""

    exchange: Exchange
    start: bytes  # the whole body, unless it is a stream or a download
    whole: bool
    opening: Opening | None = None  # of a stream that is still being read
    error: Failed | None = None  # sent inside a success, before any content
    billed_before: bool = False  # an earlier attempt may have been billed

    @property
    def is_events(self) -> bool:
        return "event-stream" in self.exchange.headers.get("Content-Type", "")

    def rejection(self, url: str) -> Rejected | None:
        status, body = self.exchange.status, self.start
        if self.error:
            status, body = self.error.status, self.error.body
        if status < 400:
            return None
        return Rejected(status, self.exchange.headers, body, URL(url, encoded=True).host or "")

    async def read_some(self) -> bytes:
        """Return the next bytes, or none at the end, and notice an error before any content."""
        if self.opening is None:
            return b"" if self.error else await self.exchange.read_some()
        chunk = await self.exchange.read_some()
        self.opening.feed(chunk)
        self.error = self.opening.error
        return chunk


async def attempt(call: Call, connections: Connections, outgoing: Outgoing) -> Incoming:
    outcome, rules = call.outcome, call.admission.rules

    def on_sent() -> None:
        outcome.billable = True

    outcome.sent = True
    call.hang_up_on_provider()  # This ends the attempt before, if there was one.
    exchange = call.exchange = Exchange(connections, rules.idle_seconds)
    await exchange.begin(outgoing, rules.policy.timeouts.connect, on_sent)
    outcome.billable = exchange.status < 300
    first = await keepalive.first_bytes(call, exchange)
    call.first_byte_at = time.perf_counter()
    if _is_one_document(call, exchange):
        return await _read_document(call, exchange, first)
    if call.streamed and not first:
        raise NoAnswer("cut", "its stream was empty")
    if call.route.kind == "step":
        return await _read_opening(call, exchange, first)
    return Incoming(exchange, first, whole=False)


async def _read_document(call: Call, exchange: Exchange, first: bytes) -> Incoming:
    """Read the whole body, or just the start of one that is larger than listen.max_body_mb."""
    pieces, size = [first], len(first)
    call.allowance.count(size)
    while size <= call.allowance.max_body and not exchange.content.at_eof():
        pieces.append(await exchange.read_some())
        size += len(pieces[-1])
        call.allowance.count(len(pieces[-1]))
    body, whole = b"".join(pieces), exchange.content.at_eof()
    # The `error` of a stored object, such as a polled response, is not this call's.
    computes = call.route.kind in ("step", "count") or ONLY_COMPUTES.search(call.route.path)
    error = error_in_document(body) if whole and computes and exchange.status < 300 else None
    if error:
        call.allowance.give_back(size)
        return _failed(call, exchange, body, error)
    return Incoming(exchange, body, whole)


async def _read_opening(call: Call, exchange: Exchange, first: bytes) -> Incoming:
    """Read a stream up to its first content, or to its end if an error comes before that."""
    opening, held = Opening(exchange.headers.get("Content-Type", "")), bytearray(first)
    opening.feed(first)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while (opening.error or not opening.over) and len(held) <= MAX_OPENING_BYTES:
                    if not (chunk := await exchange.read_some()):
                        opening.feed(b"\n\n")  # The last event may lack its blank line.
                        break
                    held += chunk
                    opening.feed(chunk)
    except NoAnswer:
        if not opening.error:
            raise
    if opening.error:
        return _failed(call, exchange, bytes(held), opening.error)
    return Incoming(exchange, bytes(held), whole=False, opening=None if opening.over else opening)


def _failed(call: Call, exchange: Exchange, received: bytes, error: Failed) -> Incoming:
    exchange.close()
    call.allowance.count(len(error.body))  # A retry gives back this much, as for any error.
    return Incoming(exchange, received, whole=False, error=error)


def _is_one_document(call: Call, exchange: Exchange) -> bool:
    if exchange.status >= 300:
        return True
    content_type = exchange.headers.get("Content-Type", "")
    if "event-stream" in content_type or call.route.kind == "free":
        return False
    if call.streamed:  # Few APIs stream JSON. From the others it is an unstreamed answer.
        return "json" in content_type and not call.route.dialect.STREAMS_JSON
    return call.route.kind == "step" or "application/json" in content_type
