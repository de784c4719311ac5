"""The answers that the proxy gives by itself."""

from contextlib import suppress

from aiohttp import web

from llmguard_proxy.domain import SIGNATURE, Answer, Refusal
from llmguard_proxy.proxy import headers, keepalive
from llmguard_proxy.proxy.body import Body
from llmguard_proxy.proxy.call import Call


async def stop(call: Call, body: Body) -> web.StreamResponse:
    decision = call.admission.decision
    if decision.action == "reject" or body.json is None:
        # Never 429: clients retry that for minutes.
        assert decision.verdict
        raise Refusal(402, decision.verdict.reason, decision.text)
    own = call.route.dialect.write_answer(body.json, call.route.target, decision.text)
    call.outcome.answer = Answer(id=own.id, text=decision.text)
    call.stop_keep_alives()
    call.status, call.ending = 200, "stopped" if decision.verdict else "answered"
    if call.opened_early:
        return await _end_open_stream(call, own.body)
    response = web.Response(body=own.body, headers={"Content-Type": own.content_type})
    assert call.gated
    headers.add_own(response.headers, call.gated)
    return response


async def refuse(call: Call, refusal: Refusal) -> web.StreamResponse:
    call.stop_keep_alives()
    call.status = status = refusal.status
    call.ending = "hung_up" if status == 499 else "stopped"
    if status not in (402, 499):
        call.ending = "unreachable" if status in (502, 504) else "refused"
        call.error = refusal.code
    message = f"{SIGNATURE} {refusal.message.removeprefix(SIGNATURE).lstrip()}"
    body = call.route.dialect.write_error(status, refusal.code, message)
    if call.opened_early:
        return await _end_open_stream(call, keepalive.error_event(call, status, body))
    response = web.Response(body=body, status=status, content_type="application/json")
    if status < 500 and status != 408:
        response.headers["x-should-retry"] = "false"
    elif status == 503:
        response.headers["Retry-After"] = "1"
    if call.gated and status != 403:
        headers.add_own(response.headers, call.gated)
    if not call.request.content.is_eof() or refusal.code == "shutting_down":
        response.force_close()
    return response


async def _end_open_stream(call: Call, events: bytes) -> web.StreamResponse:
    assert call.response
    with suppress(ConnectionError):
        await call.response.write(events)
    return call.response


def break_off(call: Call) -> web.StreamResponse:
    """Close the client's connection, so that it cannot take part of an answer for the whole."""
    assert call.response
    if transport := call.request.transport:
        # `close` waits for unsent bytes, which a client this far behind may never read.
        stuck = transport.get_write_buffer_size() > 2**15
        transport.abort() if stuck else transport.close()
    return call.response
