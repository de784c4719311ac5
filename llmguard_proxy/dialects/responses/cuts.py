"""Follows a Responses stream, and ends it early."""

from collections.abc import Iterator
from itertools import groupby
from operator import methodcaller

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.interface import Transcript
from llmguard_proxy.dialects.responses.stops import message_events, own_message, own_response
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text
from llmguard_proxy.domain import Json, Usage

# For each kind of text that streams: the item's list that holds it, its type there, its field.
_PARTS = {
    "response.output_text.delta": ("content", "output_text", "text"),
    "response.refusal.delta": ("content", "refusal", "refusal"),
    "response.reasoning_text.delta": ("content", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_text", "text"),
}
_PART_EVENTS = {"content": "response.content_part", "summary": "response.reasoning_summary_part"}
_PLACE = ("item_id", "output_index", "content_index", "summary_index")
# Codex sends the request again after any code that does not blame the request.
_FINAL_CODE = "invalid_prompt"


def transcript(body: Json) -> Transcript | None:
    return None if body.get("background") is True else _Transcript(own_response(body))


class _Transcript:
    may_end_event = staticmethod(sse.may_end_event)
    split = staticmethod(sse.split_batches)

    def __init__(self, own: Json) -> None:
        self._own = own
        self.stand_in: str = own["id"]
        self._response: Json = {}
        self._done: list[Json] = []
        self._open: list[Json] = []
        self._delta: Json = {}  # the newest
        self._pieces: list[str] = []  # of the open part
        self._has_call = False
        self._sequence = 0

    @property
    def can_finish(self) -> bool:
        return not self._has_call and len(self._open) < 2 and self._delta["type"] in _PARTS

    def take(self, events: list[Json]) -> dict[str, str]:
        runs = groupby(events, methodcaller("get", "type"))
        return {"": "".join([self._take_run(as_text(kind), list(run)) for kind, run in runs])}

    def _take_run(self, kind: str, run: list[Json]) -> str:
        """Take events of one kind that came in a row, and give their output."""
        number = run[-1].get("sequence_number")
        self._sequence = number + 1 if isinstance(number, int) else self._sequence + len(run)
        if kind.endswith(".delta") and kind != "response.audio.delta":
            self._delta, text = run[-1], "".join([as_text(event.get("delta")) for event in run])
            if kind in _PARTS:
                self._pieces.append(text)
            return text
        for event in run:
            self._follow(kind, event)
        return ""

    def _follow(self, kind: str, event: Json) -> None:
        item = as_dict(event.get("item"))
        if kind == "response.created":
            self._response = as_dict(event.get("response"))
        elif kind == "response.output_item.added":
            self._open.append(item)
            self._has_call |= "call_id" in item or item.get("type") == "mcp_approval_request"
        elif kind == "response.output_item.done":
            self._done.append(item)
            self._open = [one for one in self._open if one.get("id") != item.get("id")]
        for holder, name in _PART_EVENTS.items():
            if kind == f"{name}.done" and self._open:
                self._add_part(holder, as_dict(event.get("part")))
        if kind.endswith(".done"):
            self._pieces.clear()

    def _add_part(self, holder: str, part: Json) -> None:
        self._open[-1][holder] = [*as_dicts(self._open[-1].get(holder)), part]

    def finish(self, text: str, usage: Usage) -> bytes:
        closing = list(self._close_item()) if self._open else []
        earlier, message = self._done + self._open, own_message(text)
        figures = {
            **self._own["usage"],
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cached_input, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "total_tokens": usage.total,
        }
        response = self._ended(status="completed", output=[*earlier, message], usage=figures)
        last = {"type": "response.completed", "response": response}
        return self._write([*closing, *message_events(message, len(earlier)), last])

    def _close_item(self) -> Iterator[Json]:
        holder, kind, field = _PARTS[self._delta["type"]]
        place = {name: self._delta[name] for name in _PLACE if name in self._delta}
        said: Json = {field: "".join(self._pieces)}
        part: Json = {"type": kind, **said}
        if kind == "output_text":
            said["logprobs"], part["annotations"] = [], []
        self._add_part(holder, part)
        [item] = self._open
        item["status"] = "incomplete"
        yield {"type": self._delta["type"].replace(".delta", ".done"), **place, **said}
        yield {"type": f"{_PART_EVENTS[holder]}.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": len(self._done), "item": item}

    def fail(self, text: str) -> bytes:
        failed = self._ended(status="failed", error={"code": _FINAL_CODE, "message": text})
        # OpenAI's SDKs raise only for an error at the top of an event.
        error = {"message": text, "type": "invalid_request_error", "param": None, "code": "loop"}
        last = {"type": "response.failed", "response": failed, "error": error}
        if any("call_id" in item for item in self._done):
            return self._write([last])  # A whole call must be followed by its result.
        # Codex keeps the finished items of a failed response. Our message marks them as cut.
        index = len(self._done) + len(self._open)
        return self._write([*message_events(own_message(text), index), last])

    def _ended(self, **fields: object) -> Json:
        return {**self._own, **self._response, **fields}

    def _write(self, events: list[Json]) -> bytes:
        numbered = enumerate(events, self._sequence)
        return sse.write_named_events({**event, "sequence_number": n} for n, event in numbered)
