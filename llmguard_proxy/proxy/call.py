"""What the parts of the request's path know of one call."""

import asyncio
import time
from urllib.parse import urlsplit

from aiohttp import web
from msgspec import Struct, field

from llmguard_proxy.config.models import Settings
from llmguard_proxy.dialects.own_ids import StandIns
from llmguard_proxy.domain import Answer, Json, storable
from llmguard_proxy.events import CallEnded, Ending, Report, SpanDetails
from llmguard_proxy.proxy.intake import Allowance
from llmguard_proxy.proxy.keys import client_of
from llmguard_proxy.proxy.routes import Route
from llmguard_proxy.proxy.trace_context import callers_trace, new_trace
from llmguard_proxy.proxy.unmetered import MAX_CHARS, billable_name, without_ids
from llmguard_proxy.proxy.upstream import Exchange
from llmguard_proxy.proxy.waits import Waits
from llmguard_proxy.proxy.watch import Watch
from llmguard_proxy.sessions import Admission, Charge, Outcome
from llmguard_proxy.sessions.gate import GatedCall

# Where OpenAI and most others, Anthropic, and Bedrock give their id for a request.
REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid")


class Call(Struct):
    request: web.BaseRequest
    route: Route
    settings: Settings
    allowance: Allowance
    report: Report
    stand_ins: StandIns  # shared by all calls
    waits: Waits  # shared by all calls
    outcome: Outcome = field(default_factory=Outcome)
    gated: GatedCall | None = None  # once the request has been read
    unread: bool = False  # the body is not a request of its dialect
    streamed: bool = False  # whether the request asks for a stream
    decoded: bytes = b""  # a compressed body's text, kept while it may be retried
    asked_for_usage: bool = False  # whether we asked for usage that the client did not ask for
    watch: Watch | None = None  # of a streamed reply, for as long as it might run away
    exchange: Exchange | None = None  # the latest attempt at the provider
    response: web.StreamResponse | None = None  # once its headers have gone to the client
    opened_early: bool = False  # `response` is a stream in which the answer has yet to begin
    keeper: asyncio.Task[None] | None = None  # sends keep-alives

    status: int = 499  # as sent to the client
    ending: Ending = "hung_up"
    error: str = ""  # the code of the proxy's own refusal
    refused_model: str = ""  # one that the client may not call

    # When each phase was reached, by `time.perf_counter`; 0 if it was not.
    began: float = field(default_factory=time.perf_counter)
    forwarded_at: float = 0.0
    first_byte_at: float = 0.0
    last_byte_at: float = 0.0
    ready_at: float = 0.0  # an unstreamed answer began to go to the client

    @property
    def admission(self) -> Admission:
        assert self.gated
        return self.gated.admission

    def hang_up_on_provider(self) -> None:
        if self.exchange:
            self.exchange.close()

    def stop_keep_alives(self) -> None:
        if self.keeper:
            self.keeper.cancel()

    def mark_cut(self) -> None:
        """Record that the proxy is ending this call. Otherwise it would count as a hang-up."""
        if self.ending == "hung_up":
            self.ending, self.outcome.ending = "broken", "cut"
            self.status = 503 if self.response is None else self.status
            self.outcome.status = self.outcome.status or 503

    def _unmetered_path(self) -> str:
        """Name the path if the provider may bill the call, and nothing was charged for it."""
        charged = self.gated and self.gated.charge.usage
        may_be_billed = self.route.kind == "other" and self.outcome.billable
        return billable_name(self.route.path) if may_be_billed and not charged else ""

    def _refused_path(self) -> str:
        is_refused = self.error or self.status == 402
        return without_ids(self.route.path)[:MAX_CHARS] if is_refused else ""

    def _fields_before_the_gate(self) -> Json:
        client = client_of(self.request.headers, self.route, self.settings)
        return {"client": client or "", "model": storable(self.refused_model)}

    def _request_id(self) -> str:
        for name in REQUEST_ID_HEADERS:
            if self.exchange and (found := self.exchange.headers.get(name)):
                return storable(found)
        return ""

    def _span_details(self) -> SpanDetails:
        upstream = self.settings.upstreams.get(self.route.upstream)
        url = urlsplit(upstream.base_url if upstream else "")
        answer = self.outcome.answer or Answer()
        return SpanDetails(
            seconds=time.perf_counter() - self.began,
            provider=self.route.provider,
            streamed=self.streamed,
            host=url.hostname or "",
            port=url.port or {"http": 80, "https": 443}.get(url.scheme),
            user=self.gated.call.caller.user if self.gated else "",
            project=self.gated.call.caller.project if self.gated else "",
            response_id=answer.id,
            response_model=answer.model,
            failed=answer.failed,
        )

    def end(self) -> None:
        """Free the call's connection and memory, and report it."""
        self.hang_up_on_provider()
        self.stop_keep_alives()
        self.allowance.give_back()
        route, now, sent = self.route, self.ready_at or time.perf_counter(), self.forwarded_at
        upstream_seconds = (self.last_byte_at or now) - sent if sent else None
        elsewhere = (upstream_seconds or 0.0) + (self.gated.waited if self.gated else 0.0)
        has_span = self.settings.traces.endpoint and route.kind == "step"
        self.report(
            CallEnded(
                dialect=route.dialect.NAME if route.kind == "step" else "other",
                upstream=route.upstream if route.upstream in self.settings.upstreams else "",
                status=self.status,
                outcome=self.ending,
                error=self.error,
                path=self._refused_path(),
                unread=self.unread and route.kind == "step",
                unmetered=self._unmetered_path(),
                retries=self.outcome.retries,
                upstream_seconds=upstream_seconds,
                first_byte_seconds=self.first_byte_at - sent if self.first_byte_at else None,
                own_seconds=max(0.0, now - self.began - elsewhere),
                request_id=self._request_id(),
                trace=callers_trace(self.request.headers) or (new_trace() if has_span else None),
                span=self._span_details() if has_span else None,
                **(_session_fields(self.gated) if self.gated else self._fields_before_the_gate()),
            )
        )


def _session_fields(gated: GatedCall) -> Json:
    call, admission, answer = gated.call, gated.admission, gated.outcome.answer
    position = admission.position
    # A background job's usage is reported by the poll that brings it.
    charge = Charge() if answer and answer.pending else gated.charge
    return {
        "session": admission.place.session if gated.has_session else "",
        "thread": position.label if position else "",
        "step": position.step if position else 0,
        "client": call.caller.client,
        "model": call.model or (answer.model if answer else ""),
        "guard": admission.decision.guard,
        "verdict": admission.decision.verdict,
        "usage": charge.usage,
        "estimated": charge.estimated,
        "cost": charge.cost,
        "cost_estimated": charge.cost_estimated,
    }
