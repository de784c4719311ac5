"""Fold one step into the evidence."""

from collections.abc import Sequence

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import ToolResult
from llmguard_proxy.guards.loops import counts
from llmguard_proxy.guards.loops.evidence import (
    REMEMBERED_CHARS,
    Evidence,
    Kind,
    SameOpening,
    Stall,
    Step,
)
from llmguard_proxy.guards.loops.fingerprints import (
    HASH_CHARS,
    CallFingerprint,
    short_hash,
)
from llmguard_proxy.guards.loops.pairs import Pair, match_results, read_pair
from llmguard_proxy.guards.loops.signs import is_forbidden, is_negative_answer
from llmguard_proxy.guards.loops.stamps import learn_stamps

# Steps kept from before a stall, so that counts can include a loop's first calls.
LEAD_IN = 4
NAMED_TOOLS = 4
WIDE_BATCH = 6


def record_step(
    evidence: Evidence,
    calls: Sequence[tuple[str, CallFingerprint]],
    results: Sequence[ToolResult],
    settings: Loops,
    seconds: float | None,
) -> None:
    """Add a step of tool calls. `seconds` is the time from our answer to this request, if known."""
    evidence.text_only, evidence.has_tools = False, True
    pairs = [read_pair(evidence, call, result) for call, result in match_results(calls, results)]
    record_pairs(evidence, pairs, settings, seconds)


def record_compaction(evidence: Evidence) -> None:
    """Let the model read everything once more. A loop that is under way goes on counting."""
    evidence.compacted = len(evidence.seen)


def record_pairs(
    evidence: Evidence, pairs: list[Pair], settings: Loops, seconds: float | None
) -> None:
    """Count a step's pairs, leaving out new thoughts or plans and the calls to ignored tools."""
    counted, news, ignored = [], False, False
    for pair in pairs:
        if pair.kind is Kind.NEW and pair.call.role == "thinks":
            continue
        news = news or pair.kind is Kind.NEW
        if settings.ignores(pair.call.name):
            ignored = True
        else:
            counted.append(pair)
    if evidence.skipped and counted and evidence.seen.endswith(counted[0].key):
        _count_first_thought(evidence, counted)
    if news:
        evidence.stall, evidence.wait = Stall(), None
        if ignored and settings.allow_progress:
            evidence.steps, evidence.same_opening = [], SameOpening()
    evidence.skipped = not counted
    if counted:
        kind = Kind.NEW if news else min(pair.kind for pair in counted)
        _count(evidence, _step(kind, counted), counted, settings, seconds)
    _remember(evidence, pairs, settings)
    learn_stamps(evidence, [sighting for pair in pairs for sighting in pair.sightings])


def _count_first_thought(evidence: Evidence, pairs: list[Pair]) -> None:
    """Add a repeated thought's first call to the steps, since it was left out while it was new."""
    step = _step(Kind.NEW, pairs)
    if pairs[0].call.role == "thinks" and all(step.pairs != old.pairs for old in evidence.steps):
        evidence.steps.append(step)


def _count(
    evidence: Evidence, step: Step, pairs: list[Pair], settings: Loops, seconds: float | None
) -> None:
    if settings.allow_progress:
        counts.count_wait(evidence, step, pairs, seconds)
    if step.kind is not Kind.NEW:
        counts.count_stall(evidence.stall, step)
    counts.count_same_answer(evidence, pairs)
    counts.count_same_view(evidence, pairs)
    counts.count_same_opening(evidence, pairs)
    counts.count_recurring_errors(evidence, pairs)
    counts.count_undone_edits(evidence, pairs)
    counts.count_resent_edits(evidence, pairs, settings.window)
    counts.count_stopped_subagents(evidence, pairs, settings.window)
    evidence.steps.append(step)
    kept = max(settings.window, 2 * (settings.stop_at or 0))
    if settings.allow_progress:
        kept = min(kept, evidence.stall.steps + LEAD_IN)
    del evidence.steps[:-kept]


def _step(kind: Kind, pairs: list[Pair]) -> Step:
    return Step(
        kind,
        sorted({pair.call.name for pair in pairs})[:NAMED_TOOLS],
        _pack({pair.call.call for pair in pairs}),
        _pack({pair.key for pair in pairs}),
        _pack({pair.answer for pair in pairs}),
        not any(pair.call.offered for pair in pairs),
        kind is not Kind.NEW and _may_be_an_answer(pairs[0]),
    )


def _may_be_an_answer(pair: Pair) -> bool:
    """Tell whether an error may be just what the call set out to learn, as in an audit."""
    text = pair.result.text
    return (
        pair.quotes or is_negative_answer(text) or (pair.kind is Kind.FAILED and is_forbidden(text))
    )


def _pack(hashes: set[str]) -> str:
    """Join a batch's hashes in sorted order. A wide batch becomes one hash, to bound the size."""
    packed = "".join(sorted(hashes))
    return packed if len(hashes) <= WIDE_BATCH else short_hash(packed.encode())


def _remember(evidence: Evidence, pairs: list[Pair], settings: Loops) -> None:
    seen, answers = evidence.seen, evidence.answers
    for pair in pairs:
        answers += pair.answer
        if pair.kind is not Kind.STALE:
            seen += pair.key
    evidence.seen = seen[-REMEMBERED_CHARS:]
    evidence.compacted = max(0, evidence.compacted - len(seen) + len(evidence.seen))
    evidence.answers = answers[-settings.window * HASH_CHARS :]
