import re
from typing import get_args

from llmguard_proxy.domain import Reason, Usage, Verdict, picodollars
from llmguard_proxy.events import CallEnded, Faulted, Retried, StoreFailed
from llmguard_proxy.guards.loops import DETECTORS
from llmguard_proxy.reporting.delivery import Undelivered
from llmguard_proxy.reporting.metrics import CALLS_AT_ONCE, MAX_MODELS, MAX_UPSTREAMS, Metrics
from tests.support import ROOT
from tests.support.metrics import samples, total


def page_after(*events, sessions=None):
    metrics = Metrics(in_flight=lambda: 3)
    for event in events:
        metrics(event)
    return metrics.render(sessions)[0].decode()


def call(**changes):
    fields = {"dialect": "chat", "upstream": "openai", "model": "gpt-4o", "outcome": "answered"}
    return CallEnded(**fields | changes)


def label_values(page, label):
    return {sample.labels[label] for sample in samples(page) if label in sample.labels}


def test_known_labels_start_at_zero():
    page = page_after()
    for name in ("stops_total", "warnings_total", "over_limit_total"):
        assert {total(page, name, reason=reason) for reason in get_args(Reason)} == {0}
    assert {total(page, "loops_total", detector=detector) for detector in DETECTORS} == {0}
    for name in ("requests", "tokens", "cost_usd", "retries", "store_errors", "notice_failures"):
        assert total(page, f"{name}_total") == 0


def test_spend_and_time_are_counted():
    priced = call(usage=Usage(100, 60, 10, 7), cost=picodollars(0.25), upstream_seconds=2)
    guessed = call(usage=Usage(5), estimated=True, outcome="hung_up", first_byte_seconds=0.5)
    page = page_after(priced, priced, guessed)
    kinds = {kind: total(page, "tokens_total", kind=kind) for kind in label_values(page, "kind")}
    assert kinds == {"input": 205, "cached_input": 120, "cache_write": 20, "output": 14}
    assert total(page, "cost_usd_total") == total(page, "model_cost_usd_total") == 0.5
    assert total(page, "model_tokens_total", model="gpt-4o") == 219
    assert total(page, "estimated_calls_total") == total(page, "unpriced_calls_total") == 1
    assert total(page, "requests_total", upstream="openai", outcome="answered") == 2
    assert total(page, "upstream_seconds_sum", upstream="openai") == 4
    assert total(page, "first_byte_seconds_sum") == 0.5
    assert total(page, "own_seconds_count") == 3


def test_what_observe_let_through_is_not_a_stop():
    loop = Verdict("loop", True, "", detector="ping_pong")
    guards = ["stopped", *["over-limit"] * 2, *["warned"] * 3]
    page = page_after(*(call(guard=guard, verdict=loop) for guard in guards))
    names = ["stops_total", "over_limit_total", "warnings_total"]
    assert [total(page, name, reason="loop") for name in names] == [1, 2, 3]
    assert total(page, "loops_total", detector="ping_pong") == 6


def test_troubles_are_counted():
    page = page_after(
        Retried(session="s", upstream="gemini", attempt=1, of=3, cause="529", delay=1),
        call(outcome="provider_error", status=429, unread=True),
        StoreFailed("down"),
        Faulted("a guard", KeyError()),
        Undelivered("lost", sink="slack"),
    )
    assert total(page, "retries_total", upstream="gemini", cause="5xx") == 1
    assert total(page, "provider_errors_total", upstream="openai", status="429") == 1
    assert total(page, "notice_failures_total", sink="slack") == 1
    for name in ("unread_bodies", "store_errors", "guard_faults"):
        assert total(page, f"{name}_total") == 1


def test_labels_are_bounded_and_nothing_is_lost():
    names = [f'made-up-{number}"\n\udcff' for number in range(300)]
    page = page_after(*(call(model=n, upstream=n, session=n, usage=Usage(1)) for n in names))
    assert len(label_values(page, "model")) == MAX_MODELS + 1
    assert len(label_values(page, "upstream")) == MAX_UPSTREAMS
    assert total(page, "model_tokens_total", model="other") == 300 - MAX_MODELS
    assert total(page, "requests_total") == 300


def test_a_model_that_never_answered_takes_no_label():
    assert "made-up" not in page_after(call(model="made-up", outcome="hung_up", usage=Usage(1)))


def test_a_named_upstream_gets_all_its_zeros_with_its_first_call():
    page = page_after(call(upstream="azure"))
    for name in ("retries_total", "provider_errors_total"):
        assert total(page, name, upstream="azure") == 0
    assert total(page, "requests_total", upstream="azure", outcome="unreachable") == 0


def test_gauges_show_the_present_and_an_unknown_count_is_absent():
    page = page_after(sessions={"active": 2})
    assert [total(page, "sessions", state=state) for state in ("active", "stopped")] == [2, 0]
    assert total(page, "requests_in_flight") == 3
    metrics = Metrics(int)
    metrics.render({"active": 2})
    assert total(metrics.render(None)[0].decode(), "sessions") is None


def test_the_manual_lists_every_metric_and_the_dashboard_and_alerts_use_no_other():
    def named(text):
        return {name.removesuffix("_bucket") for name in re.findall(r"llmguard_(?!proxy)\w+", text)}

    real = set(re.findall(r"# TYPE (llmguard_\w+)", page_after()))
    assert named((ROOT / "docs/operations.md").read_text(encoding="utf-8")) == real
    for path in ("dashboards/llmguard.json", "prometheus/alerts.yaml"):
        assert named((ROOT / "grafana" / path).read_text()) <= real


def test_each_scrape_has_every_call_so_far_once():
    metrics, seen = Metrics(int), []
    for count in 1, 0, 2 * CALLS_AT_ONCE + 1:
        for _ in range(count):
            metrics(call())
        seen.append(total(metrics.render(None)[0].decode(), "requests_total"))
    assert seen == [1, 1, 2 * CALLS_AT_ONCE + 2]
