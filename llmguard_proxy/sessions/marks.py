"""Hashes by which a history is known again, since its content is never kept."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from llmguard_proxy.domain import OPENING_CHARS, Answer, Turn, digest

_SPELLING = attrgetter("id", "name", "arguments")


def anchor(turn: Turn) -> str:
    """The turn's answer alone: clients trim and restamp old results, but leave answers be."""
    return digest(turn.text, *map(" ".join, map(_SPELLING, turn.calls)))


def answer_mark(answer: Answer | Turn) -> str:
    """The same for an answer as the provider sent it and as the client sends it back."""
    if answer.calls:
        return digest(*[f"{c.id or c.seal} {c.name} {c.arguments}" for c in answer.calls])
    return digest(answer.text[:OPENING_CHARS].strip()[: OPENING_CHARS // 2])


def histories(turns: Sequence[Turn], scope: str) -> Iterator[str]:
    """For each turn, a hash of the whole history up to its end."""
    history = scope
    for turn in turns:
        history = digest(history, anchor(turn), turn.said, *[r.text for r in turn.results])
        yield history
