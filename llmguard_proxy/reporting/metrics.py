"""Prometheus metrics. Labels are bounded. Counters start at 0, so `increase` misses nothing."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import TypeVar, get_args, get_type_hints

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from llmguard_proxy.domain import PICO, Provider, Reason, State, Usage, Verdict
from llmguard_proxy.events import (
    NOTICE_TYPES,
    CallEnded,
    Event,
    Faulted,
    Noticed,
    Reloaded,
    Retried,
    StoreFailed,
)
from llmguard_proxy.guards.loops import DETECTOR_NAMES
from llmguard_proxy.reporting.delivery import SINKS, Undelivered
from llmguard_proxy.reporting.text import plain

# The text format that every Prometheus reads; the library has a name for it only in new versions.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Calls are counted this many at a time, and before each scrape. One at a time costs five times as
# much, since the rest of a call has pushed the counters out of the processor's cache.
CALLS_AT_ONCE = 64

MAX_MODELS = 50
MAX_UPSTREAMS = 20
MAX_PATHS = 30
OTHER = "other"

UPSTREAMS = (*get_args(Provider), OTHER)
REASONS = get_args(Reason)
OUTCOMES = get_args(get_type_hints(CallEnded)["outcome"])
KINDS = Usage.__struct_fields__
STATUSES = ("429", "4xx", "5xx")
CAUSES = (*STATUSES, "connection", "timeout")

PROVIDER_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 900)
OWN_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)

# Gives a metric's series for some label values. Each is cached, since the library takes several
# times longer to find a series than to add to it.
Metric = TypeVar("Metric", Counter, Histogram)
Series = Callable[..., Metric]


class Metrics:
    def __init__(self, in_flight: Callable[[], int]) -> None:
        self._registry = CollectorRegistry()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._uncounted: deque[CallEnded] = deque()
        self._models: dict[str, str] = {}
        self._paths: set[str] = set()
        self._upstreams = {name: name for name in UPSTREAMS}
        self._declare_spend()
        self._declare_guards()
        self._declare_providers()
        self._declare_proxy(in_flight)

    def __call__(self, event: Event) -> None:
        match event:
            case CallEnded():
                self._uncounted.append(event)
                if len(self._uncounted) >= CALLS_AT_ONCE:
                    self._count_calls()
            case Retried():
                upstream = self._upstream_label(event.upstream)
                self._retries(upstream, _status_class(event.cause)).inc()
            case Noticed():
                self._notices(event.type).inc()
            case StoreFailed():
                self._store_errors.inc()
            case Faulted():
                self._faults.inc()
            case Reloaded():
                self._settings_refused.set(event.refused)
            case Undelivered():
                self._notice_failures(event.sink).inc()

    def render(self, sessions: Mapping[State, int] | None) -> tuple[bytes, str]:
        """Return the page and its content type. With `sessions` None, that gauge is left out."""
        self._count_calls()
        self._sessions.clear()
        if sessions is not None:
            for state in get_args(State):
                self._sessions.labels(state).set(sessions.get(state, 0))
        return generate_latest(self._registry), CONTENT_TYPE

    def _count_calls(self) -> None:
        while self._uncounted:
            self._count_call(self._uncounted.popleft())

    def _count_call(self, call: CallEnded) -> None:
        upstream = self._upstream_label(call.upstream)
        self._requests(upstream, call.outcome).inc()
        self._own_seconds.observe(call.own_seconds)
        if call.upstream_seconds is not None:
            self._upstream_seconds(upstream).observe(call.upstream_seconds)
        if call.first_byte_seconds is not None:
            self._first_byte_seconds(upstream).observe(call.first_byte_seconds)
        if call.outcome == "provider_error":
            self._provider_errors(upstream, _status_class(str(call.status))).inc()
        if call.usage:
            self._count_spend(call, call.usage)
        if call.unread:
            self._unread.inc()
        if call.unmetered:
            self._unmetered(self._path_label(call)).inc()
        if call.verdict:
            self._count_verdict(call, call.verdict)

    def _count_spend(self, call: CallEnded, usage: Usage) -> None:
        model = self._models.get(call.model) or self._admit_model(call)
        for kind in KINDS:
            if tokens := getattr(usage, kind):
                self._tokens(kind).inc(tokens)
        self._model_tokens(model).inc(usage.total)
        if call.estimated:
            self._estimated.inc()
        if call.cost is None:
            self._unpriced.inc()
        elif call.cost:
            self._cost.inc(call.cost / PICO)
            self._model_cost(model).inc(call.cost / PICO)

    def _count_verdict(self, call: CallEnded, verdict: Verdict) -> None:
        if call.guard in self._by_guard:
            self._by_guard[call.guard](verdict.reason).inc()
        if verdict.detector:
            self._loops(verdict.detector).inc()

    def _upstream_label(self, upstream: str) -> str:
        if upstream in self._upstreams:
            return self._upstreams[upstream]
        if not upstream or len(self._upstreams) >= MAX_UPSTREAMS:
            return OTHER
        label = self._upstreams[upstream] = plain(upstream)
        self._add_upstream(label)
        return label

    def _path_label(self, call: CallEnded) -> str:
        """Return an unmetered path's label. Only a path that was answered gets its own."""
        if call.outcome == "answered" and len(self._paths) < MAX_PATHS:
            self._paths.add(call.unmetered)
        return call.unmetered if call.unmetered in self._paths else OTHER

    def _admit_model(self, call: CallEnded) -> str:
        """Return a new model's label. Made-up names get none, since they are never answered."""
        if not call.model or call.outcome != "answered" or len(self._models) >= MAX_MODELS:
            return OTHER
        return self._models.setdefault(call.model, plain(call.model))

    def _declare_spend(self) -> None:
        # `increase` misses the first call of each model, so the totals have counters of their own.
        add = self._counters
        self._tokens = add("tokens", "Tokens used. Input includes both cache kinds.", kind=KINDS)
        self._cost = self._counter("cost_usd", "Dollars spent, on the calls that have a price.")
        self._model_tokens = add("model_tokens", "Input plus output tokens.", model=[OTHER])
        self._model_cost = add("model_cost_usd", "Dollars spent on each model.", model=[OTHER])
        self._estimated = self._counter(
            "estimated_calls", "Calls charged an estimate, for want of usage."
        )
        self._unpriced = self._counter("unpriced_calls", "Calls to a model with no known price.")
        self._unmetered = add(
            "unmetered_calls", "Calls that may be billed, but were not charged.", path=[OTHER]
        )

    def _declare_guards(self) -> None:
        add = self._counters
        self._by_guard = {
            "warned": add("warnings", "Calls that got a new note.", reason=REASONS),
            "stopped": add("stops", "Calls that a guard kept from the provider.", reason=REASONS),
            "over-limit": add(
                "over_limit", "Calls past a limit that observe or annotate let by.", reason=REASONS
            ),
        }
        self._loops = add("loops", "Calls on which a loop was seen.", detector=DETECTOR_NAMES)
        self._unread = self._counter(
            "unread_bodies", "Requests not understood, and so not guarded."
        )
        self._faults = self._counter("guard_faults", "Bugs in the proxy that a call outlived.")

    def _declare_providers(self) -> None:
        add = self._counters
        self._requests = add("requests", "Calls ended.", upstream=(), outcome=OUTCOMES)
        self._retries = add("retries", "Attempts made again.", upstream=(), cause=CAUSES)
        self._provider_errors = add(
            "provider_errors", "Errors passed to the client.", upstream=(), status=STATUSES
        )
        timers = self._provider_timers
        self._upstream_seconds = timers("upstream", "Time at the provider, retries included.")
        self._first_byte_seconds = timers("first_byte", "Time until the provider's first byte.")
        for upstream in UPSTREAMS:
            self._add_upstream(upstream)

    def _declare_proxy(self, in_flight: Callable[[], int]) -> None:
        add, registry = self._counters, self._registry
        self._store_errors = self._counter("store_errors", "Failures of the store.")
        self._notices = add("notices", "Notices raised, muted ones included.", type=NOTICE_TYPES)
        self._notice_failures = add("notice_failures", "Notices given up.", sink=SINKS)
        self._own_seconds = self._timer("own", "Time in the proxy.", OWN_BUCKETS)
        self._sessions = Gauge("llmguard_sessions", "Sessions kept.", ["state"], registry=registry)
        self._settings_refused = Gauge(
            "llmguard_settings_refused",
            "1 while the saved settings are refused.",
            registry=registry,
        )
        calls = Gauge("llmguard_requests_in_flight", "Calls not yet ended.", registry=registry)
        calls.set_function(in_flight)
        ProcessCollector(registry=registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"llmguard_{name}", meaning, labels, registry=self._registry)

    def _counters(self, name: str, meaning: str, /, **known: Sequence[str]) -> Series[Counter]:
        """Declare a counter, with a series at 0 for each combination of the known label values."""
        series = cache(self._counter(name, meaning, *known).labels)
        for values in product(*known.values()):
            series(*values)
        return series

    def _timer(self, name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
        name = f"llmguard_{name}_seconds"
        return Histogram(name, meaning, labels, buckets=buckets, registry=self._registry)

    def _provider_timers(self, name: str, meaning: str) -> Series[Histogram]:
        return cache(self._timer(name, meaning, PROVIDER_BUCKETS, "upstream").labels)

    def _add_upstream(self, upstream: str) -> None:
        for series, values in (
            (self._requests, OUTCOMES),
            (self._retries, CAUSES),
            (self._provider_errors, STATUSES),
        ):
            for value in values:
                series(upstream, value)
        self._upstream_seconds(upstream)
        self._first_byte_seconds(upstream)


def _status_class(cause: str) -> str:
    """Turn a status other than 429 into its class, such as 5xx. Leave other causes as they are."""
    return f"{cause[0]}xx" if cause.isdigit() and cause != "429" else cause
