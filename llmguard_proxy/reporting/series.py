"""Counters and histograms as plain numbers, which prometheus-client collects when it is scraped.

Its own classes take a lock and make several calls for each change.
One event loop needs no lock.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, product

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]


class Counts:
    def __init__(self, name: str, meaning: str, known: dict[str, Sequence[str]]) -> None:
        """`known` gives each label's values that start at zero."""
        self._name, self._meaning, self._labels = name, meaning, list(known)
        self.of: dict[Labels, float] = defaultdict(int, dict.fromkeys(product(*known.values()), 0))

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, value in self.of.items():
            family.add_metric(labels, value)
        yield family


class Timings:
    def __init__(self, name: str, meaning: str, bounds: Sequence[float], labels: Labels) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self._bounds = [*bounds, float("inf")]
        self._buckets: dict[Labels, list[int]] = {}
        self._sums: dict[Labels, float] = {}

    def begin(self, labels: Labels) -> None:
        self._buckets.setdefault(labels, [0] * len(self._bounds))
        self._sums.setdefault(labels, 0)

    def observe(self, labels: Labels, timings: Iterable[float | None]) -> None:
        buckets, known = self._buckets[labels], [each for each in timings if each is not None]
        for seconds in known:
            buckets[bisect_left(self._bounds, seconds)] += 1
        self._sums[labels] += sum(known)

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        bounds = list(map(floatToGoString, self._bounds))
        for labels, counts in self._buckets.items():
            buckets = list(zip(bounds, accumulate(counts), strict=True))
            family.add_metric(labels, buckets, self._sums[labels])
        yield family
