"""Meters a stream of events while parsing as few of them as it can.

Nearly all events are a few characters of output. A dialect's reader names the marks of those
that matter, and only they are parsed. The newest bytes are kept aside, and are read only when
a stream ends without its closing event or its usage.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol

from llmguard_proxy.dialects import sse
from llmguard_proxy.dialects.interface import EventTooLarge
from llmguard_proxy.domain import Answer, Json

# Room for an event that carries several images.
MAX_EVENT_BYTES = 32 * 2**20
# The newest bytes tell how much of a stream is output. Thousands of streams may be open, so
# fewer are kept where they surely hold enough events.
_RECENT_BYTES = 32 * 2**10
_FEWER_BYTES, _ENOUGH_EVENTS = 8 * 2**10, 40


class Reader(Protocol):
    """What one dialect knows about its events."""

    MARKS: ClassVar[tuple[re.Pattern[bytes], ...]]  # of events with usage, a call or the end
    TEXT_MARK: ClassVar[re.Pattern[bytes] | None]  # of events with text, if `take` has none
    SUBSTANCE_MARK: ClassVar[re.Pattern[bytes]]  # of events for which `has_substance` may hold
    closed: bool

    def take(self, event: Json) -> None:
        """Each event with one of MARKS, in order."""

    def take_text(self, event: Json) -> str:
        """Each event with TEXT_MARK, in order, until there is text enough."""

    def has_substance(self, event: Json) -> bool:
        """The event gives the client something, or a reason for giving nothing."""

    def is_ending(self, event: Json) -> bool: ...

    def output_chars(self, event: Json) -> int: ...

    def answer(self, text: str, *, whole: bool) -> Answer: ...


class _Batch(dict[tuple[int, int], Json]):
    """Some whole events, by their start and end. Each is parsed when it is first asked for."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __missing__(self, span: tuple[int, int]) -> Json:
        event = self[span] = sse.read_event(self.data[span[0] : span[1]])
        return event

    def marked(self, mark: re.Pattern[bytes]) -> Iterator[Json]:
        return (self[span] for span in sse.spans_with(mark, self.data))


class EventMeter:
    def __init__(
        self, reader: Reader, text_chars: int, hide: Callable[[Json], bool] | None = None
    ) -> None:
        self._reader, self._hide = reader, hide
        self._partial = bytearray()
        self._text: list[str] = []
        self._chars_wanted = text_chars
        self._recent: deque[bytes] = deque()
        self._recent_bytes = self._all_bytes = 0
        self._has_substance = self._flushed = False

    @property
    def closed(self) -> bool:
        return self._reader.closed

    @property
    def whole(self) -> bool:
        return self.closed or any(map(self._reader.is_ending, self._recent_events()))

    def feed(self, chunk: bytes) -> bytes:
        events = self._complete(chunk)
        shown = self._read(events) if events else b""
        # Part of an event waits for the rest only if it might have to be hidden.
        return shown if self._hide else chunk

    def flush(self) -> bytes:
        rest = bytes(self._partial)
        self._partial.clear()
        self._flushed = True
        shown = self._read(rest) if rest else b""
        return shown if self._hide else b""

    def answer(self) -> Answer:
        answer = self._reader.answer("".join(self._text), whole=self.whole)
        answer.empty = not (self._has_substance or answer.pending) and (self._flushed or self.whole)
        if answer.usage is None or not answer.usage.total or not answer.usage_is_final:
            answer.failed = any(map(_is_error, self._recent_events()))
            recent = sum(map(self._reader.output_chars, self._recent_events()))
            answer.output_chars = recent * self._all_bytes // max(self._recent_bytes, 1)
        return answer

    def _complete(self, chunk: bytes) -> bytes:
        """Take a chunk, and give the events that it completes."""
        partial = self._partial
        if not partial and chunk.endswith(b"\n\n") and len(chunk) <= MAX_EVENT_BYTES:
            return chunk
        searched = max(len(partial) - 2, 0)  # a blank line may straddle two chunks
        partial += chunk
        if len(partial) > MAX_EVENT_BYTES and sse.longest_event(partial) > MAX_EVENT_BYTES:
            partial.clear()
            raise EventTooLarge(f"one event of the stream is over {MAX_EVENT_BYTES >> 20} MiB")
        end = sse.last_boundary(partial, searched, len(partial))
        if end == searched:
            return b""
        events = bytes(partial[:end])
        del partial[:end]
        return events

    def _read(self, events: bytes) -> bytes:
        """Read whole events, and give them back without the hidden ones."""
        self._remember(events)
        reader, batch = self._reader, _Batch(events)
        self._has_substance = self._has_substance or self._find_substance(batch)
        if self._chars_wanted > 0 and reader.TEXT_MARK:
            self._read_text(reader.TEXT_MARK, batch)
        spans: set[tuple[int, int]] = set()
        for mark in reader.MARKS:
            spans.update(sse.spans_with(mark, events))
        return self._read_marked(batch, sorted(spans)) if spans else events

    def _find_substance(self, batch: _Batch) -> bool:
        marked = batch.marked(self._reader.SUBSTANCE_MARK)
        return any(_is_error(event) or self._reader.has_substance(event) for event in marked)

    def _read_text(self, mark: re.Pattern[bytes], batch: _Batch) -> None:
        for event in batch.marked(mark):
            self._text.append(text := self._reader.take_text(event))
            self._chars_wanted -= len(text)
            if self._chars_wanted <= 0:
                return

    def _read_marked(self, batch: _Batch, spans: list[tuple[int, int]]) -> bytes:
        events, shown, resume = batch.data, [], 0
        for start, end in spans:
            self._reader.take(event := batch[start, end])
            if self._hide and self._hide(event):
                shown.append(events[resume:start])
                resume = end
        return b"".join([*shown, events[resume:]])

    def _remember(self, events: bytes) -> None:
        self._recent.append(events)
        self._all_bytes += len(events)
        self._recent_bytes += len(events)
        while self._can_forget_oldest():
            self._recent_bytes -= len(self._recent.popleft())

    def _can_forget_oldest(self) -> bool:
        wanted = _FEWER_BYTES if len(self._recent) > _ENOUGH_EVENTS else _RECENT_BYTES
        return self._recent_bytes - len(self._recent[0]) >= wanted

    def _recent_events(self) -> Iterator[Json]:
        for events in reversed(self._recent):
            yield from sse.read_backwards(events)


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")
