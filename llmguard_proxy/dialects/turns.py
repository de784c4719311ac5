"""A history cut into turns, each read only when it is asked for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count, repeat
from operator import eq, gt
from typing import Any, overload

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.dialects.content import join_media, media_of, texts_of
from llmguard_proxy.dialects.lazy import opened, plain
from llmguard_proxy.domain import Json, ToolCall, ToolResult, Turn

# Turns that were read are remembered up to this much text, besides the first and the last. One
# emoji makes a string take four bytes for each character, so a long history cannot all be kept.
REMEMBERED_CHARS = 2**21


class TurnBuilder(Struct):
    """A turn, as a dialect gathers it from the items of a history."""

    text: str = ""
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    said: list[str] = []
    shown: list[str] = []  # digests of the images and files in the user's messages
    has_more: bool = False
    instructed: list[str] = []
    is_first: bool = False  # what the system says before any answer is the system prompt

    def add_system_content(self, content: object) -> None:
        if not self.is_first:
            self.instructed += texts_of(content)

    def add_user_content(self, content: object) -> None:
        self.said += texts_of(content)
        self.shown += media_of(content)

    def finish(self) -> Turn:
        said = list(filter(None, self.said))
        last_said = said[-1] if said else ""
        # Where a result cannot hold an image, agents send their screenshot as the user. Without
        # it, steps that see different screens would look like repeats.
        if self.shown and self.results:
            last = self.results[-1]
            self.results[-1] = replace(last, media=join_media([last.media, *self.shown]))
        elif self.shown:
            said.insert(0, f"[media {join_media(self.shown)}]")
        calls, results, all_said = tuple(self.calls), tuple(self.results), "\n\n".join(said)
        instructed = "\n".join(self.instructed)
        return Turn(self.text, calls, results, all_said, last_said, self.has_more, instructed)


class Turns(Sequence[Turn]):
    def __init__(
        self,
        items: list[Any],
        bounds: list[int],
        gather: Callable[[TurnBuilder, Json], None],
        *,
        continues: bool = False,
    ) -> None:
        """`continues`: the items follow an answer that the provider keeps."""
        self._items, self._bounds, self._gather, self._continues = items, bounds, gather, continues
        self._indexes = range(len(bounds) - 1)
        self._read: dict[int, Turn] = {}
        self._chars = 0  # of the turns in `_read` that may be forgotten

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> Turn: ...
    @overload
    def __getitem__(self, index: slice) -> list[Turn]: ...
    def __getitem__(self, index: int | slice) -> Turn | list[Turn]:
        found = self._indexes[index]
        if isinstance(found, range):
            return [self[one] for one in found]
        return self._read.get(found) or self._open(found)

    def _open(self, index: int) -> Turn:
        ends = 0, len(self._indexes) - 1
        if self._chars > REMEMBERED_CHARS:
            self._read, self._chars = {at: self._read[at] for at in ends if at in self._read}, 0
        builder = TurnBuilder(is_first=not (index or self._continues))
        for item in self._items[self._bounds[index] : self._bounds[index + 1]]:
            self._gather(builder, opened(item))
        turn = self._read[index] = builder.finish()
        if index not in ends:
            self._chars += chars_in(turn)
        return turn

    def trailing(self, is_message: Callable[[object], bool] = bool) -> Sequence[Turn]:
        """Give a turn for each of the model's messages that come after the last whole turn."""
        start, end = self._bounds[-1], len(self._items)
        if start == end:
            return ()
        messages = [at for at in range(start, end) if is_message(self._items[at])]
        return Turns(self._items, [start, *messages[1:], end], self._gather)


def chars_in(turn: Turn) -> int:
    texts = [call.arguments for call in turn.calls] + [result.text for result in turn.results]
    return len(turn.text) + len(turn.said) + len(turn.instructed) + sum(map(len, texts))


def find_bounds(from_model: list[bool]) -> list[int]:
    """Find where each turn starts, and where the last one ends.

    An answer that nothing follows is a prefill, which the model is about to extend. It is no
    turn yet, so that turns never change and a note goes in before it.
    """
    begins_answer = map(gt, from_model, [False, *from_model])
    bounds = [0, *compress(count(), begins_answer)]
    if not from_model or not from_model[-1]:
        bounds.append(len(from_model))
    return bounds


def bounds_by_role(roles: list[Any], model_role: str) -> list[int]:
    return find_bounds([*map(eq, roles, repeat(model_role))])


def noted_spans(bounds: list[int], notes: Mapping[int, str]) -> Iterator[tuple[range, str]]:
    """Pair each note with its turn's positions, last first, so that inserting shifts no other."""
    for index in sorted(notes, reverse=True):
        if 0 <= index < len(bounds) - 1:
            yield range(bounds[index], bounds[index + 1]), notes[index]


def last_in(span: range, values: list[Any], wanted: tuple[object, ...]) -> int | None:
    return next((at for at in reversed(span) if values[at] in wanted), None)


def leading_system_texts(items: list[Any]) -> Iterator[str]:
    """Yield the system prompt of OpenAI's APIs, less later system messages, which often change."""
    for item in items:
        if not isinstance(item, dict) or plain(item.get("role")) not in ("system", "developer"):
            return
        yield from texts_of(plain(item.get("content")))
