"""The running counts that detectors read. Each function updates one of them for a new step."""

from itertools import takewhile

from llmguard_proxy.guards.loops import signs, waits
from llmguard_proxy.guards.loops.evidence import (
    REMEMBERED_CHARS,
    Evidence,
    Kind,
    RecurringError,
    ResentEdits,
    SameOpening,
    Stall,
    Step,
    StoppedSubagents,
    Streak,
    Wait,
    unpack,
)
from llmguard_proxy.guards.loops.fingerprints import HASH_CHARS
from llmguard_proxy.guards.loops.pairs import Pair

# A step really paused if the next request came this long after our answer.
PAUSE_SECONDS = 2
MINUTE = 60
# Equal answers are a healthy batch of jobs while fewer than one call in this many is a repeat.
REDONE_SHARE = 3
# An error is no longer recurring after this many steps without it.
ERROR_GAP = 6
ERRORS_KEPT = 3


def count_wait(evidence: Evidence, step: Step, pairs: list[Pair], seconds: float | None) -> None:
    """Count a step of a deliberate wait. Each pause in the wait restarts the stall."""
    pauses = any(map(waits.is_waiting, pairs))
    slow = seconds is not None and seconds >= PAUSE_SECONDS
    weight = min(1, seconds / MINUTE) if seconds and slow else 1
    if evidence.wait is None:
        if not pauses:
            return
        # Count the first poll too. It was news then, so it was not checked for "pending".
        looked_before = any(earlier.pairs == step.pairs for earlier in evidence.steps)
        evidence.wait = Wait(weight if looked_before else 0)
    wait, before = evidence.wait, int(evidence.wait.count)
    if slow:
        wait.count += weight
        wait.slept = wait.slept or pauses
    elif wait.slept and step.pairs not in evidence.stall.pairs:
        pauses = False  # A quick check after a real pause is part of that pause.
    else:
        wait.count += 1
        wait.slept = False
    wait.ticked = int(wait.count) > before
    if pauses:
        evidence.stall, evidence.steps = Stall(), []


def count_stall(stall: Stall, step: Step) -> None:
    stall.steps += 1
    fresh = [key for key in unpack(step.pairs) if key not in stall.pairs]
    stall.pairs = (stall.pairs + "".join(fresh))[-REMEMBERED_CHARS:]
    if step.kind is Kind.STALE:
        stall.stale += 1
        stall.repeats += not fresh
        stall.repeats_in_row = 0 if fresh else stall.repeats_in_row + 1


def count_same_answer(evidence: Evidence, pairs: list[Pair]) -> None:
    pair, streak = pairs[-1], evidence.same_answer
    if pair.answer != streak.key or len(pairs) > 1 or evidence.wait:
        evidence.same_answer = Streak(pair.answer, 1, pair.call.wording)
    elif pair.call.wording != streak.last and not _suits_many_jobs(pair.result.text):
        evidence.same_answer = Streak(pair.answer, streak.count + 1, pair.call.wording)


def count_same_view(evidence: Evidence, pairs: list[Pair]) -> None:
    pair, view = pairs[-1], evidence.same_view
    if pair.result.media and not evidence.wait:
        key = pair.call.call + pair.text
        evidence.same_view = Streak(key, view.count + 1 if view and view.key == key else 1)
    else:
        evidence.same_view = None


def count_same_opening(evidence: Evidence, pairs: list[Pair]) -> None:
    pair, streak = pairs[0], evidence.same_opening
    opening = pair.opening_hash
    if len(pairs) > 1 or evidence.wait or evidence.text_only or pair.kind is Kind.REREAD:
        evidence.same_opening = SameOpening()
    elif opening != streak.opening:
        evidence.same_opening = SameOpening(opening, 1)
    elif pair.kind is not Kind.STALE:
        evidence.same_opening = SameOpening(opening, streak.count + 1)
    else:
        unhelpful = _count_unhelpful(evidence.answers, pair, streak)
        evidence.same_opening = SameOpening(opening, streak.count + 1, streak.stale + 1, unhelpful)


