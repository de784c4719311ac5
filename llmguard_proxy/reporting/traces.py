"""A span for each model call. The SDK's thread sends them in batches, so no call waits for it.

This module needs the `traces` extra, and is imported only where `traces.endpoint` is set.
"""

import asyncio
import logging
import threading
import time
from contextlib import suppress

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
    set_span_in_context,
)

from llmguard_proxy import __version__
from llmguard_proxy.config.models import Tracing
from llmguard_proxy.events import Announced, CallEnded, Event, Report, SpanDetails, Trace
from llmguard_proxy.reporting import spans
from llmguard_proxy.reporting.otlp import Exporter

# Spans past this many are lost. It is some seconds of the heaviest traffic.
MAX_WAITING = 4096
# A receiver that stays away gets one line in the log for each such time.
QUIET_SECONDS = 300
# Time for a distant receiver to take the last batch. One that hangs delays shutdown this long.
FLUSH_SECONDS = 2


class Traces:
    """The sink that makes spans. All of its state is written in the event loop."""

    def __init__(self, settings: Tracing, report: Report) -> None:
        assert settings.endpoint
        self._report, self._loop = report, asyncio.get_running_loop()
        self._waiting = 0  # spans that the SDK has, and has neither sent nor given up
        self._lost, self._cause = 0, ""  # since the last warning
        self._quiet_until = 0.0
        # The SDK logs each failed attempt, with the URL and any secret in it.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL + 1)
        headers = {name.lower(): each.get_secret_value() for name, each in settings.headers.items()}
        self._exporter = Exporter(settings.endpoint, headers, self._hand_to_loop)
        self._ids = _Ids()
        self._provider = TracerProvider(
            resource=_resource(), id_generator=self._ids, shutdown_on_exit=False
        )
        batches = BatchSpanProcessor(self._exporter, max_queue_size=MAX_WAITING)
        self._provider.add_span_processor(batches)
        self._tracer = self._provider.get_tracer("llmguard-proxy", __version__)

    def __call__(self, event: Event) -> None:
        if isinstance(event, CallEnded) and event.trace and event.span:
            if self._waiting < MAX_WAITING:
                self._record(event, event.trace, event.span)
            else:
                self._lose(1, "it is too far behind")

    async def close(self) -> None:
        """Send the spans that wait. Give up at the first failure, or after FLUSH_SECONDS."""
        # The SDK's shutdown takes no time limit, and a daemon thread can be left behind.
        threading.Thread(target=self._provider.shutdown, name="traces", daemon=True).start()
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                while self._waiting and not self._exporter.trouble:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        if self._waiting:
            self._lost += self._waiting
            self._cause = self._exporter.trouble or "it had not answered by shutdown"
        self._warn()

    def _record(self, call: CallEnded, trace: Trace, details: SpanDetails) -> None:
        self._ids.trace_id, ended = int(trace.id, 16), time.time_ns()
        span = self._tracer.start_span(
            spans.name(call),
            _context_of(trace),
            SpanKind.CLIENT,
            spans.attributes(call, details),
            start_time=ended - round(details.seconds * 1e9),
        )
        if spans.error_type(call, details):
            span.set_status(StatusCode.ERROR)
        self._waiting += span.is_recording()  # One that is not sampled is never sent.
        span.end(ended)

    def _hand_to_loop(self, count: int, cause: str) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._finish_batch, count, cause)

    def _finish_batch(self, count: int, cause: str) -> None:
        self._waiting -= count
        self._lose(count if cause else 0, cause or self._cause)

    def _lose(self, count: int, cause: str) -> None:
        self._lost, self._cause = self._lost + count, cause
        if time.monotonic() >= self._quiet_until:
            self._warn()

    def _warn(self) -> None:
        if self._lost:
            text = f"Spans did not reach traces.endpoint, because {self._cause}: {self._lost} lost."
            self._report(Announced(text, "warning"))
            self._lost, self._quiet_until = 0, time.monotonic() + QUIET_SECONDS


class _Ids(RandomIdGenerator):
    """Gives a span that has no parent the trace id that its call's log line has."""

    trace_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id


def _resource() -> Resource:
    """Describe the service. `create` lets our values beat the variables, so those go on top."""
    ours = Resource.create({"service.name": "llmguard-proxy", "service.version": __version__})
    return ours.merge(OTELResourceDetector().detect())


def _context_of(trace: Trace) -> Context:
    if not trace.parent:
        return Context()
    parent = SpanContext(
        int(trace.id, 16),
        int(trace.parent, 16),
        is_remote=True,
        trace_flags=TraceFlags(trace.flags),
        trace_state=TraceState.from_header([trace.state]),
    )
    return set_span_in_context(NonRecordingSpan(parent), Context())
