"""A recorded run, in no format."""

from typing import Literal

from msgspec import Struct

from llmguard_proxy.domain import Turn

Label = Literal["healthy", "stuck"]


class Recording(Struct, kw_only=True):
    """The request for turn N holds `turns[: N + 1]`, since `turns[0]` is the opening."""

    name: str
    line: int
    turns: list[Turn]
    tools: frozenset[str] | None = None
    seconds: dict[int, float] = {}  # from each turn's answer to the next request, where known
    compactions: set[int] = set()  # the turns after which the history was compacted
    system_chars: int = 0
    label: Label | None = None
    onset: int = 0  # of a stuck run: the turn at which the waste begins
