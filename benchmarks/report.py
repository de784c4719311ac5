"""Rounds as Markdown tables, and the targets that they meet or miss."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from msgspec import Struct

from benchmarks.rounds import Round
from benchmarks.subjects import ON_REDIS

# By workload, then by subject.
Results = dict[str, dict[str, list[Round]]]

DIRECT = "direct"
TITLES = {
    "redis": "One replica",
    "redis-caps": "One replica, with caps",
    "replicas": "Two replicas",
    "litellm": "LiteLLM",
}
# The proxy's CPU time over the floor's: what it must reach, and the goal.
OVER_THE_FLOOR = {
    "short": (3.3, 2),
    "long": (2, 1.2),
    "long-note": (2, 1.2),
    "very-long": (1.2, 0.8),
    "stream": (2.8, 1.5),
    "long-reply": (2.8, 1.5),
    "paced": (2.5, 1.5),
}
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
    return "\n".join(map(_line, lines))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def figure(value: float | None, unit: str = "") -> str:
    """To three digits."""
    if value is None:
        return ""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}") + unit


def targets_head() -> str:
    return table(["Target", "Measured", "Must reach", "Goal", ""], [])


def target_row(target: Target) -> str:
    figures = (figure(each, target.unit) for each in (target.value, target.must, target.goal))
    return _line([target.what, *figures, "met" if target.met else "**not met**"])


def cost_targets(results: Results, name: str) -> Iterator[Target]:
    """Give the targets that are known once this workload has been played."""
    rounds = results[name]
    if name in OVER_THE_FLOOR and (ratio := _ratio(rounds, "proxy", "floor")):
        yield Target(f"CPU over the floor's: `{name}`", ratio, "×", *OVER_THE_FLOOR[name])
    if name == "long" and (ratio := _ratio(rounds, "redis-caps", "redis")):
        yield Target("CPU on Redis with three caps, over none: `long`", ratio, "×", 1.5, 1.1)
    if name != "very-long" and (ratio := _ratio(rounds, "litellm", "proxy")):
        yield Target(f"LiteLLM's CPU over ours: `{name}`", ratio, "×", 10, 30, at_least=True)
    ours = {each: played["proxy"] for each, played in results.items() if "proxy" in played}
    if name == "very-long" and (ratio := _ratio(ours, "very-long", "long")):
        yield Target("A step in a history ten times as long", ratio, "×", must=10)


def _ratio(rounds: dict[str, list[Round]], over: str, under: str) -> float | None:
    """Take the ratio within each round, and give the median of those."""
    if over not in rounds or under not in rounds:
        return None
    return median(a.cpu / b.cpu for a, b in zip(rounds[over], rounds[under], strict=True))


def _cpu(rounds: list[Round]) -> float:
    return median(each.cpu for each in rounds)


def _store_cpu(rounds: list[Round]) -> float:
    return median(each.store_cpu for each in rounds)


def cpu_table(results: Results, subjects: Sequence[str]) -> str:
    def row(name: str, rounds: dict[str, list[Round]]) -> list[str]:
        costs = [figure(_cpu(rounds[each]) * 1000) if each in rounds else "" for each in subjects]
        return [f"`{name}`", *costs, _added_wait(rounds)]

    titles = (TITLES.get(subject, subject) for subject in subjects)
    head = ["CPU ms a call", *titles, "The proxy adds to the first byte, ms: median / p99"]
    return table(head, (row(*item) for item in results.items()))


def _added_wait(rounds: dict[str, list[Round]]) -> str:
    if "proxy" not in rounds or DIRECT not in rounds:
        return ""
    own, base = (_median_and_p99(rounds[each]) for each in ("proxy", DIRECT))
    return " / ".join(figure(round((a - b) * 1000, 1)) for a, b in zip(own, base, strict=True))


def _median_and_p99(rounds: list[Round]) -> tuple[float, float]:
    pooled = sorted(seconds for each in rounds for seconds in each.first_bytes)
    return median(pooled), pooled[len(pooled) * 99 // 100]


def redis_table(results: Results) -> str:
    def row(name: str, subject: str, rounds: list[Round]) -> list[str]:
        store, elapsed = _store_cpu(rounds), median(each.elapsed for each in rounds)
        figures = ((_cpu(rounds) - store) * 1000, store * 1000, 1 / elapsed)
        agents = float(f"{SECONDS_PER_STEP / store:.2g}")
        return [f"{TITLES[subject]}: `{name}`", *map(figure, (*figures, agents))]

    rows = [
        row(name, subject, rounds)
        for name, played in results.items()
        for subject, rounds in played.items()
        if subject in ON_REDIS
    ]
    head = ["On Redis", "The proxy's CPU ms a call", "Redis's", "Calls a second"]
    filled = f"Agents that fill one Redis, at a step every {SECONDS_PER_STEP} s"
    return table([*head, filled], rows) if rows else ""


def memory(results: Results, idle_mib: float | None) -> str:
    after = [each.memory_mib for rounds in results.values() for each in rounds.get("proxy", ())]
    if not after:
        return ""
    return f"The proxy began at {figure(idle_mib)} MiB resident, and reached {figure(max(after))}."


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


def details(results: Results, idle_mib: dict[str, float]) -> list[str]:
    """Give the paragraphs that follow the table of targets."""
    subjects = [subject for subject in idle_mib if subject not in ON_REDIS]
    cpu = cpu_table(results, subjects) if results and subjects else ""
    sentences = f"{memory(results, idle_mib.get('proxy'))} {capacity(results)}".strip()
    return list(filter(None, [cpu, redis_table(results), sentences]))
