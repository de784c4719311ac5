"""The request's side of the path: who sent it, what it asks, and what goes to the provider."""

import re
import time
from zlib import crc32

from aiohttp import web

from llmguard_proxy.config.models import Upstream
from llmguard_proxy.dialects.own_ids import stored_ids
from llmguard_proxy.domain import Job, Refusal, digest
from llmguard_proxy.events import Faulted
from llmguard_proxy.proxy import allowed_models, body, estimates, headers, intake, keys
from llmguard_proxy.proxy.body import Body
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.routes import provider_url
from llmguard_proxy.proxy.upstream import Outgoing
from llmguard_proxy.proxy.watch import Watch
from llmguard_proxy.sessions import CallInfo
from llmguard_proxy.sessions.identity.caller import Caller, identify

TRACING_HEADER = re.compile(r"request.?id|trace|baggage|idempotency|retry.count")


def caller_of(call: Call) -> Caller:
    request, route, settings = call.request, call.route, call.settings
    client, scope = keys.authenticate(request.method, request.headers, route, settings)
    return identify(request.headers, route.session, client, scope, settings)


async def read(call: Call) -> Body:
    request, route = call.request, call.route
    raw = await intake.receive(request, call.allowance, call.settings.listen.body_seconds)
    received = Body(raw, raw)
    is_upload = route.kind == "other" and "json" not in request.content_type
    if is_upload or route.kind in ("free", "poll"):
        return received
    if encoding := request.headers.get("Content-Encoding"):
        received.plain = call.decoded = await intake.decode(raw, encoding, call.allowance) or b""
    try:
        await body.read(received, route, request.headers, call.allowance)
    except Refusal:
        raise
    except Exception as error:
        call.report(Faulted("reading a request", error))
    can_name_history = route.kind != "other" and route.dialect.HISTORY_FIELDS
    if received.json is None and call.settings.clients and can_name_history:
        message = "The body cannot be read as a JSON object, so its history's owner is unknown."
        raise Refusal(400, "unreadable_body", message)
    call.streamed, call.unread = received.streamed, not received.understood
    return received


def check_model(call: Call, client: str, received: Body) -> None:
    allowed = call.settings.clients[client].models if client else ()
    if (model := allowed_models.forbidden(allowed, call.route, received)) is not None:
        call.refused_model = model
        raise allowed_models.refusal(model, client, allowed)


def describe(
    call: Call, caller: Caller, received: Body, upstream: Upstream, job: Job | None
) -> CallInfo:
    input_tokens = estimates.estimate_tokens(received.plain or received.raw)
    return CallInfo(
        caller=caller,
        kind=call.route.kind,
        base_url=upstream.base_url,
        upstream=call.route.upstream,
        free=upstream.free,
        job=job,
        model=received.model,
        model_elsewhere=estimates.model_elsewhere(received, call.route),
        input_tokens=input_tokens,
        input_only=estimates.input_only(received, call.route, input_tokens),
        fingerprint=_fingerprint(call.request, received.raw),
        polled=call.route.polled,
        history=call.route.history,
        builds_on=stored_ids(received.json or {}, call.route.dialect.HISTORY_FIELDS),
    )


def _fingerprint(request: web.BaseRequest, raw: bytes) -> str:
    """Hash a whole request, but for the headers that only number or trace it."""
    lines = [
        f"{name}: {value}"
        for name, value in request.headers.items()
        if not TRACING_HEADER.search(name.lower())
    ]
    return digest(request.raw_path, *lines, str(len(raw)), str(crc32(raw)))


def prepare(call: Call, received: Body, upstream: Upstream) -> Outgoing:
    route, passing = call.route, headers.to_provider(call.request.headers)
    target = route.target
    if call.settings.clients:
        target = keys.swap_keys(passing, route, upstream, call.settings)
    # A signature covers the body too, so any change would have the provider refuse the call.
    # A query's claim to be signed must not let a client choose the Host that gets our key.
    signed = headers.signed_headers(passing, "" if upstream.api_key else route.target)
    headers.restore(passing, call.request.headers, signed)
    if changed := None if signed else _rewritten(call, received, upstream):
        passing.popall("Content-Encoding", None)
    call.watch = _watch_for(call, received)
    call.allowance.give_back(received.parsed_bytes)
    if route.origin:
        url = route.origin + target
    else:
        url = provider_url(upstream.base_url, target, route.provider)
    call.forwarded_at = time.perf_counter()
    return Outgoing(call.request.method, url, passing, changed or received.raw, upstream.ca_file)


def _watch_for(call: Call, received: Body) -> Watch | None:
    rules, conversation = call.admission.rules, received.conversation
    limit = rules.policy.loops.reply_repeat_chars
    if not (limit and rules.watches_loops and call.streamed and conversation and received.json):
        return None
    try:
        transcript = call.route.dialect.transcript(received.json)
        structured = conversation.structured()
        return Watch(transcript, limit, structured=structured) if transcript else None
    except Exception as error:
        call.report(Faulted("watching a reply", error))
        return None


def _rewritten(call: Call, received: Body, upstream: Upstream) -> bytes | None:
    try:
        call.stand_ins.swap(call.admission.place.session, received.json or {})
        changed, call.asked_for_usage = body.rewrite(
            received, call.route, call.admission.notes, want_usage=upstream.request_usage
        )
    except Refusal:
        raise
    except Exception as error:
        call.report(Faulted("changing a request", error))
        return None
    return changed
