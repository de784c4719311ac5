"""Reads a long history in a worker thread, without holding up the event loop.

A thread alone is not enough. The loop must win the interpreter's lock back after every system
call, and beside a busy thread that has taken it over a second. So the thread takes turns with it.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar, overload

from msgspec.structs import replace

from llmguard_proxy.dialects.turns import chars_in
from llmguard_proxy.domain import Conversation, Turn

T = TypeVar("T")

# The thread reads this much, a few milliseconds' work, and then waits until the loop has served
# all that was ready. A turn costs some time however short it is.
SLICE_CHARS = 2**15
CHARS_PER_TURN = 500
# It waits no longer than this, in case the loop has stopped.
WAIT_SECONDS = 1.0


async def in_thread(work: Callable[[Conversation], T], conversation: Conversation) -> T:
    turns = _PacedTurns(conversation.turns, asyncio.get_running_loop())
    return await asyncio.to_thread(work, replace(conversation, turns=turns))


class _PacedTurns(Sequence[Turn]):
    """Turns for a worker thread, which gives way to the loop between one and the next."""

    def __init__(self, turns: Sequence[Turn], loop: asyncio.AbstractEventLoop) -> None:
        self._turns, self._loop = turns, loop
        self._chars = 0  # read since it last gave way

    def __len__(self) -> int:
        return len(self._turns)

    @overload
    def __getitem__(self, index: int) -> Turn: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Turn]: ...
    def __getitem__(self, index: int | slice) -> Turn | Sequence[Turn]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        if self._chars > SLICE_CHARS:
            served = threading.Event()
            self._loop.call_soon_threadsafe(served.set)
            served.wait(WAIT_SECONDS)
            self._chars = 0
        turn = self._turns[index]
        self._chars += CHARS_PER_TURN + chars_in(turn)
        return turn
