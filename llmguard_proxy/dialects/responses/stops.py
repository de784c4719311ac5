"""Writes the proxy's own Responses answers, and keeps their ids from the provider."""

import time
from typing import Any

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.content import text_of
from llmguard_proxy.dialects.interface import OwnAnswer
from llmguard_proxy.dialects.lazy import may_be_ours, opened, plain
from llmguard_proxy.dialects.own_ids import (
    LOST_ANSWER,
    LOST_RESULT,
    gap_after,
    invent_id,
    is_own_id,
    read_gap,
)
from llmguard_proxy.dialects.responses.items import (
    call_id_of,
    is_output,
    is_part_of_answer,
    kind_of,
    kinds_of,
)
from llmguard_proxy.dialects.responses.requests import conversation_id, input_items
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, dumps
from llmguard_proxy.domain import SIGNATURE, Json

_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}
# A computer call can be answered with nothing but an image. This one is a single clear pixel.
_BLANK_SCREEN = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)
_LOST_OUTPUTS: dict[str, Json] = {
    "shell_call_output": {
        "output": [{"stdout": "", "stderr": LOST_RESULT, "outcome": {"type": "timeout"}}]
    },
    "apply_patch_call_output": {"status": "failed", "output": LOST_RESULT},
    "computer_call_output": {"output": {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}},
    "tool_search_output": {"execution": "client", "tools": []},
}


def write_answer(body: Json, path: str, text: str) -> OwnAnswer:
    response = {**own_response(body), "output": [own_message(text)]}
    next_previous = conversation_id(body) or response["id"]
    if body.get("stream") is not True:
        return OwnAnswer("application/json", dumps(response), next_previous)
    events = ({**event, "sequence_number": n} for n, event in enumerate(_events(response)))
    return OwnAnswer(sse.CONTENT_TYPE, sse.write_named_events(events), next_previous)


def own_message(text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    item = {"id": invent_id("msg"), "type": "message", "role": "assistant", "status": "completed"}
    return {**item, "content": [part]}


def own_response(body: Json) -> Json:
    previous, conversation = as_text(body.get("previous_response_id")), conversation_id(body)
    return {
        "id": invent_id("resp", gap_after(previous, _outputs(body) if previous else {})),
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": as_text(body.get("model")),
        "output": [],
        "error": None,
        "incomplete_details": None,
        "previous_response_id": previous or None,
        "conversation": {"id": conversation} if conversation else None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _NO_USAGE,
    }


def _events(response: Json) -> list[Json]:
    """List every event of a streamed answer. Leaving any out breaks some client."""
    begun: Json = {**response, "status": "in_progress", "output": [], "usage": None}
    return [
        {"type": "response.created", "response": begun},
        {"type": "response.in_progress", "response": begun},
        *message_events(response["output"][0], 0),
        {"type": "response.completed", "response": response},
    ]


def message_events(item: Json, index: int) -> list[Json]:
    [part] = item["content"]
    empty_item = {**item, "status": "in_progress", "content": []}
    place = {"item_id": item["id"], "output_index": index, "content_index": 0}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": empty_item},
        {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []},
        {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def _outputs(body: Json) -> dict[str, str]:
    """Find the outputs that answer the previous response's calls, not calls in this request."""
    items = list(map(opened, as_dicts(body.get("input"))))
    own_calls = {call_id_of(item) for item in items if not is_output(item)}
    outputs = {call_id_of(item): kind_of(item) for item in items if is_output(item)}
    return {call_id: kind for call_id, kind in outputs.items() if call_id not in own_calls}


def drop_own_ids(body: Json) -> bool:
    items = input_items(body)
    own_items = [item for item in may_be_ours(items, "id") if is_own_id(plain(item["id"]))]
    suspects = [*own_items, *may_be_ours(items, "content")]
    was_cut = any(_is_own_message(kind_of(item), item) for item in suspects) and _drop_cut_items(
        items
    )
    for item in own_items:
        if kind_of(item) == "item_reference":
            # A message takes its place, so the turns keep their indexes.
            item.update(type="message", role="assistant", content=LOST_ANSWER)
        item.pop("id", None)
    if not is_own_id(body.get("previous_response_id")):
        return was_cut or bool(own_items)
    _bridge_gap(body)
    return True


def _drop_cut_items(items: list[Any]) -> bool:
    """Keep only the text of an answer that we cut, since the provider may not know its items."""
    changed = in_cut_answer = False
    for at, kind in reversed(list(enumerate(kinds_of(items)))):
        item = as_dict(items[at])
        if _is_own_message(kind, item):
            in_cut_answer = True
        elif not (in_cut_answer and is_part_of_answer(kind)):
            in_cut_answer = False
        elif kind == "assistant":
            changed |= plain(item.pop("id", None)) is not None
        else:
            del items[at]
            changed = True
    return changed


def _is_own_message(kind: str, item: Json) -> bool:
    if kind == "assistant":  # Some clients send messages back without their ids.
        return text_of(plain(item.get("content"))).startswith(SIGNATURE)
    return kind == "item_reference" and is_own_id(plain(item.get("id")))


def _bridge_gap(body: Json) -> None:
    gap = read_gap(body["previous_response_id"])
    if not gap.previous:
        del body["previous_response_id"]
        return
    body["previous_response_id"] = gap.previous
    resent = _outputs(body)
    lost = [_lost_output(call, kind) for call, kind in gap.unanswered.items() if call not in resent]
    body["input"] = lost + input_items(body)


def _lost_output(call_id: str, kind: str) -> Json:
    id_field = "id" if kind == "local_shell_call_output" else "call_id"
    return {"type": kind, id_field: call_id, **_LOST_OUTPUTS.get(kind, {"output": LOST_RESULT})}
