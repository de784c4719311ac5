"""Writes the proxy's own Messages answers and errors, and keeps their ids from the provider."""

from itertools import compress

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.interface import OwnAnswer
from llmguard_proxy.dialects.lazy import column, edit, may_be_ours, opened
from llmguard_proxy.dialects.messages.requests import blocks_of, content_blocks, previous_id
from llmguard_proxy.dialects.own_ids import LOST_RESULT, gap_after, invent_id, is_own_id, read_gap
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, dumps
from llmguard_proxy.domain import SIGNATURE, Json, Refusal

_NO_THREAD = (
    f"{SIGNATURE} This thread was stopped before it reached the provider; "
    'send the whole conversation again with thread: {"type": "create"}.'
)
_NO_USAGE = {
    "input_tokens": 0,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 0,
    "output_tokens": 0,
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def write_answer(body: Json, path: str, text: str) -> OwnAnswer:
    own_id = invent_id("msg", gap_after(previous_id(body), _opening_results(body)))
    message = {
        "id": own_id,
        "type": "message",
        "role": "assistant",
        "model": as_text(body.get("model")),
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": _NO_USAGE,
    }
    if body.get("stream") is True:
        return OwnAnswer(sse.CONTENT_TYPE, sse.write_named_events(_events(message, text)), own_id)
    return OwnAnswer("application/json", dumps(message), own_id)


def _events(message: Json, text: str) -> list[Json]:
    start = {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    return [start, *closing_events(0, text, _NO_USAGE)]


def closing_events(index: int, text: str, usage: Json) -> list[Json]:
    """List the events of a last block of text, and of the message's end."""
    at, ending = {"index": index}, {"stop_reason": "end_turn", "stop_sequence": None}
    return [
        {"type": "content_block_start", **at, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", **at},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def write_error(status: int, code: str, message: str) -> bytes:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    error = {"type": kind, "message": message, "code": code, "details": {"error_code": code}}
    return dumps({"type": "error", "error": error})


def _opening_results(body: Json) -> dict[str, str]:
    """The results that answer the calls of the message that the thread goes on from."""
    return {
        as_text(result.get("tool_use_id")): "tool_result"
        for message in as_dicts(body.get("messages"))[:1]
        for result in blocks_of(opened(message), "tool_result")
    }


def drop_own_ids(body: Json) -> bool:
    diagnostics = as_dict(body.get("diagnostics"))
    in_diagnostics = is_own_id(diagnostics.get("previous_message_id"))
    if in_diagnostics:
        diagnostics["previous_message_id"] = None
    cut = _cut_answers(body.get("messages"))
    for message in map(edit, cut):
        message["content"] = [block for block in message["content"] if not _is_refused(block)]
    if not is_own_id(previous_id(body)):
        return in_diagnostics or bool(cut)
    _bridge_gap(body)
    return True


def _cut_answers(messages: object) -> list[Json]:
    if not isinstance(messages, list):
        return []
    answers = list(compress(messages, [role == "assistant" for role in column(messages, "role")]))
    return [answer for answer in may_be_ours(answers, "content") if _was_cut(opened(answer))]


def _was_cut(answer: Json) -> bool:
    """Tell if we cut this answer and left a refused block. Some servers never sign thinking."""
    content = answer.get("content")
    return (
        isinstance(content, list)
        and any(as_text(as_dict(b).get("text")).lstrip().startswith(SIGNATURE) for b in content)
        and any(map(_is_refused, content))
    )


def _is_refused(block: object) -> bool:
    """Tell if a block is thinking with no signature, or text that is only white space."""
    fields = as_dict(block)
    if fields.get("type") == "thinking":
        return not fields.get("signature")
    return fields.get("type") == "text" and not as_text(fields.get("text")).strip()


def _bridge_gap(body: Json) -> None:
    gap = read_gap(previous_id(body))
    if not gap.previous:
        # The provider's own answer to a lost thread, on which its SDK sends the history again.
        raise Refusal(404, "thread_not_found", _NO_THREAD)
    body["thread"]["previous_message_id"] = gap.previous
    resent = _opening_results(body)
    lost = [
        {"type": "tool_result", "tool_use_id": call_id, "content": LOST_RESULT}
        for call_id in gap.unanswered
        if call_id not in resent
    ]
    if lost and isinstance(messages := body.get("messages"), list):
        if not messages or edit(messages[0]).get("role") != "user":
            messages.insert(0, {"role": "user"})
        messages[0]["content"] = lost + content_blocks(messages[0])
