"""Reads and changes Messages requests."""

from collections.abc import Mapping
from typing import Any

from llmguard_proxy.dialects.compaction import asks_for_summary
from llmguard_proxy.dialects.content import (
    THINKING_TYPES,
    demands_format,
    parts_of,
    read_call,
    read_result,
    text_of,
    texts_of,
)
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.dialects.lazy import column, edit, opened
from llmguard_proxy.dialects.turns import (
    TurnBuilder,
    Turns,
    bounds_by_role,
    last_in,
    noted_spans,
)
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text
from llmguard_proxy.domain import Conversation, Json

# Claude Code opens its system prompt with this line, and changes it from request to request.
_BILLING_LINE = "x-anthropic-billing-header:"
_BINDING_ERROR = b"bound to a different conversation"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


def read(body: Json, path: str, headers: Mapping[str, str]) -> Conversation:
    messages = body.get("messages")
    if not isinstance(messages, list):
        raise UnknownShape("`messages` is not a list")
    roles = column(messages, "role")
    previous = previous_id(body)
    turns = Turns(messages, bounds_by_role(roles, "assistant"), gather, continues=bool(previous))
    names = [as_text(tool.get("name")) for tool in as_dicts(body.get("tools"))]
    return Conversation(
        model=as_text(body.get("model")),
        turns=turns,
        system=lambda: "\n".join(_system_texts(body)),
        tool_names=names,
        tools=frozenset(names) if names and _lists_every_tool(body, names, roles) else None,
        streamed=body.get("stream") is True,
        structured=lambda: _demands_structure(body) or "StructuredOutput" in names,
        compaction=isinstance(body.get("compaction"), dict)
        or asks_for_summary(turns[-1].last_said),
        previous=previous or None,
        kept=isinstance(body.get("thread"), dict),
        resumes=bool(as_dict(body.get("resumption")).get("token")),
        trailing=turns.trailing(),
    )


def previous_id(body: Json) -> str:
    return as_text(as_dict(body.get("thread")).get("previous_message_id"))


def _system_texts(body: Json) -> list[str]:
    return [text for text in texts_of(body.get("system")) if not text.startswith(_BILLING_LINE)]


def _lists_every_tool(body: Json, names: list[str], roles: list[Any]) -> bool:
    # ToolSearch is how Claude Code loads the tools that it leaves out.
    if previous_id(body) or body.get("mcp_servers") or "ToolSearch" in names:
        return False
    for tool in as_dicts(body["tools"]):
        if tool.get("defer_loading") or tool.get("type") not in (None, "custom"):
            return False
    return "system" not in roles or not any(
        block.get("type") == "tool_addition"
        for role, message in zip(roles, body["messages"], strict=True)
        if role == "system"
        for block in as_dicts(opened(message).get("content"))
    )


def _demands_structure(body: Json) -> bool:
    output_format = as_dict(body.get("output_config")).get("format") or body.get("output_format")
    forces_tool = as_dict(body.get("tool_choice")).get("type") in ("any", "tool")
    return forces_tool or demands_format(output_format)


def gather(turn: TurnBuilder, message: Json) -> None:
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        turn.text += text_of(content)
        for call in blocks_of(message, "tool_use"):
            turn.calls.append(read_call(call.get("id"), call.get("name"), call.get("input")))
        turn.has_more |= any(
            blocks_of(message, kind) for kind in ("server_tool_use", "mcp_tool_use")
        )
    elif role == "user":
        turn.add_user_content(content)
        for result in blocks_of(message, "tool_result"):
            call_id, failed = result.get("tool_use_id"), result.get("is_error") is True
            turn.results.append(read_result(call_id, result.get("content"), failed=failed))
    elif role == "system":
        turn.add_system_content(content)


def blocks_of(message: Json, kind: str) -> list[Json]:
    return [block for block in as_dicts(message.get("content")) if block.get("type") == kind]


def add_notes(body: Json, notes: Mapping[int, str]) -> None:
    """Add each note as its own block if allowed, since the model trusts a result's text less."""
    messages = body["messages"]
    roles = column(messages, "role")
    for span, note in noted_spans(bounds_by_role(roles, "assistant"), notes):
        at = last_in(span, roles, ("user",))
        if at is None:
            # A system message may follow a user's, but may not come right before one.
            answer_end = last_in(span, roles, ("assistant",))
            at = span.start if answer_end is None else answer_end + 1
            messages.insert(at, {"role": "user", "content": []})
        answer = [
            block
            for position in span
            if roles[position] == "assistant"
            for block in as_dicts(opened(messages[position]).get("content"))
        ]
        append_block(_note_holder(edit(messages[at]), answer), {"type": "text", "text": note})


def _note_holder(message: Json, answer: list[Json]) -> Json:
    """Pick what takes the note: the message, or one of its results if it may hold only those."""
    results = blocks_of(message, "tool_result")
    for_code = [block.get("id") for block in answer if _is_called_by_code(block)]
    # An empty `answer` is one that the provider keeps, so we assume that it allows only results.
    if not results or (answer and not for_code and not _awaits_server_tool(answer)):
        return message
    for_model = [result for result in results if result.get("tool_use_id") not in for_code]
    return (for_model or results)[-1]


def _is_called_by_code(block: Json) -> bool:
    caller = as_dict(block.get("caller")).get("type")
    return block.get("type") == "tool_use" and caller not in (None, "direct")


def _awaits_server_tool(answer: list[Json]) -> bool:
    answered = {as_text(block.get("tool_use_id")) for block in answer}
    return any(
        block.get("type") in ("server_tool_use", "mcp_tool_use")
        and as_text(block.get("id")) not in answered
        for block in answer
    )


def content_blocks(holder: Json) -> list[Any]:
    """The content as a list that the provider accepts, which rules out an empty text block."""
    content = holder.get("content")
    if isinstance(content, str):
        return parts_of(content) if content.strip() else []
    if isinstance(content, list):
        return content
    return [] if content is None else [content]


def append_block(holder: Json, block: Json) -> None:
    holder["content"] = [*content_blocks(holder), block]


def recover(body: Json, headers: Mapping[str, str], error: bytes) -> dict[str, str] | None:
    """Have signed thinking dropped, if the provider refused it because a note before it is lost."""
    if _BINDING_ERROR not in error:
        return None
    thinking = as_dict(body.get("thinking"))
    if thinking.get("type") not in ("enabled", "adaptive"):
        # The provider can be asked to drop such thinking only while thinking is on.
        return {} if _remove_thinking(body) else None
    binding = as_dict(thinking.get("block_binding"))
    if binding.get("prefix_mismatch_behavior") == "drop_block":
        return None
    thinking["block_binding"] = {**binding, "prefix_mismatch_behavior": "drop_block"}
    betas = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",")]
    return {"anthropic-beta": ",".join(filter(None, dict.fromkeys([*betas, _BINDING_BETA])))}


def _remove_thinking(body: Json) -> bool:
    kept, changed = [], False
    for message in as_dicts(body.get("messages")):
        blocks = as_dicts(opened(message).get("content"))
        others = [block for block in blocks if block.get("type") not in THINKING_TYPES]
        if len(others) == len(blocks):
            kept.append(message)
            continue
        changed = True
        if others:
            kept.append({**message, "content": others})
    if changed:
        body["messages"] = kept
    return changed
