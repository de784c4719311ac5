"""The items of a Responses history: who wrote each, and what it adds to a turn."""

from typing import Any, Literal

from llmguard_proxy.dialects.content import (
    media_fingerprint,
    media_of,
    read_call,
    read_result,
    text_of,
    texts_of,
)
from llmguard_proxy.dialects.lazy import column, plain
from llmguard_proxy.dialects.own_ids import LOST_ANSWER, is_own_id
from llmguard_proxy.dialects.turns import TurnBuilder
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, canonical
from llmguard_proxy.domain import Json, ToolCall, ToolResult, digest

Author = Literal["model", "client", "system"]

# The calls that the client runs, and the type of item that answers each.
_OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "video_read_call": "video_read_call_output",
    "video_metadata_call": "video_metadata_call_output",
}
_OUTPUTS = frozenset(_OUTPUT_TYPES.values())
# These are part of an answer, but leave the client nothing to run.
_OTHER_ANSWER_TYPES = (
    *("reasoning", "item_reference", "program", "program_output", "clock_call"),
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "mcp_approval_request", "clock_call_output"),
)
_AUTHORS: dict[str, Author] = {
    **dict.fromkeys((*_OUTPUT_TYPES, *_OTHER_ANSWER_TYPES, "assistant"), "model"),
    **dict.fromkeys((*_OUTPUTS, "mcp_approval_response", "agent_message", "user"), "client"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_MESSAGE_TYPES = ("message", "agent_message")
_BOOKKEEPING = ("type", "id", "call_id", "status", "execution", "caller")
# The namespace of a tool that is offered outside any.
_DEFAULT_NAMESPACE = "functions"


def kind_of(item: object) -> str:
    """Give an item's type, or a message's role. Messages and references may omit their type."""
    if not isinstance(item, dict):
        return ""
    kind = plain(item.get("type"))
    if kind is None or kind == "message":
        kind = plain(item.get("role")) or ("item_reference" if "id" in item else "")
    elif plain(item.get("execution")) == "server" or (
        kind == "agent_message" and plain(item.get("agent"))
    ):
        return "reasoning"  # like reasoning, it is the provider's work within an answer
    return kind if isinstance(kind, str) else ""


def kinds_of(items: list[Any]) -> list[str]:
    """List the kind of every item. For most, that is the type, with nothing else to open."""
    return [
        kind
        if isinstance(kind, str) and kind not in _MESSAGE_TYPES and "execution" not in item
        else kind_of(item)
        for item, kind in zip(items, column(items, "type"), strict=True)
    ]


def authors_of(kinds: list[str]) -> list[Author | None]:
    return list(map(_AUTHORS.get, kinds))


def is_output(item: object) -> bool:
    return kind_of(item) in _OUTPUTS


def is_part_of_answer(kind: str) -> bool:
    """Tell if an item is the model's, and leaves the client nothing to run."""
    return kind == "assistant" or kind in _OTHER_ANSWER_TYPES


def call_id_of(item: Json) -> str:
    return as_text(item.get("call_id") or item.get("id"))  # a local shell's output has only `id`


def gather(turn: TurnBuilder, item: Json) -> None:
    kind = kind_of(item)
    if kind in _OUTPUT_TYPES:
        turn.calls.append(_read_call(kind, item))
    elif kind in _OUTPUTS:
        turn.results.append(_read_output(kind, item))
    elif kind == "assistant":
        turn.text += text_of(item.get("content"))
    elif kind == "user":
        turn.add_user_content(item.get("content"))
    elif kind in ("system", "developer"):
        turn.add_system_content(item.get("content"))
    elif kind == "agent_message":
        turn.said.append(_read_agent_message(item))
    elif kind == "item_reference" and is_own_id(item.get("id")):
        turn.text += LOST_ANSWER
    elif kind in _OTHER_ANSWER_TYPES and kind != "reasoning":
        turn.has_more = True


def _read_agent_message(item: Json) -> str:
    """Read what another agent sent, marked so that it cannot pass for a person's command."""
    content = item.get("content")
    sealed = [as_text(part.get("encrypted_content")) for part in as_dicts(content)]
    hidden = [digest(text) for text in sealed if text] + media_of(content)
    return " ".join(["[agent]", *texts_of(content), *hidden])


def full_name(namespace: object, name: object) -> str:
    """Name a tool as `namespace/name`. No API allows a slash in the name itself."""
    if as_text(namespace) in ("", _DEFAULT_NAMESPACE):
        return as_text(name)
    return f"{namespace}/{as_text(name)}"


def _read_call(kind: str, item: Json) -> ToolCall:
    name = full_name(item.get("namespace"), item.get("name"))
    if kind == "function_call":
        return read_call(call_id_of(item), name, item.get("arguments"))
    if kind == "custom_tool_call":
        return ToolCall(call_id_of(item), name, as_text(item.get("input")))
    given = item.get("action") or item.get("actions") or item.get("operation")
    arguments = given or item.get("arguments") or _substance(item)
    return read_call(call_id_of(item), kind.removesuffix("_call"), _without_nulls(arguments))


def _substance(item: Json) -> Json:
    return {name: value for name, value in item.items() if name not in _BOOKKEEPING}


def _without_nulls(value: object) -> object:
    """Drop null fields, since SDKs add or drop them when they send an item back."""
    if not isinstance(value, dict):
        return value
    return {name: field for name, field in value.items() if field is not None}


def _read_output(kind: str, item: Json) -> ToolResult:
    call_id, output = call_id_of(item), item.get("output")
    if kind == "computer_call_output":
        return ToolResult(call_id, "", media=media_fingerprint(as_dict(output)))
    if kind == "shell_call_output" and isinstance(output, list):
        return _read_shell_output(call_id, as_dicts(output))
    if kind == "tool_search_output":
        return ToolResult(call_id, canonical(item.get("tools")))
    return read_result(call_id, output, failed=item.get("status") == "failed")


def _read_shell_output(call_id: str, commands: list[Json]) -> ToolResult:
    lines, failed = [], False
    for command in commands:
        lines += [as_text(command.get("stdout")), as_text(command.get("stderr"))]
        outcome = as_dict(command.get("outcome"))
        if outcome.get("exit_code") or outcome.get("type") == "timeout":
            lines.append(canonical(outcome))
            failed = True
    return ToolResult(call_id, "\n".join(filter(None, lines)), failed)
