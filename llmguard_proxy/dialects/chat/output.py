"""What the model wrote in a choice. Long streams are parsed into these types, to skip the rest."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from llmguard_proxy.dialects.chat.requests import tool_calls
from llmguard_proxy.dialects.content import text_of
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text
from llmguard_proxy.domain import Json


class Delta(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: Any = None
    function_call: Any = None

    def calls(self) -> list[Json]:
        return tool_calls(asdict(self))


class Choice(Struct, gc=False):
    index: Any = 0
    delta: Delta | None = None
    text: Any = None
    finish_reason: Any = None


def output_of(choice: Choice) -> str:
    """Join all that the model wrote in a choice: text, thinking and calls."""
    delta = choice.delta or Delta()
    output = delta.content if isinstance(delta.content, str) else text_of(delta.content)
    if other := choice.text or delta.refusal or delta.reasoning_content or delta.reasoning:
        output += as_text(other)
    if delta.tool_calls or delta.function_call:
        for call in delta.calls():
            fields = as_dict(call.get("function") or call.get("custom"))
            output += "".join(map(as_text, fields.values()))
    return output


def output_chars(body: Json, field: str) -> int:
    return sum(len(output_of(choice)) for choice in choices_of(body, field))


def choices_of(body: Json, field: str) -> list[Choice]:
    """Read the choices, which each hold their output in this field, whatever is odd in them."""
    return [
        Choice(c.get("index"), _as_delta(c.get(field)), c.get("text"), c.get("finish_reason"))
        for c in as_dicts(body.get("choices"))
    ]


def _as_delta(message: object) -> Delta:
    return Delta(*map(as_dict(message).get, Delta.__struct_fields__))
