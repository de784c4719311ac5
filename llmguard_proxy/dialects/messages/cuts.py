"""Follows a Messages stream, and ends it early."""

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.content import THINKING_TYPES
from llmguard_proxy.dialects.interface import Transcript
from llmguard_proxy.dialects.messages.answers import output_of
from llmguard_proxy.dialects.messages.stops import closing_events, write_error
from llmguard_proxy.dialects.wire import as_dict
from llmguard_proxy.domain import Json, Usage


def transcript(body: Json) -> Transcript:
    return _Transcript(on_thread=isinstance(body.get("thread"), dict))


class _Transcript:
    stand_in = ""
    may_end_event = staticmethod(sse.may_end_event)
    split = staticmethod(sse.split_batches)

    def __init__(self, *, on_thread: bool) -> None:
        # A thread would go on from this message's id, which the provider may not have kept.
        self.can_finish = not on_thread
        self._blocks = 0  # begun so far

    def take(self, events: list[Json]) -> dict[str, str]:
        for event in events:
            if event.get("type") == "content_block_start":
                self._blocks += 1
                kind = as_dict(event.get("content_block")).get("type")
                self.can_finish &= kind in ("text", *THINKING_TYPES)
        return {"": "".join(map(output_of, events))}

    def finish(self, text: str, usage: Usage) -> bytes:
        stop = {"type": "content_block_stop", "index": self._blocks - 1}
        rest = closing_events(self._blocks, f"\n\n{text}", {"output_tokens": usage.output})
        return sse.write_named_events([stop, *rest])

    def fail(self, text: str) -> bytes:
        return b"event: error\ndata: %b\n\n" % write_error(402, "loop", text)
