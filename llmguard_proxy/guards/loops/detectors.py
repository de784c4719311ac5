"""Each detector counts one pattern in the evidence. `verdicts` says what follows from it."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.guards.loops.evidence import Evidence, Kind, Step, unpack

# A stop needs this many repeated steps in a row. Two may be only the way back to a list of items.
CYCLE_STEPS = 3
# "Not found" or "1 test failed" may be the true answer to many tries, so `stop_at` is multiplied.
NEGATIVE_PATIENCE = 2
# The share of `wait_stop_at` from which a wait gets notes.
WAIT_WARNING = 0.75


class Found(Struct):
    count: int
    stop: bool
    steps: Sequence[Step]  # those whose tools are named


def _reached(
    count: int, steps: Sequence[Step], warn_at: float | None, stop_at: float | None
) -> Found | None:
    stop = stop_at is not None and count >= stop_at
    warn = warn_at is not None and count >= warn_at
    return Found(count, stop, steps) if steps and (stop or warn) else None


def _window(evidence: Evidence, settings: Loops) -> list[Step]:
    steps = evidence.steps[-settings.window :]
    return [s for s in steps if s.kind is not Kind.REREAD or not settings.allow_progress]


def _stalled(evidence: Evidence) -> list[Step]:
    """Return the steps of the stall, and the step that led into it."""
    return evidence.steps[-evidence.stall.steps - 1 :]


def _most_often(hashes: Sequence[str], last: str) -> int:
    """Count the steps that hold each of the last step's hashes, and return the highest count."""
    return max(sum(one in held for held in hashes) for one in unpack(last))


def _repeats(evidence: Evidence, settings: Loops) -> Found | None:
    """Count repeats of the last step. A text reply repeats only if its response does too."""
    steps, last = _window(evidence, settings), evidence.steps[-1]
    if settings.allow_progress or evidence.text_only:
        count = len(list(takewhile(lambda step: step.pairs == last.pairs, reversed(steps))))
    else:
        count = _most_often([step.calls for step in steps], last.calls)
    return _reached(count, [last], settings.warn_at, settings.stop_at)


def generic_repeat(evidence: Evidence, settings: Loops) -> Found | None:
    return None if evidence.text_only else _repeats(evidence, settings)


def repeated_reply(evidence: Evidence, settings: Loops) -> Found | None:
    return _repeats(evidence, settings) if evidence.text_only else None


def ping_pong(evidence: Evidence, settings: Loops) -> Found | None:
    steps = _window(evidence, settings)[::-1]
    by_result = settings.allow_progress or evidence.text_only
    keys = [step.pairs if by_result else step.calls for step in steps]
    if len(keys) < 3 or keys[0] == keys[1] or keys[0] != keys[2]:
        return None
    count = next((at for at, key in enumerate(keys) if key != keys[at % 2]), len(keys))
    return _reached(count, steps[1::-1], settings.warn_at, settings.stop_at)


def breaker(evidence: Evidence, settings: Loops) -> Found | None:
    steps, last = _window(evidence, settings), evidence.steps[-1]
    if settings.allow_progress:
        if last.kind is not Kind.STALE or _is_second_pass(evidence):
            return None
        start = len(steps) - evidence.stall.steps
        steps = [step for at, step in enumerate(steps) if at >= start or step.kind is Kind.NEW]
    count = _most_often([step.pairs for step in steps], last.pairs)
    return _reached(count, [last], None, settings.breaker_at)


def _is_second_pass(evidence: Evidence) -> bool:
    """Tell whether the last step is the way back to an old list, whose items are each seen again.

    If the items come round once more, `cycle` finds that.
    """
    last, stall = evidence.steps[-1], evidence.stall
    if last.negative or any(s.kind is Kind.NEW and s.pairs == last.pairs for s in evidence.steps):
        return False
    returns = sum(step.pairs == last.pairs for step in evidence.steps[-stall.steps :])
    return stall.repeats_in_row < CYCLE_STEPS and len(unpack(stall.pairs)) >= returns


def cycle(evidence: Evidence, settings: Loops) -> Found | None:
    stall = evidence.stall
    if not stall.repeats or evidence.steps[-1].kind is not Kind.STALE:
        return None
    stop_at = settings.stop_at if stall.repeats_in_row >= CYCLE_STEPS else None
    return _reached(stall.stale, evidence.steps[-stall.steps :], settings.warn_at, stop_at)


def unknown_tool(evidence: Evidence, settings: Loops) -> Found | None:
    last = evidence.steps[-1]
    if not last.unknown or last.kind is Kind.NEW:
        return None
    steps = [step for step in _stalled(evidence) if step.unknown]
    return _reached(len(steps), steps, settings.warn_at, settings.stop_at)


def same_error(evidence: Evidence, settings: Loops) -> Found | None:
    last = evidence.steps[-1]
    steps = [step for step in _stalled(evidence) if step.answers == last.answers]
    if not any(step.kind is Kind.FAILED for step in steps):
        return None
    stop_at = settings.stop_at and settings.stop_at * (NEGATIVE_PATIENCE if last.negative else 1)
    return _reached(len(steps), steps, settings.warn_at, stop_at)


def reworded_repeat(evidence: Evidence, settings: Loops) -> Found | None:
    """Find reworded calls with one answer. Stop only once the wordings repeat as well."""
    stop_at = settings.stop_at if evidence.same_opening.stale >= CYCLE_STEPS else None
    return _reached(evidence.same_opening.unhelpful, _stalled(evidence), settings.warn_at, stop_at)


def replayed_edits(evidence: Evidence, settings: Loops) -> Found | None:
    """Find two or more old edits sent again. One script that is sent again may be polling."""
    resent = evidence.resent
    if resent is None or not resent.failing or len(unpack(resent.edits)) < 2:
        return None
    return _reached(resent.count, evidence.steps[-2:], settings.warn_at, settings.stop_at)


def endless_wait(evidence: Evidence, settings: Loops) -> Found | None:
    wait, stop_at = evidence.wait, settings.wait_stop_at
    if wait is None or stop_at is None or evidence.steps[-1].kind is Kind.NEW:
        return None
    warn_at = stop_at * WAIT_WARNING if wait.ticked and settings.warn_at else None
    return _reached(int(wait.count), _stalled(evidence), warn_at, stop_at)


def stopped_subagent(evidence: Evidence, settings: Loops) -> Found | None:
    if evidence.subagents is None or evidence.subagents.age:
        return None
    return _reached(
        evidence.subagents.count, evidence.steps[-1:], settings.warn_at, settings.stop_at
    )


def _note_only(count: int, evidence: Evidence, settings: Loops) -> Found | None:
    """Give notes from `stop_at` steps until `window` steps, and never a stop."""
    if settings.warn_at is None or count > settings.window:
        return None
    return _reached(count, evidence.steps[-1:], settings.stop_at or settings.warn_at, None)


def same_answer(evidence: Evidence, settings: Loops) -> Found | None:
    return _note_only(evidence.same_answer.count, evidence, settings)


def recurring_error(evidence: Evidence, settings: Loops) -> Found | None:
    count = max((error.count for error in evidence.errors if not error.age), default=0)
    return _note_only(count, evidence, settings)


def undone_edits(evidence: Evidence, settings: Loops) -> Found | None:
    undone = evidence.undone
    if undone is None or not undone.failing or len(unpack(undone.edits)) < 2:
        return None
    return _note_only(undone.count, evidence, settings)


def same_view(evidence: Evidence, settings: Loops) -> Found | None:
    return _note_only(evidence.same_view.count, evidence, settings) if evidence.same_view else None
