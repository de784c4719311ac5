"""Passes the provider's answer on, and meters it.

`relay` sends all but the last bytes, and `complete` sends those. The call is settled between the
two, so an answer that a client has in full is always in the ledger.
"""

import asyncio
import time
from contextlib import suppress

from aiohttp import web

from llmguard_proxy.dialects import wire
from llmguard_proxy.dialects.interface import EventTooLarge, Meter, UnknownShape
from llmguard_proxy.domain import Answer
from llmguard_proxy.events import Faulted
from llmguard_proxy.proxy import headers
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.forward import Incoming
from llmguard_proxy.proxy.upstream import NoAnswer
from llmguard_proxy.proxy.whole import whole_answer
from llmguard_proxy.sessions.ticket import Ticket


class Broken(Exception):
    """The answer cannot be completed, and the client must see that."""


async def relay(call: Call, ticket: Ticket, incoming: Incoming) -> bytes:
    """Gives the last bytes."""
    status = ticket.status = incoming.exchange.status
    if incoming.whole:
        call.event.upstream_seconds = time.perf_counter() - call.forwarded_at
        if status < 300:
            _meter_document(call, ticket, incoming.start)
        return incoming.start
    meter = _meter_for(call, ticket, incoming)
    try:
        await _begin(call, ticket, incoming, metered=meter is not None)
        return await _stream(call, ticket, incoming, meter)
    except (NoAnswer, EventTooLarge):
        raise Broken from None
    finally:
        call.event.upstream_seconds = time.perf_counter() - call.forwarded_at
        if meter:
            ticket.answer = meter.answer()


async def complete(
    call: Call, ticket: Ticket, incoming: Incoming, last: bytes
) -> web.StreamResponse:
    provider = incoming.exchange
    response = call.response
    if response is None:
        passing = headers.to_client(provider.headers)
        headers.add_own(passing, ticket)
        response = whole_answer(call.request, provider.status, passing, last)
    elif provider.content.at_eof():
        await response.write_eof(last)
    else:
        await response.write(last)
        with suppress(NoAnswer):  # the answer is whole; what follows it is a courtesy
            while chunk := await provider.read_some():
                await _write(call, ticket, chunk)
    return response


def _meter_for(call: Call, ticket: Ticket, incoming: Incoming) -> Meter | None:
    """None for a download."""
    is_stream = call.streamed or "event-stream" in incoming.exchange.headers.get("Content-Type", "")
    if not is_stream or ticket.status >= 300 or call.route.kind in ("count", "free"):
        return None
    dialect = call.route.dialect
    return dialect.meter(text_chars=ticket.text_wanted(), hide_usage=call.asked_for_usage)


async def _begin(call: Call, ticket: Ticket, incoming: Incoming, *, metered: bool) -> None:
    passing = headers.to_client(incoming.exchange.headers)
    if metered:  # we may take out a chunk, and we need the last bytes to be ours to send
        passing.popall("Content-Length", None)
    headers.add_own(passing, ticket)
    call.response = web.StreamResponse(status=ticket.status, headers=passing)
    call.event.status, call.decoded = ticket.status, b""
    call.allowance.give_back()  # there will be no retry, so the request's body is let go
    await call.response.prepare(call.request)


async def _stream(call: Call, ticket: Ticket, incoming: Incoming, meter: Meter | None) -> bytes:
    chunk, incoming.start = incoming.start, b""
    while chunk:
        if meter:
            try:
                chunk = meter.feed(chunk)
            except EventTooLarge:
                raise
            except Exception as error:
                call.report(Faulted("metering a stream", error))
                chunk, meter = meter.flush() or chunk, None
            if meter and meter.closed:
                call.event.outcome = "answered"
                return chunk + meter.flush()
        if chunk:
            await _write(call, ticket, chunk)
        chunk = await incoming.exchange.read_some()
    if meter is None:
        return b""
    rest = meter.flush()
    if call.route.kind == "step" and not meter.whole:
        await _write(call, ticket, rest)
        raise Broken
    return rest


async def _write(call: Call, ticket: Ticket, chunk: bytes) -> None:
    """Waits for a slow client, and that wait slows the provider in turn."""
    assert call.response
    transport = call.request.transport
    if transport is None or len(chunk) + transport.get_write_buffer_size() < 2**15:
        await call.response.write(chunk)
        return
    try:
        async with asyncio.timeout(ticket.rules.idle_seconds):
            await call.response.write(chunk)
    except TimeoutError:
        raise Broken from None


def _meter_document(call: Call, ticket: Ticket, body: bytes) -> None:
    if call.route.kind in ("count", "free"):
        return
    try:
        ticket.answer = call.route.dialect.read_answer(document := wire.loads(body))
        ticket.answer.failed = bool(document.get("error"))
    except UnknownShape:
        ticket.answer = Answer(output_chars=len(body))
    except Exception as error:
        call.report(Faulted("metering an answer", error))
