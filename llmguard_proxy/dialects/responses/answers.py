"""Reads Responses answers: whole, streamed, or polled for."""

import re
from typing import ClassVar

from llmguard_proxy.dialects.content import is_substantial, parts_of
from llmguard_proxy.dialects.interface import Meter
from llmguard_proxy.dialects.metering import EventMeter
from llmguard_proxy.dialects.responses.items import gather
from llmguard_proxy.dialects.responses.requests import conversation_id
from llmguard_proxy.dialects.turns import TurnBuilder
from llmguard_proxy.dialects.usage import read_cost, read_openai_part, read_openai_usage
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text
from llmguard_proxy.domain import Answer, Json

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_answer(body: Json) -> Answer:
    turn = TurnBuilder()
    for item in as_dicts(body.get("output")):
        gather(turn, item)
    figures = as_dict(body.get("usage"))
    pending = body.get("status") in ("queued", "in_progress")
    return Answer(
        id=as_text(body.get("id")),
        history_id=conversation_id(body),
        model=as_text(body.get("model")),
        text=turn.text,
        calls=tuple(turn.calls),
        only_text=not (turn.calls or turn.has_more),
        usage=None if pending else read_openai_usage(figures),
        parts=[read_openai_part(body, figures, **_searches(body))],
        cost=None if pending else read_cost(figures),
        output_chars=len(turn.text) + sum(len(call.arguments) for call in turn.calls),
        empty="output" in body and not (pending or _has_substance(body)),
        pending=pending,
    )


def _searches(response: Json) -> dict[str, int]:
    """Count the searches that have a fee. Opening a page, or looking in one, has none."""
    kinds = [
        item.get("type")
        for item in as_dicts(response.get("output"))
        if as_dict(item.get("action")).get("type", "search") == "search"
    ]
    return {
        "web_searches": kinds.count("web_search_call"),
        "storage_searches": kinds.count("file_search_call"),
    }


def _has_substance(response: Json) -> bool:
    if response.get("status") in ("incomplete", "failed", "cancelled") or response.get("error"):
        return True
    return any(map(_is_for_client, as_dicts(response.get("output"))))


def _is_for_client(item: Json) -> bool:
    if item.get("type", "message") == "message":
        return any(map(is_substantial, parts_of(item.get("content"))))
    return item["type"] not in ("reasoning", "mcp_list_tools")


def meter(*, text_chars: int, hide_usage: bool) -> Meter:
    return EventMeter(_Reader(), text_chars)


class _Reader:
    MARKS: ClassVar[tuple[re.Pattern[bytes], ...]] = (
        re.compile(rb'"response"\s*:'),
        re.compile(rb"_item\.done"),
    )
    # Each finished item repeats its whole text, so no delta needs parsing.
    TEXT_MARK: ClassVar[re.Pattern[bytes] | None] = None
    SUBSTANCE_MARK: ClassVar[re.Pattern[bytes]] = re.compile(
        rb'"(?:response|item|error)"|(?:output_text|refusal|audio)\.delta'
    )

    def __init__(self) -> None:
        self.closed = False
        self._response: Json = {}
        self._items: list[Json] = []

    def take(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._items.append(as_dict(event.get("item")))
        elif not self.closed:
            self._response |= as_dict(event.get("response"))
            self.closed = kind in _LAST_EVENTS

    def take_text(self, event: Json) -> str:
        return ""

    def has_substance(self, event: Json) -> bool:
        return (
            bool(as_text(event.get("delta")).strip())
            or event.get("type") == "response.incomplete"
            or _is_for_client(as_dict(event.get("item")))
            or _has_substance(as_dict(event.get("response")))
        )

    def is_ending(self, event: Json) -> bool:
        return event.get("type") in ("error", *_LAST_EVENTS) or bool(event.get("error"))

    def output_chars(self, event: Json) -> int:
        return len(as_text(event.get("delta")))

    def answer(self, text: str, *, whole: bool) -> Answer:
        # Some servers leave the last event's output empty. Only a background job outlives its
        # stream, so only that can be pending.
        output = self._response.get("output") or self._items
        runs_on = self._response.get("background") is True and not self.closed
        status = "in_progress" if runs_on else None
        answer = read_answer({**self._response, "output": output, "status": status})
        answer.usage_is_final = self.closed or answer.usage is None
        return answer
