"""The session logs of Claude Code and Codex.

Each is cut into answers, each with what followed it, and a dialect reads those as turns. The
logs have times, so waits count as they would have live.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from llmguard_proxy.dialects import messages, responses
from llmguard_proxy.dialects.responses.items import authors_of, kinds_of
from llmguard_proxy.dialects.wire import as_dict, as_text
from llmguard_proxy.domain import Json, Turn
from llmguard_proxy.replay.files import Line
from llmguard_proxy.replay.run import Recording

# The few kinds of Claude Code's lines that name no session.
_SESSIONLESS = ("summary", "file-history-snapshot")


class Span(Struct):
    """One answer and what the client sent after it."""

    id: str = ""
    answer: list[Json] = []
    after: list[Json] = []
    answered: float | None = None
    asked: float | None = None
    compacted: bool = False


def is_entry(value: object, *, in_log: bool) -> bool:
    """Both programs add kinds of line often, so inside a log anything with a type belongs."""
    entry = as_dict(value)
    if "type" not in entry or "role" in entry or "messages" in entry:
        return False
    return in_log or "sessionId" in entry or "payload" in entry or entry["type"] in _SESSIONLESS


def read(file: str, lines: list[Line]) -> Iterator[Recording]:
    """A subagent's lines, and those of another session, are a recording of their own."""
    threads: dict[tuple[str, ...], list[Line]] = {}
    codex_session = ""
    for line in lines:
        entry = line.value
        if entry["type"] == "session_meta":
            codex_session = as_text(as_dict(entry.get("payload")).get("id"))
        if "payload" in entry:
            threads.setdefault(("Codex", codex_session), []).append(line)
        elif entry["type"] in ("user", "assistant", "system"):
            agent = as_text(entry.get("agentId")) or "subagent" if entry.get("isSidechain") else ""
            key = ("Claude Code", as_text(entry.get("sessionId")), agent)
            threads.setdefault(key, []).append(line)
    for names, thread in threads.items():
        codex, entries = names[0] == "Codex", [line.value for line in thread]
        spans = _codex_spans(entries) if codex else _claude_spans(entries)
        if len(spans) > 1 or spans[0].after:
            name = f"{file} ({' '.join(filter(None, names))})"
            yield _recording(name, thread[0].number, spans, codex)


def _claude_spans(entries: list[Json]) -> list[Span]:
    """Each block of an answer has its own line, and a batch's results may come between them."""
    spans = [Span()]
    once = {as_text(entry.get("uuid")) or at: entry for at, entry in enumerate(entries)}
    for entry in once.values():
        message = as_dict(entry.get("message"))
        if entry.get("subtype") == "compact_boundary" or entry.get("isCompactSummary"):
            spans[-1].compacted = True
        elif entry["type"] == "user":
            _add_after(spans[-1], message, entry)
        elif entry["type"] == "assistant" and message.get("model") != "<synthetic>":
            answer_id = as_text(message.get("id"))
            if not answer_id or answer_id != spans[-1].id:
                spans.append(Span(answer_id))
            _add_answer(spans[-1], message, entry)
    return spans


def _codex_spans(entries: list[Json]) -> list[Span]:
    spans = [Span()]
    for entry in entries:
        item = as_dict(entry["payload"])
        if entry["type"] == "compacted":
            spans[-1].compacted = True
        elif entry["type"] != "response_item":
            continue
        elif (author := authors_of(kinds_of([item]))[0]) == "client":
            _add_after(spans[-1], item, entry)
        elif author == "model":
            if spans[-1].after or len(spans) == 1:
                spans.append(Span())
            _add_answer(spans[-1], item, entry)
    return spans


def _add_answer(span: Span, item: Json, entry: Json) -> None:
    span.answer.append(item)
    span.answered = _time(entry)


def _add_after(span: Span, item: Json, entry: Json) -> None:
    span.after.append(item)
    span.asked = _time(entry)


def _time(entry: Json) -> float | None:
    try:
        return datetime.fromisoformat(as_text(entry.get("timestamp"))).timestamp()
    except (ValueError, OverflowError):
        return None


def _recording(name: str, line: int, spans: list[Span], codex: bool) -> Recording:
    spans = [spans[0], *(span for span in spans[1:] if span.after)]
    return Recording(
        name=name,
        line=line,
        turns=[_turn([*span.answer, *span.after], codex) for span in spans],
        seconds={
            index: span.asked - span.answered
            for index, span in enumerate(spans)
            if span.asked is not None and span.answered is not None
        },
        compactions={index for index, span in enumerate(spans) if span.compacted},
    )


def _turn(items: list[Json], codex: bool) -> Turn:
    if codex:
        return responses.read({"input": items}, "", {}).turns[-1]
    return messages.read({"messages": items}, "", {}).turns[-1]
