"""Claude Code's session logs, and what it prints under `--output-format stream-json`."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from llmguard_proxy.dialects.messages.requests import gather
from llmguard_proxy.dialects.usage import count
from llmguard_proxy.dialects.wire import as_dict, as_text
from llmguard_proxy.domain import Json
from llmguard_proxy.replay.files import Line
from llmguard_proxy.replay.spans import Span, is_placeholder, thinking_of, time_of

# The few kinds of line that name no session.
_SESSIONLESS = ("summary", "file-history-snapshot")
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def is_entry(entry: Json) -> bool:
    return "sessionId" in entry or "session_id" in entry or entry["type"] in _SESSIONLESS


def name_threads(lines: list[Line]) -> Iterator[tuple[str, Line]]:
    """Pair each line of a conversation with its thread's name.

    A stream leaves out the user's prompts, so what follows a `result` is a thread of its own.
    Otherwise the model would seem to have been called again with no message between.
    """
    results: Counter[str] = Counter()
    for line in lines:
        entry = line.value
        session = as_text(entry.get("sessionId") or entry.get("session_id"))
        if entry["type"] == "result":
            results[session] += 1
        elif entry["type"] in ("user", "assistant") or entry.get("subtype") == "compact_boundary":
            prompt = f"prompt {results[session] + 1}" if results[session] else ""
            yield " ".join(filter(None, ["Claude Code", session, _subagent(entry) or prompt])), line


def spans_of(entries: list[Json]) -> list[Span]:
    """Cut a thread into spans. Each block of an answer has a line, maybe with results between."""
    spans = [Span()]
    once = {as_text(entry.get("uuid")) or at: entry for at, entry in enumerate(entries)}
    for before, entry in pairwise([{}, *once.values()]):
        message = as_dict(entry.get("message"))
        if entry.get("subtype") == "compact_boundary":
            spans[-1].compact()
        elif _is_summary(entry, before):
            if not spans[-1].compactions:  # else its boundary has been counted
                spans[-1].compact()
        elif entry["type"] == "user":
            gather(spans[-1].turn, message)
            spans[-1].follow(time_of(entry))
        elif not is_placeholder(message):
            _add_answer(spans, message, time_of(entry))
    return spans


def _is_summary(entry: Json, before: Json) -> bool:
    """A stream marks a compaction's summary only as it marks any message that no person wrote."""
    follows_boundary = before.get("subtype") == "compact_boundary"
    return bool(entry.get("isCompactSummary") or (follows_boundary and entry.get("isSynthetic")))


def _subagent(entry: Json) -> str:
    if entry.get("isSidechain"):
        return as_text(entry.get("agentId")) or "subagent"
    return as_text(entry.get("parent_tool_use_id"))


def _add_answer(spans: list[Span], message: Json, at: float | None) -> None:
    answer_id = as_text(message.get("id"))
    if not answer_id or answer_id != spans[-1].id:
        spans.append(Span(answer_id, began=at))
    span, usage = spans[-1], as_dict(message.get("usage"))
    gather(span.turn, message)
    span.answered = at
    span.thinking += thinking_of(message)
    span.input_tokens = sum(count(usage, name) for name in _INPUT_FIELDS) or span.input_tokens
