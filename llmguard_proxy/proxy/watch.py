"""Watches a streamed reply for a runaway, and writes the ending of one that is cut."""

from collections import defaultdict

from llmguard_proxy.dialects.interface import Transcript
from llmguard_proxy.domain import CHARS_PER_TOKEN, Usage
from llmguard_proxy.guards.replies import Repetition

# The bytes that may wait unread. Their text takes a tenth of the room.
WAITING_BYTES = 8 * 2**10
# Far from the limit, events are parsed this many bytes at a time.
_BATCH_BYTES = 16 * 2**10


class Watch:
    """Reads a copy of the stream, when enough has gathered to reach the limit or to save memory.

    A character takes at least a byte. So a short reply is never read, and the event that reaches
    the limit always ends in the newest chunk, which the client has not been sent yet.
    """

    def __init__(self, transcript: Transcript, limit: int, *, structured: bool) -> None:
        self.limit, self.stand_in = limit, transcript.stand_in
        self._transcript, self._structured = transcript, structured
        self._choices: defaultdict[str, Repetition] = defaultdict(Repetition)
        self._unread = bytearray()
        self._room = limit  # the fewest further characters that could reach the limit
        self._chars = 0

    def feed(self, chunk: bytes) -> int | None:
        """Take the next chunk. If the reply runs away in it, say where that event ends."""
        sent = len(self._unread)
        self._unread += chunk
        is_due = sent > WAITING_BYTES or len(self._unread) >= self._room
        if not (is_due and self._transcript.may_end_event(chunk)):
            return None
        data, start = bytes(self._unread), 0
        for end, events in self._transcript.split(data, _BATCH_BYTES):
            if self._has_room_for(end - start):
                self._add(self._transcript.take(events))
            elif cut := self._find_cut(data[start:end], sent - start):
                return start + cut - sent
            start = end
        del self._unread[:start]
        return None

    def _has_room_for(self, chars: int) -> bool:
        """Say whether this many more characters cannot reach the limit, judging if need be."""
        if chars >= self._room:
            for repetition in self._choices.values():
                repetition.stale_chars()
            self._measure_room()
        return chars < self._room

    def _measure_room(self) -> None:
        doubtful = [repetition.doubtful_chars for repetition in self._choices.values()]
        self._room = self.limit - max(doubtful, default=0)

    def _find_cut(self, batch: bytes, sent: int) -> int | None:
        """Take the events singly, up to the end of an unsent one that reaches the limit."""
        for end, event in self._transcript.split(batch, 0):
            output = self._transcript.take(event)
            # One huge piece may be a finished answer. It is a runaway only if more follows.
            going_on = [
                choice
                for choice, text in output.items()
                if text and (len(text) < self.limit or self._has_run_away(choice))
            ]
            self._add(output)
            if end > sent and any(map(self._has_run_away, going_on)):
                return end
        return None

    def _has_run_away(self, choice: str) -> bool:
        return self._choices[choice].stale_chars() >= self.limit

    def _add(self, output: dict[str, str]) -> None:
        for choice, text in output.items():
            self._chars += len(text)
            self._choices[choice].add(text)
        self._measure_room()

    def usage(self, early: Usage) -> Usage:
        """Raise the provider's early figures to an estimate of all the output."""
        output = -(-self._chars // CHARS_PER_TOKEN)
        return early.plus(Usage(output=max(0, output - early.output)))

    def ending(self, text: str, usage: Usage, *, reject: bool) -> bytes:
        """Write the end of the stream: as an answer, unless a program could act on a broken one."""
        if reject or self._structured or not self._transcript.can_finish:
            return self._transcript.fail(text)
        return self._transcript.finish(text, usage)
