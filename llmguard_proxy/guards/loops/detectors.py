"""Judge the evidence. A detector counts one pattern; the table at the end says what follows."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import Verdict
from llmguard_proxy.guards.loops.evidence import Evidence, Kind, Step, unpack

# Going over old ground once is checking. It is a cycle when this many steps in a row come round
# yet again; two may be only the way back to a list between one item and the next.
LAP_STEPS = 3
# "Not found" may be the true answer to many different questions, so it is allowed this much longer.
ABSENCE_PATIENCE = 2
# The share of `wait_stop_at` from which a wait gets notes.
WAIT_WARNING = 0.75

CHANGE_COURSE = "Use what you already have, take a different approach, or report what blocks you."
FIND_THE_CAUSE = "Deal with the cause of that error first, or report it as what blocks you."
USE_OFFERED = "Use one of the tools that you were given, or report what is missing."
SLEEP_LONGER = "Wait once for much longer, do other work meanwhile, or report what is pending."
DO_IT_YOURSELF = "Do not start it again. Take a different approach, or report what blocks you."
CHECK_PROGRESS = f"If this is getting you somewhere, carry on. If not, {CHANGE_COURSE.lower()}"

_UNSAFE = re.compile(r"[^\w.:-]")


class Found(Struct):
    count: int
    stop: bool
    steps: Sequence[Step]  # those whose tools are named


class Detector(Struct):
    find: Callable[[Evidence, Loops], Found | None]
    finding: str
    advice: str
    setting: str = "loops.stop_at"


def judge(evidence: Evidence, settings: Loops) -> Verdict | None:
    """The first stop in the table, else its first note."""
    if not settings.enabled or evidence.skipped or not evidence.steps:
        return None
    if settings.allow_progress and _is_plain_progress(evidence):
        return None
    if set(evidence.steps[-1].tools) <= set(settings.ignore_tools):
        return None
    findings = [
        (name, found)
        for name, detector in DETECTORS.items()
        if (found := detector.find(evidence, settings))
    ]
    if not findings:
        return None
    name, found = max(findings, key=lambda finding: finding[1].stop)
    return _verdict(name, found, settings)


def _is_plain_progress(evidence: Evidence) -> bool:
    """As most steps are; they need no detector."""
    streak = evidence.echo.count > 1 or evidence.view or evidence.replays or evidence.respawns
    return evidence.steps[-1].kind is Kind.NEW and not streak


def _verdict(name: str, found: Found, settings: Loops) -> Verdict:
    detector = DETECTORS[name]
    same = " with the same result" if settings.allow_progress else ""
    finding = detector.finding.format(tools=_names(found.steps), count=found.count, same=same)
    escapes = [detector.setting]
    if not settings.allow_progress and name in ("generic_repeat", "ping_pong"):
        escapes.append("loops.allow_progress")
    if any(found.steps[-1].tools):
        escapes.append("loops.ignore_tools")
    return Verdict("loop", found.stop, finding, detector.advice, " or ".join(escapes), name)


def _names(steps: Sequence[Step]) -> str:
    """A model chose these names and a model will read them, so they are cut and made plain."""
    names = list(dict.fromkeys(name for step in steps for name in step.tools if name))
    shown = ", ".join(_UNSAFE.sub("_", name[:64]) for name in names[:4])
    return f"{shown} and others" if len(names) > 4 else shown or "plain messages"


def _at(
    count: int, steps: Sequence[Step], warn_at: float | None, stop_at: float | None
) -> Found | None:
    stop = stop_at is not None and count >= stop_at
    warn = warn_at is not None and count >= warn_at
    return Found(count, stop, steps) if steps and (stop or warn) else None


def _window(evidence: Evidence, settings: Loops) -> list[Step]:
    steps = evidence.steps[-settings.window :]
    return [s for s in steps if s.kind is not Kind.REREAD or not settings.allow_progress]


def _stalled(evidence: Evidence) -> list[Step]:
    """The stall, with the step that led into it."""
    return evidence.steps[-evidence.stall.steps - 1 :]


def _most_often(hashes: Sequence[str], last: str) -> int:
    """How many steps hold the commonest of the last step's hashes."""
    return max(sum(one in held for held in hashes) for one in unpack(last))


def _repeats(evidence: Evidence, settings: Loops) -> Found | None:
    """One reply to many different messages is no loop, whatever `allow_progress` says."""
    steps, last = _window(evidence, settings), evidence.steps[-1]
    if settings.allow_progress or evidence.talking:
        count = len(list(takewhile(lambda step: step.pairs == last.pairs, reversed(steps))))
    else:
        count = _most_often([step.calls for step in steps], last.calls)
    return _at(count, [last], settings.warn_at, settings.stop_at)


def _generic_repeat(evidence: Evidence, settings: Loops) -> Found | None:
    return None if evidence.talking else _repeats(evidence, settings)


def _repeated_reply(evidence: Evidence, settings: Loops) -> Found | None:
    return _repeats(evidence, settings) if evidence.talking else None


def _ping_pong(evidence: Evidence, settings: Loops) -> Found | None:
    steps = _window(evidence, settings)[::-1]
    by_result = settings.allow_progress or evidence.talking
    keys = [step.pairs if by_result else step.calls for step in steps]
    if len(keys) < 3 or keys[0] == keys[1] or keys[0] != keys[2]:
        return None
    count = next((at for at, key in enumerate(keys) if key != keys[at % 2]), len(keys))
    return _at(count, steps[1::-1], settings.warn_at, settings.stop_at)


def _breaker(evidence: Evidence, settings: Loops) -> Found | None:
    steps, last = _window(evidence, settings), evidence.steps[-1]
    if settings.allow_progress:
        if last.kind is not Kind.STALE:
            return None
        start = len(steps) - evidence.stall.steps
        steps = [step for at, step in enumerate(steps) if at >= start or step.kind is Kind.NEW]
    count = _most_often([step.pairs for step in steps], last.pairs)
    return _at(count, [last], None, settings.breaker_at)


