"""Reads and changes Chat Completions requests."""

from collections.abc import Mapping

from llmguard_proxy.dialects.compaction import asks_for_summary
from llmguard_proxy.dialects.content import (
    demands_format,
    demands_tool,
    is_text,
    read_call,
    read_result,
    text_of,
)
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.dialects.lazy import column, edit
from llmguard_proxy.dialects.turns import (
    TurnBuilder,
    Turns,
    bounds_by_role,
    last_in,
    leading_system_texts,
    noted_spans,
)
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text
from llmguard_proxy.domain import Conversation, Json, ToolCall


def read(body: Json, path: str, headers: Mapping[str, str]) -> Conversation:
    messages = body.get("messages")
    if not isinstance(messages, list):
        raise UnknownShape("`messages` is not a list")
    turns = Turns(messages, bounds_by_role(column(messages, "role"), "assistant"), gather)
    names = _tool_names(body)
    return Conversation(
        model=as_text(body.get("model")) or _deployment(path),
        turns=turns,
        system=lambda: "\n".join(leading_system_texts(messages)),
        tool_names=names,
        tools=frozenset(names) if names and all(names) else None,
        streamed=body.get("stream") is True,
        structured=lambda: (
            demands_format(body.get("response_format"))
            or demands_tool(body.get("tool_choice") or body.get("function_call"))
        ),
        compaction=asks_for_summary(turns[-1].last_said),
        trailing=turns.trailing(),
    )


def _deployment(path: str) -> str:
    """Read the model from an Azure path; such a body need not name one."""
    return path.partition("?")[0].partition("/deployments/")[2].partition("/")[0]


def _tool_names(body: Json) -> list[str]:
    """List the tools' names, with an empty one for each built-in tool."""
    tools = as_dicts(body.get("tools"))
    tools += [{"function": function} for function in as_dicts(body.get("functions"))]
    return [as_text(as_dict(t.get("function") or t.get("custom")).get("name")) for t in tools]


def gather(turn: TurnBuilder, message: Json) -> None:
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        turn.text += text_of(content)
        turn.calls += map(read_tool_call, tool_calls(message))
    elif role in ("tool", "function"):
        turn.results.append(read_result(message.get("tool_call_id"), content))
    elif role == "user":
        turn.add_user_content(content)
    elif role in ("system", "developer"):
        turn.add_system_content(content)


def tool_calls(message: Json) -> list[Json]:
    """The message's calls, with the older `function_call` in the newer form."""
    calls = as_dicts(message.get("tool_calls"))
    if not calls and as_dict(message.get("function_call")):
        return [{"function": message["function_call"]}]
    return calls


def read_tool_call(call: Json) -> ToolCall:
    if custom := as_dict(call.get("custom")):
        return ToolCall(*map(as_text, (call.get("id"), custom.get("name"), custom.get("input"))))
    function = as_dict(call.get("function"))
    return read_call(call.get("id"), function.get("name"), function.get("arguments"))


def add_notes(body: Json, notes: Mapping[int, str]) -> None:
    """Append each note to a message: some servers refuse a new user message in that place."""
    messages = body["messages"]
    roles = column(messages, "role")
    for span, note in noted_spans(bounds_by_role(roles, "assistant"), notes):
        at = last_in(span, roles, ("tool", "function", "user"))
        if at is None or not isinstance(edit(messages[at]).get("content"), str | list | None):
            messages.insert(span.stop, {"role": "user", "content": note})
        else:
            messages[at]["content"] = _with_note(messages[at].get("content"), note)


def _with_note(content: str | list[Json] | None, note: str) -> str | list[Json]:
    if not isinstance(content, list):
        return f"{content}\n\n{note}" if content else note
    # The same text as for a plain string, in case the client switches between the two.
    if content and is_text(last := as_dict(content[-1])):
        return [*content[:-1], {**last, "text": _with_note(last["text"], note)}]
    return [*content, {"type": "text", "text": note}]


def ask_for_usage(body: Json) -> bool:
    options = body.get("stream_options")
    if body.get("stream") is not True or not isinstance(options, dict | None):
        return False
    if options and options.get("include_usage"):
        return False
    body["stream_options"] = {**(options or {}), "include_usage": True}
    return True
