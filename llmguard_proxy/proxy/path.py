"""A request's path: identify, read, judge and hold, forward, relay and meter, settle, report."""

import asyncio
import time
from collections.abc import Callable

import aiohttp
from aiohttp import web

from llmguard_proxy.config.models import Settings, Upstream
from llmguard_proxy.domain import Refusal
from llmguard_proxy.events import CallEnded, Faulted, Report
from llmguard_proxy.proxy import answers, body, headers, intake, keys
from llmguard_proxy.proxy.body import Body
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.forward import forward
from llmguard_proxy.proxy.relay import Broken, complete, relay
from llmguard_proxy.proxy.routes import find_route, provider_url, upstream_of
from llmguard_proxy.proxy.upstream import Outgoing
from llmguard_proxy.sessions.caller import Caller, identify
from llmguard_proxy.sessions.ledger import Ledger
from llmguard_proxy.sessions.ticket import Ask, Ticket


class Proxy:
    def __init__(
        self,
        ledger: Ledger,
        client: aiohttp.ClientSession,
        settings: Callable[[], Settings],
        report: Report,
    ) -> None:
        self._ledger, self._client, self._settings, self._report = ledger, client, settings, report
        self._memory = intake.Memory()
        self.calls: set[asyncio.Task[object] | None] = set()
        self.draining = False

    async def _serve(self, call: Call) -> web.StreamResponse:
        upstream = upstream_of(call.route, call.settings)
        caller = _identify(call)
        received = await _read(call)
        ticket = call.ticket = self._ledger.ticket(caller, _ask(call, received, upstream))
        async with self._ledger.admit(ticket):
            if ticket.decision.action != "forward":
                return answers.stop(call, ticket, received)
            outgoing = _prepare(call, ticket, received, upstream)
            del received  # neither it nor `outgoing` should stay in memory for a long stream
            try:
                incoming = await forward(call, ticket, self._client, outgoing)
                del outgoing
                last_bytes = await relay(call, ticket, incoming)
            except BaseException:
                call.hang_up_on_provider()  # before settling, which may have to wait
                raise
        response = await complete(call, ticket, incoming, last_bytes)
        call.event.status = response.status
        call.event.outcome = "answered" if response.status < 400 else "provider_error"
        return response

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Every way out of `_serve` ends in an answer or a broken connection, and in a report."""
        call, task = self._open(request), asyncio.current_task()
        self.calls.add(task)
        try:
            self._check_room(call)
            return await self._serve(call)
        except (Refusal, Broken, ConnectionError) as error:
            return _fail(call, error)
        except Exception as error:
            self._report(Faulted("relaying a call", error))
            return _fail(call, Refusal(500, "proxy_error", "The proxy failed; its log says where."))
        finally:
            self.calls.discard(task)
            call.ended()

    def _open(self, request: web.Request) -> Call:
        settings = self._settings()
        route = find_route(request.method, request.raw_path, request.headers)
        event = CallEnded(dialect=route.dialect.NAME if route.kind == "step" else "other")
        event.upstream = route.upstream if route.upstream in settings.upstreams else ""
        allowance = intake.Allowance(self._memory, settings.listen)
        return Call(request, route, settings, allowance, self._report, event)

    def _check_room(self, call: Call) -> None:
        limit = call.settings.listen.max_calls
        if self.draining:
            raise Refusal(503, "shutting_down", "The proxy is shutting down; try again.")
        if limit is not None and len(self.calls) > limit:
            raise Refusal(
                503, "overloaded", f"More than listen.max_calls ({limit:,}) are in flight."
            )
        if call.request.headers.get("Upgrade", "").lower() == "websocket":
            raise Refusal(426, "http_only", "WebSockets cannot be guarded; use HTTP.")


def _identify(call: Call) -> Caller:
    request, route, settings = call.request, call.route, call.settings
    client, scope = keys.authenticate(request.method, request.headers, route, settings)
    return identify(request.headers, route.session, client, scope, settings)


async def _read(call: Call) -> Body:
    request, route = call.request, call.route
    raw = await intake.receive(request, call.allowance, call.settings.listen.body_seconds)
    received = Body(raw, raw)
    if route.kind in ("free", "poll") or (
        route.kind == "other" and "json" not in request.content_type
    ):
        return received
    if encoding := request.headers.get("Content-Encoding"):
        received.plain = call.decoded = await intake.decode(raw, encoding, call.allowance) or b""
    try:
        await body.read(received, route, request.headers, call.allowance)
    except Refusal:
        raise
    except Exception as error:
        call.report(Faulted("reading a request", error))
    call.was_read = received.conversation is not None
    call.streamed = received.conversation is not None and received.conversation.streamed
    call.event.unread = route.kind == "step" and not call.was_read
    return received


def _ask(call: Call, received: Body, upstream: Upstream) -> Ask:
    return Ask(
        kind=call.route.kind,
        base_url=upstream.base_url,
        conversation=received.conversation,
        model=received.model,
        input_tokens=body.estimate_tokens(received.plain or received.raw),
        polled=call.route.polled,
    )


def _prepare(call: Call, ticket: Ticket, received: Body, upstream: Upstream) -> Outgoing:
    route, passing = call.route, headers.to_provider(call.request.headers)
    target = route.target
    if ticket.caller.client:
        target = keys.swap_keys(passing, route, upstream, call.settings)
    changed, asked = None, False
    try:
        changed, asked = body.rewrite(
            received, route, ticket.notes, want_usage=upstream.request_usage
        )
    except Refusal:
        raise
    except Exception as error:
        call.report(Faulted("changing a request", error))
    call.allowance.give_back(received.parsed_bytes)
    if changed is not None:
        passing.popall("Content-Encoding", None)
    if route.kind not in ("count", "free"):
        call.meter = route.dialect.meter(text_chars=ticket.text_wanted(), hide_usage=asked)
    url = provider_url(upstream.base_url, target, route.provider)
    call.forwarded_at = time.perf_counter()
    return Outgoing(call.request.method, url, passing, changed or received.raw, upstream.ca_file)


def _fail(call: Call, error: Exception) -> web.StreamResponse:
    if call.response is None:
        gone = Refusal(499, "hung_up", "The client left.")
        return answers.refuse(call, error if isinstance(error, Refusal) else gone)
    if not isinstance(error, ConnectionError):
        call.event.outcome = "stopped" if getattr(error, "status", 0) == 402 else "broken"
    return answers.break_off(call)
