"""Reads and changes generateContent requests."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from llmguard_proxy.dialects.compaction import asks_for_summary
from llmguard_proxy.dialects.content import (
    join_media,
    media_fingerprint,
    read_call,
)
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.dialects.lazy import column, edit
from llmguard_proxy.dialects.turns import (
    TurnBuilder,
    Turns,
    bounds_by_role,
    last_in,
    noted_spans,
)
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, canonical
from llmguard_proxy.domain import Conversation, Json, ToolResult

_MODEL_IN_PATH = re.compile(r"/(?:models|tunedModels)/([^:?]+?)(?::|%3[Aa])")
_CLIENT_ROLES = ("user", "function", "tool", "", None)
_SCHEMA_FIELDS = ("responseSchema", "responseJsonSchema")
# A response must be an object, so SDKs put a tool's own value under one of these.
_WRAPPERS = ("output", "result", "content", "return_value", "response", "error")


def field(holder: Json, name: str) -> Any:
    return holder[name] if name in holder else holder.get(_snake_case(name))


@cache  # without it, reading a long history takes over three times as long
def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def _as_list(value: object) -> list[Any]:
    """Wrap a single object, which the API accepts wherever it takes a list."""
    if isinstance(value, dict):
        return [value]
    return value if isinstance(value, list) else []


def parts_of(content: object) -> list[Json]:
    return as_dicts(_as_list(as_dict(content).get("parts")))


def _request_of(body: Json) -> Json:
    """Unwrap the request that a token count may hold."""
    return as_dict(field(body, "generateContentRequest")) or body


def model_in(path: str) -> str:
    found = _MODEL_IN_PATH.search(path.partition("?")[0])
    return found[1] if found else ""


def is_streamed(path: str) -> bool:
    return path.partition("?")[0].lower().endswith("streamgeneratecontent")


def read(body: Json, path: str, headers: Mapping[str, str]) -> Conversation:
    request = _request_of(body)
    if not isinstance(request.get("contents"), list | dict):
        raise UnknownShape("`contents` is not a list")
    contents = _as_list(request["contents"])
    turns = Turns(contents, bounds_by_role(column(contents, "role"), "model"), gather)
    names = _tool_names(request)
    system = [as_text(part.get("text")) for part in parts_of(field(request, "systemInstruction"))]
    lists_every_tool = names and all(names) and not field(request, "cachedContent")
    return Conversation(
        model=model_in(path),
        turns=turns,
        system=lambda: "\n".join(system),
        tool_names=names,
        tools=frozenset(names) if lists_every_tool else None,
        streamed=is_streamed(path),
        structured=lambda: _demands_structure(request),
        compaction=asks_for_summary(turns[-1].last_said),
        resumes=bool(field(request, "continuationToken")),
        trailing=turns.trailing(),
    )


def _tool_names(request: Json) -> list[str]:
    """List the tools' names, with an empty one for each built-in tool."""
    names: list[str] = []
    for tool in as_dicts(_as_list(request.get("tools"))):
        functions = as_dicts(_as_list(field(tool, "functionDeclarations")))
        names += [as_text(function.get("name")) for function in functions]
        if len(tool) > bool(functions):
            names.append("")
    return names


def _demands_structure(request: Json) -> bool:
    config = as_dict(field(request, "generationConfig"))
    calling = as_dict(field(as_dict(field(request, "toolConfig")), "functionCallingConfig"))
    return (
        as_text(calling.get("mode")).upper() == "ANY"
        or field(config, "responseMimeType") not in (None, "", "text/plain")
        or any(field(config, name) for name in _SCHEMA_FIELDS)
    )


def gather(turn: TurnBuilder, content: Json) -> None:
    role = content.get("role")
    for part in parts_of(content):
        if role == "model":
            gather_answer(turn, part)
        elif role in _CLIENT_ROLES:
            _gather_reply(turn, part)


def gather_answer(turn: TurnBuilder, part: Json) -> None:
    if call := as_dict(field(part, "functionCall")):
        found = read_call(call.get("id"), call.get("name"), call.get("args"))
        turn.calls.append(replace(found, seal=_seal(part)))
    elif not part.get("thought"):
        turn.text += as_text(part.get("text"))
        turn.has_more |= "text" not in part


def _seal(part: Json) -> str:
    """Give a call's signature in one base64 alphabet, since Google's SDK switches between two."""
    signature = as_text(field(part, "thoughtSignature"))
    return signature.replace("-", "+").replace("_", "/").rstrip("=")


def _gather_reply(turn: TurnBuilder, part: Json) -> None:
    if result := as_dict(field(part, "functionResponse")):
        turn.results.append(_read_result(result))
    elif field(part, "inlineData") or field(part, "fileData"):
        turn.shown.append(media_fingerprint(part))
    else:
        turn.said.append(as_text(part.get("text")))


def _read_result(result: Json) -> ToolResult:
    value = result.get("response")
    fields = as_dict(value)
    # Some SDKs repeat the tool's name beside the value.
    names = [name for name in fields if name != "name" or fields[name] != result.get("name")]
    if len(names) == 1 and names[0] in _WRAPPERS:
        value = fields[names[0]]
    text = value if isinstance(value, str) else canonical(value)
    media = join_media(map(media_fingerprint, parts_of(result)))
    return ToolResult(as_text(result.get("id")), text, bool(fields.get("error")), media)


def add_notes(body: Json, notes: Mapping[int, str]) -> None:
    request = _request_of(body)
    contents = request["contents"] = _as_list(request["contents"])
    roles = column(contents, "role")
    for span, note in noted_spans(bounds_by_role(roles, "model"), notes):
        at = last_in(span, roles, _CLIENT_ROLES)
        if at is None or not parts_of(edit(contents[at])):
            contents.insert(span.stop, {"role": "user", "parts": [{"text": note}]})
        else:
            _add_note(contents[at], note)


def _add_note(content: Json, note: str) -> None:
    """Put the note inside a result, if any: beside one it would read as a new user turn."""
    results = [as_dict(field(part, "functionResponse")) for part in parts_of(content)]
    responses = [found["response"] for found in results if isinstance(found.get("response"), dict)]
    if responses and "llmguard" not in responses[-1]:
        responses[-1]["llmguard"] = note
    else:
        content["parts"] = [*_as_list(content["parts"]), {"text": note}]