def _cycle(evidence: Evidence, settings: Loops) -> Found | None:
    stall = evidence.stall
    if not stall.laps or evidence.steps[-1].kind is not Kind.STALE:
        return None
    stop_at = settings.stop_at if stall.again >= LAP_STEPS else None
    return _at(stall.stale, evidence.steps[-stall.steps :], settings.warn_at, stop_at)


def _unknown_tool(evidence: Evidence, settings: Loops) -> Found | None:
    last = evidence.steps[-1]
    if not last.unknown or last.kind is Kind.NEW:
        return None
    steps = [step for step in _stalled(evidence) if step.unknown]
    return _at(len(steps), steps, settings.warn_at, settings.stop_at)


def _same_error(evidence: Evidence, settings: Loops) -> Found | None:
    last = evidence.steps[-1]
    steps = [step for step in _stalled(evidence) if step.answers == last.answers]
    if not any(step.kind is Kind.FAILED for step in steps):
        return None
    stop_at = settings.stop_at and settings.stop_at * (ABSENCE_PATIENCE if last.absent else 1)
    return _at(len(steps), steps, settings.warn_at, stop_at)


def _reworded_repeat(evidence: Evidence, settings: Loops) -> Found | None:
    """New wordings alone are weak evidence. An agent that has run out of them is stuck."""
    stop_at = settings.stop_at if evidence.rut.stale >= LAP_STEPS else None
    return _at(evidence.rut.fruitless, _stalled(evidence), settings.warn_at, stop_at)


def _replayed_edits(evidence: Evidence, settings: Loops) -> Found | None:
    """One script sent again and again may be polling. Two or more are going back and forth."""
    replays = evidence.replays
    if replays is None or not replays.failing or len(unpack(replays.edits)) < 2:
        return None
    return _at(replays.count, evidence.steps[-2:], settings.warn_at, settings.stop_at)


def _endless_wait(evidence: Evidence, settings: Loops) -> Found | None:
    wait, stop_at = evidence.wait, settings.wait_stop_at
    if wait is None or stop_at is None or evidence.steps[-1].kind is Kind.NEW:
        return None
    warn_at = stop_at * WAIT_WARNING if wait.rose and settings.warn_at else None
    return _at(int(wait.count), _stalled(evidence), warn_at, stop_at)


def _stopped_subagent(evidence: Evidence, settings: Loops) -> Found | None:
    if evidence.respawns is None or evidence.respawns.age:
        return None
    return _at(evidence.respawns.count, evidence.steps[-1:], settings.warn_at, settings.stop_at)


def _weak(count: int, evidence: Evidence, settings: Loops) -> Found | None:
    """Notes only, from where a plain repeat would be stopped. An agent that goes on is let be."""
    if settings.warn_at is None or count > settings.window:
        return None
    return _at(count, evidence.steps[-1:], settings.stop_at or settings.warn_at, None)


def _same_answer(evidence: Evidence, settings: Loops) -> Found | None:
    return _weak(evidence.echo.count, evidence, settings)


def _same_view(evidence: Evidence, settings: Loops) -> Found | None:
    return _weak(evidence.view.count, evidence, settings) if evidence.view else None


# By metric label. Where several fire, the earlier one explains.
DETECTORS = {
    "stopped_subagent": Detector(
        _stopped_subagent,
        "A subagent has been stopped {count} times without finishing, as {tools} reported.",
        DO_IT_YOURSELF,
    ),
    "unknown_tool": Detector(
        _unknown_tool,
        "A tool that is not on offer has been called {count} times ({tools}).",
        USE_OFFERED,
    ),
    "generic_repeat": Detector(
        _generic_repeat,
        "The same call to {tools} has been made {count} times{same}.",
        CHANGE_COURSE,
    ),
    "repeated_reply": Detector(
        _repeated_reply,
        "The same reply has met the same response {count} times.",
        CHANGE_COURSE,
    ),
    "ping_pong": Detector(
        _ping_pong,
        "Two actions ({tools}) have alternated for {count} steps{same}.",
        CHANGE_COURSE,
    ),
    "global_circuit_breaker": Detector(
        _breaker,
        "The same call to {tools} has returned the same result {count} times.",
        CHANGE_COURSE,
        "loops.breaker_at",
    ),
    "same_error": Detector(
        _same_error,
        "{count} attempts ({tools}) have met the same error, with no progress between them.",
        FIND_THE_CAUSE,
    ),
    "cycle": Detector(
        _cycle,
        "{count} steps ({tools}) have only repeated earlier calls and got the same results.",
        CHANGE_COURSE,
    ),
    "reworded_repeat": Detector(
        _reworded_repeat,
        "{count} calls in a row to {tools}, reworded or not, have met the same answer or error.",
        CHANGE_COURSE,
    ),
    "replayed_edits": Detector(
        _replayed_edits,
        "{count} edits have only repeated earlier ones, and the check still fails ({tools}).",
        CHANGE_COURSE,
    ),
    "endless_wait": Detector(
        _endless_wait,
        "A wait ({tools}) has brought no news {count} times, counting long pauses by the minute.",
        SLEEP_LONGER,
        "loops.wait_stop_at",
    ),
    "same_answer": Detector(
        _same_answer,
        "{count} differently worded calls to {tools} have got the same answer.",
        CHECK_PROGRESS,
        "loops.warn_at",
    ),
    "same_view": Detector(
        _same_view,
        "The same call to {tools} has been made {count} times, and only its picture has changed.",
        CHECK_PROGRESS,
        "loops.warn_at",
    ),
}
