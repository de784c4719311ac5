"""Rounds as Markdown tables, and the targets that they meet or miss."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median

from msgspec import Struct

from benchmarks.rounds import Round
from benchmarks.workloads import MAIN

# By workload, then by subject.
Results = dict[str, dict[str, list[Round]]]

DIRECT = "direct"
TITLES = {"redis": "proxy + Redis", "litellm": "LiteLLM", DIRECT: "mock alone"}
JUDGED = ("short", "long", "stream", "paced")
SECONDS_PER_STEP = 10


class Target(Struct, frozen=True):
    what: str
    value: float
    unit: str
    must: float
    goal: float | None = None
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.must if self.at_least else self.value <= self.must


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure(value: float | None, unit: str = "") -> str:
    """To three digits."""
    if value is None:
        return ""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}") + unit


def targets_table(targets: Iterable[Target]) -> str:
    def row(target: Target) -> list[str]:
        figures = (figure(each, target.unit) for each in (target.value, target.must, target.goal))
        return [target.what, *figures, "met" if target.met else "**not met**"]

    return table(["Target", "Measured", "Must reach", "Goal", ""], map(row, targets))


def cost_targets(results: Results) -> Iterator[Target]:
    for name in JUDGED:
        if ratio := _ratio(results.get(name, {}), "proxy", "floor"):
            yield Target(f"CPU over the floor's: {name}", ratio, "×", must=2.5, goal=1.5)
    for name in JUDGED:
        if ratio := _ratio(results.get(name, {}), "litellm", "proxy"):
            yield Target(f"LiteLLM's CPU over ours: {name}", ratio, "×", 10, 30, at_least=True)
    ours = {name: rounds["proxy"] for name, rounds in results.items() if "proxy" in rounds}
    if ratio := _ratio(ours, "very-long", "long"):
        yield Target("A step in a history ten times as long", ratio, "×", must=10)


def _ratio(rounds: dict[str, list[Round]], over: str, under: str) -> float | None:
    """Taken within each round, whose two sides ran under the most alike conditions."""
    if over not in rounds or under not in rounds:
        return None
    return median(a.cpu / b.cpu for a, b in zip(rounds[over], rounds[under], strict=True))


def _cpu(rounds: list[Round]) -> float:
    return median(each.cpu for each in rounds)


def cpu_table(results: Results, subjects: Sequence[str]) -> str:
    pairs = [("proxy", "floor"), ("redis", "floor"), ("litellm", "proxy")]
    pairs = [pair for pair in pairs if set(pair) <= set(subjects)]

    def row(name: str, rounds: dict[str, list[Round]]) -> list[str]:
        costs = [figure(_cpu(rounds[each]) * 1000) if each in rounds else "" for each in subjects]
        return [name, *costs, *(figure(_ratio(rounds, *pair), "×") for pair in pairs)]

    ratios = [" ÷ ".join(_titles(pair)) for pair in pairs]
    head = ["CPU ms per request", *_titles(subjects), *ratios]
    return table(head, (row(*item) for item in results.items()))


def delay_table(
    what: str, times: Callable[[Round], list[float]], results: Results, subjects: Sequence[str]
) -> str:
    """The mock's own times, then what each subject adds to them."""

    def cell(rounds: dict[str, list[Round]], subject: str) -> str:
        if subject not in rounds:
            return ""
        own, base = (_median_and_p99(map(times, rounds[each])) for each in (subject, DIRECT))
        shown = own if subject == DIRECT else (own[0] - base[0], own[1] - base[1])
        return " / ".join(figure(round(seconds * 1000, 2)) for seconds in shown)

    columns = [DIRECT, *subjects]
    rows = ([name, *(cell(results[name], each) for each in columns)] for name in results)
    return table([f"{what}, ms: median / p99", *_titles(columns)], rows)


def _median_and_p99(rounds: Iterable[list[float]]) -> tuple[float, float]:
    pooled = sorted(seconds for times in rounds for seconds in times)
    return median(pooled), pooled[len(pooled) * 99 // 100]


def memory_table(results: Results, idle: dict[str, float]) -> str:
    def most(subject: str) -> str:
        rounds = (each for rounds in results.values() for each in rounds.get(subject, ()))
        return figure(max((each.memory_mib for each in rounds), default=None))

    rows = [["At the start", *map(figure, idle.values())], ["Most after a round", *map(most, idle)]]
    return table(["Resident MiB", *_titles(idle)], rows)


def capacity(results: Results) -> str:
    """Adding the two counts the fixed cost twice, which errs on the safe side."""
    costs = [results.get(name, {}).get("proxy") for name in ("long", "paced")]
    if not all(costs):
        return ""
    step = sum(_cpu(rounds) for rounds in costs if rounds)
    return (
        f"A step of a long session with a paced stream costs {figure(step * 1000)} ms. At one "
        f"step every {SECONDS_PER_STEP} s, {SECONDS_PER_STEP / step:,.0f} agents fill one core."
    )


def sections(results: Results, idle: dict[str, float]) -> list[str]:
    subjects, main = list(idle), {name: results[name] for name in results if name in MAIN}
    delays = [
        delay_table("Added latency", lambda each: each.latencies, main, subjects),
        delay_table("Added time to first byte", lambda each: each.first_bytes, main, subjects),
    ]
    cpu, memory = cpu_table(results, subjects), memory_table(results, idle)
    return [cpu, *(delays if main else []), memory, capacity(results)]


def _titles(subjects: Iterable[str]) -> list[str]:
    return [TITLES.get(subject, subject) for subject in subjects]
