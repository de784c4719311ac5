"""Recognises a conversation that names no session.

Each request leaves a claim under the last answer in its history, and the next request takes that
claim away. So two runs stay two sessions even where their histories are the same to the byte.
"""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from llmguard_proxy.domain import Answer, Turn, digest
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.marks import answer_mark
from llmguard_proxy.sessions.recognise import Place
from llmguard_proxy.sessions.records import Claim, claims_key

# Conversations that can be told apart while they stand at the very same answer.
MAX_CLAIMS = 128

# A conversation is still known after this many steps that left no claim.
MISSED_STEPS = 30


class Spot(Struct):
    """A turn, as the request that ended with it was filed."""

    key: str
    mark: str
    where: str
    said: str


async def claim(draft: Draft, place: Place, scope: str, turns: Sequence[Turn]) -> None:
    """Move `place` to the session whose conversation this request is part of, if any."""
    last, fresh = len(turns) - 1, place.session
    here = _spot(turns, last, scope, place.root)
    before = _spot(turns, last - 1, scope, place.root) if last else None
    place.claims = here.key
    while True:
        await draft.load({here.key, before.key if before else here.key})
        mine = None
        if before:
            mine = _take(draft, before, here, turns[last])
            mine = mine or await _take_older(draft, turns, scope, place.root)
        place.session = mine.session if mine else fresh
        left = Claim(place.session, here.where, here.said, continued=bool(mine))
        draft.swap(here.key, [*_claims(draft, here.key), left][-MAX_CLAIMS:])
        if await draft.commit():
            return


def mark_answered(draft: Draft, place: Place, answer: Answer) -> None:
    claims = _claims(draft, place.claims)
    for each in claims:
        if each.session == place.session and not each.answer:
            each.answer = answer_mark(answer)
            draft.swap(place.claims, claims)
            return


def _take(draft: Draft, before: Spot, here: Spot, turn: Turn) -> Claim | None:
    """The newest claim that fits best. A client may trim its history, or rewrite our answer."""
    waiting = _claims(draft, before.key)[::-1]
    answered = [each for each in waiting if each.answer == here.mark]
    arrived = [each for each in _claims(draft, here.key)[::-1] if each.where == here.where]
    choices = (
        (before, [c for c in answered if (c.where, c.said) == (before.where, before.said)]),
        (here, [c for c in arrived if (c.continued or turn.calls) and c.said == here.said]),
        (before, [c for c in answered if c.where == before.where or c.said == before.said]),
        (before, [c for c in waiting if (c.where, c.said) == (before.where, before.said)]),
    )
    for spot, fitting in choices:
        if fitting:
            return _remove(draft, spot, fitting[0])
    # Other words after the same history, on the side or after a refusal, leave the claim be.
    so_far = _short(turn.said.removesuffix(turn.last_said).removesuffix("\n\n"))
    return next((c for c in arrived if c.continued or (turn.calls and c.said == so_far)), None)


async def _take_older(draft: Draft, turns: Sequence[Turn], scope: str, root: str) -> Claim | None:
    """Steps that passed during a store outage, or went around the proxy, left no claims."""
    indexes = range(len(turns) - 2, max(-1, len(turns) - 3 - MISSED_STEPS), -1)
    spots = [_spot(turns, index, scope, root) for index in indexes]
    await draft.load({spot.key for spot in spots})
    for later, spot in pairwise(spots):
        for each in reversed(_claims(draft, spot.key)):
            if (each.answer, each.where, each.said) == (later.mark, spot.where, spot.said):
                return _remove(draft, spot, each)
    return None


def _remove(draft: Draft, spot: Spot, claim: Claim) -> Claim:
    draft.swap(spot.key, [each for each in _claims(draft, spot.key) if each is not claim] or None)
    return claim


def _spot(turns: Sequence[Turn], index: int, scope: str, root: str) -> Spot:
    mark = answer_mark(turns[index]) if index else root
    key = claims_key(digest(scope, mark))
    return Spot(key, mark, f"{root[:8]}:{index}", _short(turns[index].said) if index else "")


def _claims(draft: Draft, key: str) -> list[Claim]:
    return draft.get(key, list[Claim]) or []


def _short(text: str) -> str:
    return text and digest(text)[:8]
