"""Passes the provider's answer on, and meters it.

`relay` sends all but the last bytes, and `complete` sends those. The call is settled between the
two, so an answer that a client has in full is always in the ledger.
"""

import time
from contextlib import closing, suppress

from aiohttp import web
from msgspec.structs import replace

from llmguard_proxy.dialects import wire
from llmguard_proxy.dialects.interface import Dialect, EventTooLarge, Meter, UnknownShape
from llmguard_proxy.domain import Answer, Usage
from llmguard_proxy.events import Faulted
from llmguard_proxy.guards import replies
from llmguard_proxy.proxy import headers, keepalive
from llmguard_proxy.proxy.attempt import Incoming
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.silence import SilenceLimit
from llmguard_proxy.proxy.upstream import PIECE_BYTES, NoAnswer


class Broken(Exception):
    """The answer cannot be completed, and the client must see that."""


async def relay(call: Call, incoming: Incoming) -> bytes:
    """Send all of the answer but its last bytes, and return those for `complete` to send."""
    status = call.outcome.status = incoming.exchange.status
    call.stop_keep_alives()
    if call.opened_early and incoming.error and not incoming.is_events:
        status = call.outcome.status = incoming.error.status
        incoming.start = incoming.error.body
    if call.opened_early and status >= 300:
        incoming.whole = True  # Of an endless error, the start is enough for an event.
    if incoming.whole:
        call.last_byte_at = time.perf_counter()
        if status < 300:
            _meter_document(call, incoming)
        if call.opened_early:
            return keepalive.error_event(call, status, incoming.start)
        return incoming.start
    meter = None if incoming.error else _meter_for(call, incoming)
    try:
        await _begin(call, incoming, metered=meter is not None)
        with closing(SilenceLimit(call.admission.rules.idle_seconds)) as limit:
            return await _stream(call, incoming, meter, limit)
    except (NoAnswer, EventTooLarge):
        raise Broken from None
    finally:
        call.last_byte_at = time.perf_counter()
        if incoming.error:  # The client gets it as it came, but it counts as the error that it is.
            call.outcome.status = incoming.error.status
            call.outcome.billable = incoming.billed_before
        elif meter and not call.outcome.answer:
            try:
                call.outcome.answer = meter.answer()
            except Exception as error:
                call.report(Faulted("metering a stream", error))


async def complete(call: Call, incoming: Incoming, last: bytes) -> web.StreamResponse:
    """Send the last bytes, and wait until the client's socket has taken them all."""
    provider = incoming.exchange
    with closing(SilenceLimit(call.admission.rules.idle_seconds)) as limit:
        if incoming.whole:
            call.ready_at = time.perf_counter()
            if len(last) <= PIECE_BYTES and not call.opened_early:  # It goes with its headers.
                await _begin(call, incoming, metered=False, body=last)
                last = b""
            else:
                await _begin(call, incoming, metered=False)
        elif call.ending != "stopped" and not provider.content.at_eof():
            await _write(call, last, limit)
            last = b""
            with suppress(NoAnswer):  # The answer is complete, so a later failure does not matter.
                while chunk := await provider.read_some():
                    await _write(call, chunk, limit)
        await _write(call, last, limit, final=True)
    assert call.response
    return call.response


def _meter_for(call: Call, incoming: Incoming) -> Meter | None:
    """Return a meter for a stream, or None for a download."""
    is_stream = call.streamed or "event-stream" in incoming.exchange.headers.get("Content-Type", "")
    if not is_stream or call.outcome.status >= 300 or call.route.kind in ("count", "free"):
        return None
    dialect = call.route.dialect
    return dialect.meter(text_chars=call.admission.text_wanted(), hide_usage=call.asked_for_usage)


async def _begin(
    call: Call, incoming: Incoming, *, metered: bool, body: bytes | None = None
) -> None:
    passing = headers.to_client(incoming.exchange.headers)
    if metered:  # The meter may remove a chunk, which changes the length.
        passing.popall("Content-Length", None)
    elif incoming.whole and call.request.method != "HEAD":
        passing["Content-Length"] = str(len(incoming.start))
    assert call.gated
    headers.add_own(passing, call.gated)
    if body is not None:
        call.response = web.Response(body=body, status=call.outcome.status, headers=passing)
    elif not call.opened_early:
        call.response = web.StreamResponse(status=call.outcome.status, headers=passing)
    assert call.response
    call.opened_early = False
    call.status, call.decoded = call.outcome.status, b""
    call.allowance.give_back()  # there will be no retry, so the request's body is let go
    call.allowance.count(len(incoming.start))
    if transport := call.request.transport:
        transport.set_write_buffer_limits(0)  # A write then waits until nothing is left unsent.
    await call.response.prepare(call.request)


