"""The loop guard: fold each step into evidence, then judge the evidence."""

from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import ToolCall, ToolResult, Verdict, digest

DETECTORS = (
    "generic_repeat",
    "ping_pong",
    "global_circuit_breaker",
    "cycle",
    "same_error",
    "unknown_tool",
    "endless_wait",
    "repeated_reply",
    "stopped_subagent",
    "same_answer",
)


class CallPrint(Struct, array_like=True, frozen=True):
    name: str
    call: str


class Evidence(Struct, omit_defaults=True):
    last: str = ""
    tools: str = ""
    count: int = 0


def print_text(text: str) -> str:
    return digest(text)


def print_call(call: ToolCall, tools: frozenset[str] | None) -> CallPrint:
    return CallPrint(call.name, digest(call.name, call.arguments))


def record_step(
    evidence: Evidence,
    calls: Sequence[tuple[str, CallPrint]],
    results: Sequence[ToolResult],
    settings: Loops,
    seconds: float | None,
) -> None:
    step = digest(*(call.call for _, call in calls), *(result.text for result in results))
    _record(evidence, step, ", ".join(sorted({call.name for _, call in calls})))


def record_exchange(
    evidence: Evidence, answer: str, said: str, settings: Loops, seconds: float | None
) -> None:
    _record(evidence, digest(answer, said), "reply")


def record_compaction(evidence: Evidence) -> None:
    """Compaction does not reset a loop."""


def is_repeat(evidence: Evidence) -> bool:
    return evidence.count > 1


def judge(evidence: Evidence, settings: Loops) -> Verdict | None:
    stop = settings.stop_at is not None and evidence.count >= settings.stop_at
    warn = settings.warn_at is not None and evidence.count >= settings.warn_at
    if not settings.enabled or not (stop or warn):
        return None
    finding = f"The same {evidence.tools} call has brought the same result {evidence.count} times."
    advice = "Use what you have, take another approach, or report what blocks you."
    setting = "loops.stop_at or loops.ignore_tools"
    return Verdict("loop", stop, finding, advice, setting, "generic_repeat")


def _record(evidence: Evidence, step: str, tools: str) -> None:
    evidence.count = evidence.count + 1 if step == evidence.last else 1
    evidence.last, evidence.tools = step, tools
