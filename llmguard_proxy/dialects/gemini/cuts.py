"""Follows a generateContent stream, as events or as an array, and ends it early."""

from collections import defaultdict
from collections.abc import Iterator

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.gemini.arrays import is_array, split_elements
from llmguard_proxy.dialects.gemini.envelopes import unwrap, wrap
from llmguard_proxy.dialects.gemini.requests import field, parts_of
from llmguard_proxy.dialects.gemini.stops import write_error
from llmguard_proxy.dialects.interface import Transcript
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, dumps
from llmguard_proxy.domain import Json, Usage


def transcript(body: Json, *, envelope: str = "") -> Transcript:
    return _Transcript(envelope)


class _Transcript:
    stand_in = ""

    def __init__(self, envelope: str) -> None:
        self._envelope = envelope
        self.can_finish = True
        self._is_array: bool | None = None
        self._latest: Json = {}
        self._open: dict[str, object] = {}  # the index of each candidate that has not finished

    def may_end_event(self, chunk: bytes) -> bool:
        return b"}" in chunk or sse.may_end_event(chunk)

    def split(self, data: bytes, size: int) -> Iterator[tuple[int, list[Json]]]:
        if self._is_array is None and data.strip():
            self._is_array = is_array(data)
        if self._is_array:
            return ((end, [element]) for end, element in split_elements(data))
        return sse.split_batches(data, size)

    def take(self, events: list[Json]) -> dict[str, str]:
        output: defaultdict[str, str] = defaultdict(str)
        for event in events:
            self._take_event(unwrap(event, self._envelope), output)
        return output

    def _take_event(self, event: Json, output: defaultdict[str, str]) -> None:
        for candidate in as_dicts(event.get("candidates")):
            self._latest, index = event, candidate.get("index") or 0
            parts = parts_of(candidate.get("content"))
            self.can_finish &= not any(field(part, "functionCall") for part in parts)
            if field(candidate, "finishReason"):
                self._open.pop(str(index), None)
            else:
                self._open[str(index)] = index
                output[str(index)] += "".join(map(_output_of, parts))

    def finish(self, text: str, usage: Usage) -> bytes:
        ending = {"content": {"role": "model", "parts": [{"text": f"\n\n{text}"}]}}
        endings = [{**ending, "finishReason": "STOP", "index": i} for i in self._open.values()]
        figures = {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.total,
        }
        last = {**self._latest, "candidates": endings, "usageMetadata": figures}
        return self._last(dumps(wrap(last, self._envelope)))

    def fail(self, text: str) -> bytes:
        return self._last(write_error(402, "loop", text))

    def _last(self, event: bytes) -> bytes:
        return (b",\r\n%b\n]" if self._is_array else b"data: %b\r\n\r\n") % event


def _output_of(part: Json) -> str:
    """Give a part's text, or its piece of a call. A call that comes whole is past cutting."""
    pieces = as_dicts(field(as_dict(field(part, "functionCall")), "partialArgs"))
    arguments = "".join(as_text(field(piece, "stringValue")) for piece in pieces)
    return as_text(part.get("text")) + arguments
