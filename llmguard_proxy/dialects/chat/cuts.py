"""Follows a Chat Completions stream, and ends it early."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter

import msgspec

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.chat.output import Choice, choices_of, output_of
from llmguard_proxy.dialects.chat.stops import write_error
from llmguard_proxy.dialects.interface import Transcript
from llmguard_proxy.dialects.wire import as_dict
from llmguard_proxy.domain import Json, Usage


class _Chunk(msgspec.Struct, gc=False):
    choices: list[Choice] = []


_NAMED_WITHIN = 8  # events
_CHUNKS = msgspec.json.Decoder(_Chunk)


def transcript(body: Json) -> Transcript:
    return _Transcript(bool(as_dict(body.get("stream_options")).get("include_usage")))


class _Transcript:
    stand_in = ""
    may_end_event = staticmethod(sse.may_end_event)

    def __init__(self, wants_usage: bool) -> None:
        self.can_finish = True
        self._wants_usage = wants_usage
        self._named: Json = {}  # an early event, for the answer's id and model
        self._open: dict[str, object] = {}  # the index of each choice that has not finished

    def split(self, data: bytes, size: int) -> Iterator[tuple[int, list[_Chunk]]]:
        if not self._named.get("id"):  # Azure's first events have an empty one.
            for _, event in islice(sse.split_events(data), _NAMED_WITHIN):
                if event.get("choices") and not self._named.get("id"):
                    self._named = event
        return sse.split_batches(data, size, _CHUNKS, lambda e: _Chunk(choices_of(e, "delta")))

    def take(self, events: list[_Chunk]) -> dict[str, str]:
        choices = [choice for chunk in events for choice in chunk.choices]
        output: dict[str, str] = {}
        for index, run in groupby(choices, attrgetter("index")):
            name = str(index or 0)
            output[name] = output.get(name, "") + self._take_run(index or 0, list(run))
        return output

    def _take_run(self, index: object, run: list[Choice]) -> str:
        """Take pieces of one choice that came in a row, and give their output."""
        if run[-1].finish_reason:
            self._open.pop(str(index), None)
        else:
            self._open[str(index)] = index
        calling = [d for each in run if (d := each.delta) and (d.tool_calls or d.function_call)]
        self.can_finish &= not any(delta.calls() for delta in calling)
        return "".join([output_of(each) for each in run if not each.finish_reason])

    def finish(self, text: str, usage: Usage) -> bytes:
        head = {name: self._named.get(name) for name in ("id", "object", "created", "model")}
        chunks: list[Json] = [
            {**head, "choices": [{"index": index, "delta": delta, "finish_reason": reason}]}
            for index in self._open.values()
            for delta, reason in (({"content": f"\n\n{text}"}, None), ({}, "stop"))
        ]
        if self._wants_usage:
            figures = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
            chunks.append(
                {**head, "choices": [], "usage": {**figures, "total_tokens": usage.total}}
            )
        return sse.write_events(chunks) + b"data: [DONE]\n\n"

    def fail(self, text: str) -> bytes:
        return b"data: %b\n\n" % write_error(402, "loop", text)
