"""Reads Chat Completions answers, and the usage in those of OpenAI's other paths."""

import re
from typing import ClassVar

from msgspec import Struct

from llmguard_proxy.dialects.chat.output import output_chars
from llmguard_proxy.dialects.chat.requests import read_tool_call, tool_calls
from llmguard_proxy.dialects.content import is_substantial, parts_of, read_call, text_of
from llmguard_proxy.dialects.interface import Meter
from llmguard_proxy.dialects.metering import EventMeter
from llmguard_proxy.dialects.sse import DONE
from llmguard_proxy.dialects.usage import read_cost, read_openai_part, read_openai_usage
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text
from llmguard_proxy.domain import Answer, Json, ToolCall

# What a message can hold for the client, besides text.
_OTHER_OUTPUT = ("tool_calls", "function_call", "refusal", "audio", "images", "executed_tools")


def read_answer(body: Json) -> Answer:
    message, figures = _first_choice(body, "message"), _figures(body)
    return Answer(
        id=as_text(body.get("id")),
        model=as_text(body.get("model")),
        text=text_of(message.get("content")),
        calls=tuple(map(read_tool_call, tool_calls(message))),
        usage=(usage := read_openai_usage(figures)),
        parts=[read_openai_part(body, figures)],
        cost=read_cost(figures),
        output_chars=0 if usage and usage.total else output_chars(body, "message"),
        empty="choices" in body and not (body.get("error") or _has_substance(body, "message")),
    )


def _has_substance(body: Json, field: str) -> bool:
    for choice in as_dicts(body.get("choices")):
        message = as_dict(choice.get(field))
        if (
            choice.get("finish_reason") in ("length", "content_filter", "error")
            or as_text(choice.get("text")).strip()
            or any(map(is_substantial, parts_of(message.get("content"))))
            or any(map(message.get, _OTHER_OUTPUT))
        ):
            return True
    return False


def meter(*, text_chars: int, hide_usage: bool) -> Meter:
    return EventMeter(_Reader(), text_chars, _is_only_usage if hide_usage else None)


def _is_only_usage(event: Json) -> bool:
    return event.get("usage") is not None and not event.get("choices") and not event.get("error")


def _figures(body: Json) -> Json:
    return as_dict(body.get("usage") or as_dict(body.get("x_groq")).get("usage"))


def _first_choice(body: Json, field: str) -> Json:
    for choice in as_dicts(body.get("choices")):
        if not choice.get("index"):
            return as_dict(choice.get(field))
    return {}


class _PartialCall(Struct):
    id: str
    free_text: bool
    name: str = ""
    arguments: list[str] = []

    def finish(self) -> ToolCall:
        make = ToolCall if self.free_text else read_call
        return make(self.id, self.name, "".join(self.arguments))


class _Reader:
    # Some servers put `"usage": null` and `"tool_calls": null` in every chunk.
    MARKS: ClassVar[tuple[re.Pattern[bytes], ...]] = (
        re.compile(rb'usage"\s*:\s*[^n\s]'),
        re.compile(rb'_calls?"\s*:\s*[\[{]'),
        re.compile(rb"DONE\]"),
    )
    TEXT_MARK: ClassVar[re.Pattern[bytes] | None] = re.compile(rb'"content"\s*:\s*(?:"[^"]|\[)')
    SUBSTANCE_MARK: ClassVar[re.Pattern[bytes]] = re.compile(
        rb'"(?:content|text|finish_reason|error|%b)"\s*:\s*(?:"[^"]|[\[{])'
        % "|".join(_OTHER_OUTPUT).encode()
    )

    def __init__(self) -> None:
        self.closed = False
        self._answer = Answer()
        self._calls: list[_PartialCall] = []
        self._open_calls: dict[int, _PartialCall] = {}

    def take(self, event: Json) -> None:
        if event is DONE:
            self.closed = True
            return
        self._take_names(event)
        if (figures := _figures(event)) and (usage := read_openai_usage(figures)):
            self._answer.usage, self._answer.cost = usage, read_cost(figures)
            self._answer.parts = [read_openai_part(event, figures)]
        for piece in tool_calls(_first_choice(event, "delta")):
            self._take_call(piece)

    def take_text(self, event: Json) -> str:
        self._take_names(event)
        return text_of(_first_choice(event, "delta").get("content"))

    def _take_names(self, event: Json) -> None:
        if not self._answer.model:
            self._answer.id = as_text(event.get("id")) or self._answer.id
            self._answer.model = as_text(event.get("model"))

    def _take_call(self, piece: Json) -> None:
        fields = as_dict(piece.get("function") or piece.get("custom"))
        call = self._call_for(piece, named=bool(fields.get("name")))
        call.id = call.id or as_text(piece.get("id"))
        call.name = call.name or as_text(fields.get("name"))
        call.arguments.append(as_text(fields.get("arguments") or fields.get("input")))

    def _call_for(self, piece: Json, *, named: bool) -> _PartialCall:
        """Some servers give every call the index 0, or none; a name with a new id starts one."""
        index, call_id = piece.get("index"), as_text(piece.get("id"))
        slot = index if isinstance(index, int) else -1
        call = self._open_calls.get(slot)
        if call is None or (named and (call_id != call.id if call_id and call.id else slot < 0)):
            call = self._open_calls[slot] = _PartialCall(call_id, bool(piece.get("custom")))
            self._calls.append(call)
        return call

    def has_substance(self, event: Json) -> bool:
        return _has_substance(event, "delta")

    def is_ending(self, event: Json) -> bool:
        # Streams of images and audio have typed events in place of choices.
        if event.get("error") or as_text(event.get("type")).endswith((".completed", ".done")):
            return True
        return any(choice.get("finish_reason") for choice in as_dicts(event.get("choices")))

    def output_chars(self, event: Json) -> int:
        return output_chars(event, "delta")

    def answer(self, text: str, *, whole: bool) -> Answer:
        answer = self._answer
        answer.text, answer.calls = text, tuple(call.finish() for call in self._calls)
        answer.usage_is_final = whole or answer.usage is None
        return answer
