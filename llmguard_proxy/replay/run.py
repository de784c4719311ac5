"""A recorded run, whatever format it was read from."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from llmguard_proxy.domain import Turn

Label = Literal["healthy", "stuck"]

# An answer that comes this often is more than a coincidence.
REPEATS = 3


class Recording(Struct, kw_only=True):
    """The request for turn N holds `turns[: N + 1]`, since `turns[0]` is the opening."""

    name: str
    line: int
    turns: list[Turn]
    tools: frozenset[str] | None = None
    seconds: dict[int, float] = {}  # from each turn's answer to the next request, where known
    input_tokens: dict[int, int] = {}  # of the request for each turn, cached or not, where known
    answer_seconds: dict[int, float] = {}  # from each turn's request to its answer, where known
    replies: dict[int, str] = {}  # all that the model wrote for each request, thinking included
    resends: set[int] = set()  # the turns that are an empty answer, with nothing sent after it
    # The turns after which the history was compacted, with what the user had said by each time.
    compactions: dict[int, list[str]] = {}
    system_chars: int = 0
    label: Label | None = None
    onset: int = 0  # of a stuck run: the turn at which the waste begins

    def repeats_untimed(self) -> bool:
        """Tell whether an answer with no call keeps coming back, before pauses that are unknown."""
        answers = Counter(
            turn.text.strip()
            for index, turn in enumerate(self.turns)
            if index and not turn.calls and index not in self.seconds
        )
        return max(answers.values(), default=0) >= REPEATS
