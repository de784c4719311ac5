"""Text, media and tool calls in the forms that the dialects share."""

from collections.abc import Iterable

from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, canonical, parse
from llmguard_proxy.domain import Json, ToolCall, ToolResult, digest

_TEXT_TYPES = ("text", "input_text", "output_text")
THINKING_TYPES = ("thinking", "redacted_thinking")
_MEDIA_TYPES = (
    *("image", "image_url", "input_image", "computer_screenshot"),
    *("file", "input_file", "document", "input_audio", "video_url"),
)
# The fields that lead from a part down to its bytes or their address, in any dialect.
_PAYLOAD_FIELDS = (
    *("source", "image_url", "file", "input_audio", "video_url", "inlineData", "inline_data"),
    *("fileData", "file_data", "data", "url", "file_url", "file_id", "fileUri", "file_uri"),
)


def parts_of(content: object) -> list[Json]:
    """Content as a list of parts, since clients switch between that and a plain string."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_dicts(content)


def is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_substantial(part: Json) -> bool:
    """Tell if a part of an answer is more than thinking or white space."""
    if part.get("type") in _TEXT_TYPES:
        return bool(as_text(part.get("text")).strip())
    return bool(part) and part.get("type") not in THINKING_TYPES


def texts_of(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in as_dicts(content) if is_text(part)]


def text_of(content: object) -> str:
    return content if isinstance(content, str) else "".join(texts_of(content))


def media_of(content: object) -> list[str]:
    parts = as_dicts(content)
    return [media_fingerprint(part) for part in parts if part.get("type") in _MEDIA_TYPES]


def media_fingerprint(part: Json) -> str:
    """Hash the image or file itself, whatever wraps it."""
    payload: object = part
    while isinstance(payload, dict):
        payload = next(filter(None, map(payload.get, _PAYLOAD_FIELDS)), None)
    if not isinstance(payload, str):
        return digest(canonical({**part, "cache_control": None}))
    return digest(payload.partition(",")[2] if payload.startswith("data:") else payload)


def join_media(fingerprints: Iterable[str]) -> str:
    found = [one for one in fingerprints if one]
    return digest(*found) if len(found) > 1 else "".join(found)


def read_result(call_id: object, content: object, *, failed: bool = False) -> ToolResult:
    if isinstance(content, str):
        return ToolResult(as_text(call_id), content, failed)
    parts = as_dicts(content)
    if content is not None and not parts and content != []:
        return ToolResult(as_text(call_id), canonical(content), failed)
    # Parts of unknown types count as media, or results that differ only there would look alike.
    media = join_media(media_fingerprint(part) for part in parts if not is_text(part))
    return ToolResult(as_text(call_id), "\n".join(texts_of(parts)), failed, media)


def read_call(call_id: object, name: object, arguments: object) -> ToolCall:
    """Read a call, and give its JSON arguments one spelling, whether a value or text."""
    if isinstance(arguments, str) and (value := parse(arguments or "{}")) is not None:
        arguments = value
    if not isinstance(arguments, str):
        arguments = canonical({} if arguments is None else arguments)
    return ToolCall(as_text(call_id), as_text(name), arguments)


def demands_format(output_format: object) -> bool:
    return as_dict(output_format).get("type") not in (None, "text")


def demands_tool(tool_choice: object) -> bool:
    """Tell if an OpenAI request forces a tool call. Mistral says "any" for "required"."""
    if not isinstance(tool_choice, dict):
        return tool_choice in ("required", "any")
    if tool_choice.get("type") == "allowed_tools":
        return as_dict(tool_choice.get("allowed_tools", tool_choice)).get("mode") == "required"
    return bool(tool_choice) and tool_choice.get("type") not in ("auto", "none")
