"""Judge the evidence: run the detectors in the table at the end, and word what they find."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import Verdict
from llmguard_proxy.guards.loops import detectors
from llmguard_proxy.guards.loops.detectors import Found
from llmguard_proxy.guards.loops.evidence import Evidence, Kind, Step

CHANGE_COURSE = "Use what you already have, take a different approach, or report what blocks you."
FIND_THE_CAUSE = "Deal with the cause of that error first, or report it as what blocks you."
USE_OFFERED = "Use one of the tools that you were given, or report what is missing."
SLEEP_LONGER = "Wait once for much longer, do other work meanwhile, or report what is pending."
DO_IT_YOURSELF = "Do not start it again. Take a different approach, or report what blocks you."
CHECK_PROGRESS = f"If this is getting you somewhere, carry on. If not, {CHANGE_COURSE.lower()}"

_UNSAFE = re.compile(r"[^\w.:-]")


class Detector(Struct):
    find: Callable[[Evidence, Loops], Found | None]
    finding: str
    advice: str
    setting: str = "loops.stop_at"


def judge(evidence: Evidence, settings: Loops) -> Verdict | None:
    """Return the first stop that a detector in the table finds, or else the first note."""
    if not settings.enabled or evidence.skipped or not evidence.steps:
        return None
    if settings.allow_progress and _is_plain_progress(evidence):
        return None
    if all(map(settings.ignores, evidence.steps[-1].tools)):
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
    """Tell whether the last step brought news, and no streak that outlasts news is under way."""
    streak = (
        evidence.same_answer.count > 1
        or evidence.same_view
        or evidence.resent
        or evidence.subagents
        or any(error.count > 1 for error in evidence.errors)
    )
    return evidence.steps[-1].kind is Kind.NEW and not streak


def _verdict(name: str, found: Found, settings: Loops) -> Verdict:
    detector = DETECTORS[name]
    same = " with the same result" if settings.allow_progress else ""
    finding = detector.finding.format(tools=_names(found.steps), count=found.count, same=same)
    allowed_by = [detector.setting]
    if not settings.allow_progress and name in ("generic_repeat", "ping_pong"):
        allowed_by.append("loops.allow_progress")
    if any(found.steps[-1].tools):
        allowed_by.append("loops.ignore_tools")
    return Verdict("loop", found.stop, finding, detector.advice, " or ".join(allowed_by), name)


def _names(steps: Sequence[Step]) -> str:
    """List the steps' tools, cut short and made safe, since a model chose the names."""
    names = list(dict.fromkeys(name for step in steps for name in step.tools if name))
    shown = ", ".join(_UNSAFE.sub("_", name[:64]) for name in names[:4])
    return f"{shown} and others" if len(names) > 4 else shown or "plain messages"


# The keys are metric labels. Where several detectors fire, the earliest words the verdict.
DETECTORS = {
    "stopped_subagent": Detector(
        detectors.stopped_subagent,
        "A subagent has been stopped {count} times without finishing, as {tools} reported.",
        DO_IT_YOURSELF,
    ),
    "unknown_tool": Detector(
        detectors.unknown_tool,
        "A tool that is not on offer has been called {count} times ({tools}).",
        USE_OFFERED,
    ),
    "generic_repeat": Detector(
        detectors.generic_repeat,
        "The same call to {tools} has been made {count} times{same}.",
        CHANGE_COURSE,
    ),
    "repeated_reply": Detector(
        detectors.repeated_reply,
        "The same reply has met the same response {count} times.",
        CHANGE_COURSE,
    ),
    "ping_pong": Detector(
        detectors.ping_pong,
        "Two actions ({tools}) have alternated for {count} steps{same}.",
        CHANGE_COURSE,
    ),
    "global_circuit_breaker": Detector(
        detectors.breaker,
        "The same call to {tools} has returned the same result {count} times.",
        CHANGE_COURSE,
        "loops.breaker_at",
    ),
    "same_error": Detector(
        detectors.same_error,
        "{count} attempts ({tools}) have met the same error, with no progress between them.",
        FIND_THE_CAUSE,
    ),
    "cycle": Detector(
        detectors.cycle,
        "{count} steps ({tools}) have only repeated earlier calls and got the same results.",
        CHANGE_COURSE,
    ),
    "reworded_repeat": Detector(
        detectors.reworded_repeat,
        "{count} calls in a row to {tools}, reworded or not, have met the same answer or error.",
        CHANGE_COURSE,
    ),
    "replayed_edits": Detector(
        detectors.replayed_edits,
        "{count} steps ({tools}) have only repeated earlier edits, and the check still fails.",
        CHANGE_COURSE,
    ),
    "endless_wait": Detector(
        detectors.endless_wait,
        "A wait ({tools}) has brought no news {count} times, counting long pauses by the minute.",
        SLEEP_LONGER,
        "loops.wait_stop_at",
    ),
    "same_answer": Detector(
        detectors.same_answer,
        "{count} differently worded calls to {tools} have got the same answer.",
        CHECK_PROGRESS,
        "loops.warn_at",
    ),
    "recurring_error": Detector(
        detectors.recurring_error,
        "The same error has come back {count} times ({tools}), with other calls between.",
        FIND_THE_CAUSE,
        "loops.warn_at",
    ),
    "undone_edits": Detector(
        detectors.undone_edits,
        "Earlier edits have been made again {count} times, and {tools} still fails as before.",
        CHECK_PROGRESS,
        "loops.warn_at",
    ),
    "same_view": Detector(
        detectors.same_view,
        "The same call to {tools} has been made {count} times, and only its picture has changed.",
        CHECK_PROGRESS,
        "loops.warn_at",
    ),
}
