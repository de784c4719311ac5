"""A 402 leaves no mark in the history, so the user's next message looks like a reminder.

A thread's record knows better. For when a history is read again from its start, in another
session or after a rewind, each refusal is also filed under the step at which it came.
"""

from collections.abc import Sequence

from llmguard_proxy.domain import Turn, digest
from llmguard_proxy.sessions.marks import anchor
from llmguard_proxy.sessions.records import refusal_key
from llmguard_proxy.sessions.ticket import Ticket


def file(ticket: Ticket, turns: Sequence[Turn]) -> None:
    if turns[-1].calls:
        ticket.draft.put(_key(ticket, turns, len(turns) - 1), digest(turns[-1].said))


def keys(ticket: Ticket, turns: Sequence[Turn]) -> dict[int, str]:
    """For each step after which the user said something."""
    return {
        at: _key(ticket, turns, at) for at, turn in enumerate(turns) if turn.calls and turn.said
    }


async def answered(ticket: Ticket, turns: Sequence[Turn], filed: dict[int, str]) -> set[int]:
    """The turns at which the user has spoken since a refusal."""
    await ticket.draft.load(filed.values())
    then = {at: ticket.draft.get(key, str) for at, key in filed.items()}
    return {at for at, said in then.items() if said and said != digest(turns[at].said)}


def _key(ticket: Ticket, turns: Sequence[Turn], at: int) -> str:
    return refusal_key(digest(ticket.caller.client, ticket.place.root, str(at), anchor(turns[at])))