async def _stream(
    call: Call, incoming: Incoming, meter: Meter | None, limit: SilenceLimit
) -> bytes:
    chunk, incoming.start = incoming.start, b""
    while chunk:
        if meter and (end := _find_cut(call, chunk)) is not None:
            return _cut(call, meter, chunk[:end])
        if meter:
            try:
                chunk = meter.feed(chunk)
            except EventTooLarge:
                raise
            except Exception as error:
                call.report(Faulted("metering a stream", error))
                chunk, meter = meter.flush() or chunk, None
            if meter and meter.closed:
                call.ending = "answered"
                return chunk + meter.flush()
        if chunk:
            await _write(call, chunk, limit)
        call.allowance.give_back()  # The start of the answer has been sent.
        chunk = await incoming.read_some()
    if meter is None:
        return b""
    rest = meter.flush()
    if call.route.kind == "step" and not meter.whole:
        await _write(call, rest, limit)
        raise Broken
    return rest


def _find_cut(call: Call, chunk: bytes) -> int | None:
    """Show the watch a chunk, record a runaway, and say where in the chunk to cut, if at all."""
    if call.watch is None:
        return None
    try:
        end = call.watch.feed(chunk)
    except Exception as error:
        call.report(Faulted("watching a reply", error))
        call.watch = None
        return None
    if end is None:
        return None
    call.outcome.runaway = replies.runaway(call.watch.limit)
    if call.admission.rules.stops_loops:
        return end
    call.watch = None
    return None


def _cut(call: Call, meter: Meter, last_chunk: bytes) -> bytes:
    """Hang up on the provider, record what it made, and give the client's last bytes."""
    assert call.gated and call.watch and call.outcome.runaway
    call.hang_up_on_provider()
    call.ending = "stopped"
    shown = meter.feed(last_chunk)
    early = meter.answer().usage
    usage = call.watch.usage(
        early if early and early.input else Usage(call.admission.input_estimate(call.gated.call))
    )
    place, policy = call.admission.place, call.admission.rules.policy
    assert call.gated
    text = call.gated.stop_text(call.outcome.runaway)
    reject = (policy.loops.on_limit or policy.on_limit) == "reject"
    # The ending is metered too, so that the answer is known when the client sends it back.
    shown += meter.feed(call.watch.ending(text, usage, reject=reject)) + meter.flush()
    call.outcome.answer = replace(
        meter.answer(), calls=(), usage=usage, usage_is_final=False, cost=None, output_chars=0
    )
    if call.watch.stand_in and call.outcome.answer.id:
        call.stand_ins.add(place.session, call.outcome.answer.id, call.watch.stand_in)
    return shown


async def _write(call: Call, data: bytes, limit: SilenceLimit, *, final: bool = False) -> None:
    """Write at the client's pace, and drop a client that takes nothing for timeouts.idle."""
    assert call.response
    start = 0
    try:
        with limit:
            limit.restart()
            while (end := start + PIECE_BYTES) < len(data):
                await call.response.write(data[start:end])
                limit.restart()
                start = end
            await (call.response.write_eof if final else call.response.write)(data[start:])
    except TimeoutError:
        if transport := call.request.transport:
            transport.abort()
        raise Broken from None


def _meter_document(call: Call, incoming: Incoming) -> None:
    if call.route.kind in ("count", "free"):
        return
    dialect = call.route.dialect
    try:
        answer = call.outcome.answer = _read_document(dialect, incoming.start)
        answer.usage = dialect.usage_in_headers(incoming.exchange.headers) or answer.usage
    except Exception as error:
        call.report(Faulted("metering an answer", error))


def _read_document(dialect: Dialect, body: bytes) -> Answer:
    try:
        answer = dialect.read_answer(document := wire.loads(body))
    except UnknownShape:
        return Answer(output_chars=len(body))
    answer.failed = bool(document.get("error"))
    return answer
