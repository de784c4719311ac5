"""How well the guards did on runs that are labelled healthy or stuck."""

from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.replay.play import Played


class Scores(Struct):
    healthy: int
    false_stops: int
    healthy_noted: int
    stuck: int
    caught: int
    waste_avoided: float | None  # a share; None where nothing was wasted


def score(runs: Sequence[Played]) -> Scores | None:
    healthy = [run for run in runs if run.label == "healthy"]
    stuck = [run for run in runs if run.label == "stuck"]
    if not healthy and not stuck:
        return None
    waste = sum(_size_from(run, run.onset) for run in stuck)
    return Scores(
        healthy=len(healthy),
        false_stops=count_runs(healthy, stop=True),
        healthy_noted=count_runs(healthy, stop=False),
        stuck=len(stuck),
        caught=count_runs(stuck, stop=True),
        waste_avoided=sum(map(_avoided, stuck)) / waste if waste else None,
    )


def count_runs(runs: Sequence[Played], *, stop: bool) -> int:
    """Count the runs that were stopped, or with `stop` false those that got a note."""
    return sum(run.first(stop=stop) is not None for run in runs)


def _avoided(run: Played) -> int:
    stop = run.first(stop=True)
    return _size_from(run, max(stop.turn, run.onset)) if stop else 0


def _size_from(run: Played, turn: int) -> int:
    return sum(request.size for request in run.requests[turn:])
