"""Prometheus metrics. Labels are bounded, and counters start at zero, for `increase` to see."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import get_args, get_type_hints

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    ProcessCollector,
    generate_latest,
)

from llmguard_proxy.domain import PICO, Provider, Reason, State, Usage, Verdict
from llmguard_proxy.events import CallEnded, Event, Faulted, Retried, StoreFailed
from llmguard_proxy.guards.loops import DETECTORS
from llmguard_proxy.reporting.delivery import SINKS, Undelivered
from llmguard_proxy.reporting.series import Counts, Labels, Timings
from llmguard_proxy.reporting.text import plain

# The text format that every Prometheus reads; the library has a name for it only in new versions.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Calls are summed up this many at a time, and before each scrape.
CALLS_AT_ONCE = 64
LABELS = attrgetter("upstream", "model", "outcome")

MAX_MODELS = 50
MAX_UPSTREAMS = 20
OTHER = "other"

UPSTREAMS = (*get_args(Provider), OTHER)
REASONS = get_args(Reason)
OUTCOMES = get_args(get_type_hints(CallEnded)["outcome"])
KINDS = Usage.__struct_fields__
STATUSES = ("429", "4xx", "5xx")
CAUSES = (*STATUSES, "connection", "timeout")

PROVIDER_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 900)
OWN_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self, in_flight: Callable[[], int]) -> None:
        self._registry = CollectorRegistry()
        self._ended: list[CallEnded] = []  # and not yet counted
        self._models: dict[str, str] = {}
        self._upstreams = {name: name for name in UPSTREAMS}
        self._declare_spend()
        self._declare_guards()
        self._declare_providers()
        self._declare_proxy(in_flight)

    def __call__(self, event: Event) -> None:
        match event:
            case CallEnded():
                self._ended.append(event)
                if len(self._ended) >= CALLS_AT_ONCE:
                    self._count_ended()
            case Retried():
                self._count_retry(event)
            case StoreFailed():
                self._store_errors[()] += 1
            case Faulted():
                self._faults[()] += 1
            case Undelivered():
                self._notice_failures[event.sink,] += 1

    def render(self, sessions: Mapping[State, int] | None) -> tuple[bytes, str]:
        """The page and its content type. Sessions that could not be counted are absent, not 0."""
        self._count_ended()
        self._sessions.clear()
        if sessions is not None:
            for state in get_args(State):
                self._sessions.labels(state).set(sessions.get(state, 0))
        return generate_latest(self._registry), CONTENT_TYPE

    def _count_ended(self) -> None:
        ended, self._ended = self._ended, []
        for _, alike in groupby(sorted(ended, key=LABELS), LABELS):
            self._count_calls(list(alike))

    def _count_calls(self, calls: list[CallEnded]) -> None:
        """They have the same LABELS."""
        upstream, outcome = self._upstream_label(calls[0].upstream), calls[0].outcome
        self._requests[upstream, outcome] += len(calls)
        self._own_seconds.observe((), [call.own_seconds for call in calls])
        self._upstream_seconds.observe((upstream,), [call.upstream_seconds for call in calls])
        self._first_byte_seconds.observe((upstream,), [call.first_byte_seconds for call in calls])
        self._unread[()] += sum(call.unread for call in calls)
        if charged := [call for call in calls if call.usage]:
            self._count_spend(charged)
        for call in calls:
            if outcome == "provider_error":
                self._provider_errors[upstream, _status_class(str(call.status))] += 1
            if call.verdict:
                self._count_verdict(call, call.verdict)

    def _count_retry(self, retry: Retried) -> None:
        upstream = self._upstream_label(retry.upstream)
        self._retries[upstream, _status_class(retry.cause)] += 1

    def _count_spend(self, calls: list[CallEnded]) -> None:
        model = self._models.get(calls[0].model) or self._admit_model(calls[0])
        tokens = {kind: sum(map(attrgetter(f"usage.{kind}"), calls)) for kind in KINDS}
        for kind, count in tokens.items():
            self._tokens[kind,] += count
        self._model_tokens[model,] += tokens["input"] + tokens["output"]
        costs = [call.cost for call in calls if call.cost is not None]
        self._unpriced[()] += len(calls) - len(costs)
        if dollars := sum(costs) / PICO:
            self._cost[()] += dollars
            self._model_cost[model,] += dollars
        self._estimated[()] += sum(call.estimated for call in calls)

    def _count_verdict(self, call: CallEnded, verdict: Verdict) -> None:
        if (counter := self._by_guard.get(call.guard)) is not None:
            counter[verdict.reason,] += 1
        if verdict.detector:
            self._loops[verdict.detector,] += 1

    def _upstream_label(self, upstream: str) -> str:
        if upstream in self._upstreams:
            return self._upstreams[upstream]
        if not upstream or len(self._upstreams) >= MAX_UPSTREAMS:
            return OTHER
        label = self._upstreams[upstream] = plain(upstream)
        self._add_upstream(label)
        return label

    def _admit_model(self, call: CallEnded) -> str:
        """Only a model that answers earns a label, so made-up names cannot use up the cap."""
        if not call.model or call.outcome != "answered" or len(self._models) >= MAX_MODELS:
            return OTHER
        return self._models.setdefault(call.model, plain(call.model))

    def _declare_spend(self) -> None:
        # A model's series begins with its first call, which `increase` misses; totals never do.
        add = self._counter
        self._tokens = add("tokens", "Tokens used. Input includes both cache kinds.", kind=KINDS)
        self._cost = add("cost_usd", "Dollars spent, on the calls that have a price.")
        self._model_tokens = add("model_tokens", "Input plus output tokens.", model=[OTHER])
        self._model_cost = add("model_cost_usd", "Dollars spent on each model.", model=[OTHER])
        self._estimated = add("estimated_calls", "Calls charged an estimate, for want of usage.")
        self._unpriced = add("unpriced_calls", "Calls to a model with no known price.")

    def _declare_guards(self) -> None:
        add = self._counter
        self._by_guard = {
            "warned": add("warnings", "Calls that got a new note.", reason=REASONS),
            "stopped": add("stops", "Calls that a guard kept from the provider.", reason=REASONS),
            "over-limit": add(
                "over_limit", "Calls past a limit that observe or annotate let by.", reason=REASONS
            ),
        }
        self._loops = add("loops", "Calls on which a loop was seen.", detector=list(DETECTORS))
        self._unread = add("unread_bodies", "Requests not understood, and so not guarded.")
        self._faults = add("guard_faults", "Bugs in the proxy that a call outlived.")

    def _declare_providers(self) -> None:
        add = self._counter
        self._requests = add("requests", "Calls ended.", upstream=(), outcome=OUTCOMES)
        self._retries = add("retries", "Attempts made again.", upstream=(), cause=CAUSES)
        self._provider_errors = add(
            "provider_errors", "Errors passed to the client.", upstream=(), status=STATUSES
        )
        self._upstream_seconds = self._timer(
            "upstream", "Time at the provider, retries included.", PROVIDER_BUCKETS, "upstream"
        )
        self._first_byte_seconds = self._timer(
            "first_byte", "Time until the provider's first byte.", PROVIDER_BUCKETS, "upstream"
        )
        for upstream in UPSTREAMS:
            self._add_upstream(upstream)

    def _declare_proxy(self, in_flight: Callable[[], int]) -> None:
        add, registry = self._counter, self._registry
        self._store_errors = add("store_errors", "Failures of the store.")
        self._notice_failures = add("notice_failures", "Notices given up.", sink=SINKS)
        self._own_seconds = self._timer("own", "Time in the proxy.", OWN_BUCKETS)
        self._own_seconds.begin(())
        self._sessions = Gauge("llmguard_sessions", "Sessions kept.", ["state"], registry=registry)
        calls = Gauge("llmguard_requests_in_flight", "Calls not yet ended.", registry=registry)
        calls.set_function(in_flight)
        ProcessCollector(registry=registry)

    def _counter(self, name: str, meaning: str, /, **known: Sequence[str]) -> dict[Labels, float]:
        self._registry.register(counts := Counts(f"llmguard_{name}", meaning, known))
        return counts.of

    def _timer(self, name: str, meaning: str, bounds: Sequence[float], *labels: str) -> Timings:
        timings = Timings(f"llmguard_{name}_seconds", meaning, bounds, labels)
        self._registry.register(timings)
        return timings

    def _add_upstream(self, upstream: str) -> None:
        for series, values in (
            (self._requests, OUTCOMES),
            (self._retries, CAUSES),
            (self._provider_errors, STATUSES),
        ):
            for value in values:
                series[upstream, value] += 0
        self._upstream_seconds.begin((upstream,))
        self._first_byte_seconds.begin((upstream,))


def _status_class(cause: str) -> str:
    """Rate limits stand apart; other statuses share their class. Other causes stay as they are."""
    return f"{cause[0]}xx" if cause.isdigit() and cause != "429" else cause