def count_resent_edits(evidence: Evidence, pairs: list[Pair], window: int) -> None:
    """Count old edits sent again. Only calls are compared, as an edit's result may vary."""
    pair, resent = pairs[0], evidence.resent
    if len(pairs) > 1 or evidence.wait:
        evidence.resent = None
    elif pair.call.role != "edits":
        if resent:
            resent.failing = pair.failed
            resent.count += resent.failing and pair.kind is Kind.STALE
            evidence.resent = resent if resent.failing or pair.kind is Kind.STALE else None
    elif pair.call.call in evidence.edits:
        resent = resent or ResentEdits()
        edits = resent.edits if pair.call.call in resent.edits else resent.edits + pair.call.call
        evidence.resent = ResentEdits(resent.count + 1, edits[: 2 * HASH_CHARS])
    else:
        evidence.edits = (evidence.edits + pair.call.call)[-window * HASH_CHARS :]
        evidence.resent = None


def count_undone_edits(evidence: Evidence, pairs: list[Pair]) -> None:
    """Count old edits sent again since the last new one. Call it before they are remembered."""
    for pair in pairs:
        undone, call = evidence.undone or ResentEdits(), pair.call.call
        if pair.call.edit_lines and call in evidence.edits:
            edits = undone.edits if call in undone.edits else undone.edits + call
            evidence.undone = ResentEdits(undone.count + 1, edits[: 2 * HASH_CHARS])
        elif pair.call.role == "edits" and pair.kind is Kind.NEW:
            evidence.undone = None
        else:
            undone.failing = pair.kind is Kind.STALE and pair.failed


def count_recurring_errors(evidence: Evidence, pairs: list[Pair]) -> None:
    """Count each error's returns, but not a check rerun after an edit, nor numbered jobs."""
    refused = {
        pair.answer: pair
        for pair in pairs
        if pair.kind is not Kind.NEW and not evidence.wait and pair.refused
    }
    if not refused and not evidence.errors:
        return
    for error in evidence.errors:
        if pair := refused.pop(error.answer, None):
            reworded = pair.kind is Kind.FAILED and pair.call.wording != error.wording
            error.count = error.count + 1 if reworded or not error.excused else 1
            error.tool, error.wording = _tool_of_jobs(pair), pair.call.wording
            error.age, error.excused = 0, False
        else:
            error.age += 1
        error.excused = error.excused or any(_excuses(one, error) for one in pairs)
    # An error is first read when it comes back, so its first coming is counted here.
    latest = evidence.answers[-ERROR_GAP * HASH_CHARS :]
    new = [
        RecurringError(answer, _tool_of_jobs(pair), pair.call.wording, 1 + (answer in latest))
        for answer, pair in refused.items()
    ]
    recent = [error for error in evidence.errors + new if error.age < ERROR_GAP]
    evidence.errors = sorted(recent, key=lambda error: (-error.count, error.age))[:ERRORS_KEPT]


def count_stopped_subagents(evidence: Evidence, pairs: list[Pair], window: int) -> None:
    """Count reports of stopped subagents, until the same tool reports one that finished."""
    stopped = [pair.call.name for pair in pairs if signs.holds_our_stop(pair.result.text)]
    subagents = evidence.subagents or (StoppedSubagents(stopped[0]) if stopped else None)
    if subagents is None:
        return
    subagents.count += bool(stopped)
    subagents.age = 0 if stopped else subagents.age + 1
    reports = [pair for pair in pairs if pair.call.name == subagents.tool]
    finished = any(
        not signs.holds_our_stop(pair.result.text) and not waits.says_pending(pair)
        for pair in reports
    )
    evidence.subagents = None if finished or subagents.age >= window else subagents


def _suits_many_jobs(answer: str) -> bool:
    return signs.only_acknowledges(answer) or signs.is_bare_no(answer)


def _excuses(pair: Pair, error: RecurringError) -> bool:
    """Tell whether the pair is a reason to try again: an edit, or a job like it that worked."""
    is_alike = pair.call.wording == error.wording or bool(
        error.tool and error.tool == pair.call.name
    )
    return (pair.call.role == "edits" or is_alike) and not pair.failed


def _tool_of_jobs(pair: Pair) -> str:
    """Name the tool whose successes excuse this error. None excuse a call that was only rerun."""
    return pair.call.name if pair.kind is Kind.FAILED else ""


def _count_unhelpful(answers: str, pair: Pair, streak: SameOpening) -> int:
    """Count the steps that got this stale pair's answer or error. `streak` ends just before it."""
    if signs.says_failure(pair.opening):
        return streak.count + 1
    if signs.only_acknowledges(pair.result.text):
        return 0
    same = takewhile(lambda answer: answer == pair.answer, reversed(unpack(answers)))
    count = 1 + min(streak.count, len(list(same)))
    return count if count <= REDONE_SHARE * (streak.stale + 1) else 0
