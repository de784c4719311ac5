"""Recognises a conversation that names no session.

Each request leaves a claim under the last answer in its history, and the next request takes that
claim away. So two runs stay two sessions even where their histories are the same to the byte.
"""

from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.domain import Answer, Turn, digest
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.marks import answer_mark
from llmguard_proxy.sessions.recognise import Place
from llmguard_proxy.sessions.records import Claim, claims_key

# Conversations that can be told apart while they stand at the very same answer.
MAX_CLAIMS = 128


class Spot(Struct):
    """A turn, as the request that ended with it was filed."""

    key: str
    mark: str
    where: str
    said: str


async def claim(draft: Draft, place: Place, scope: str, turns: Sequence[Turn]) -> None:
    """Move `place` to the session whose last request this one continues or repeats, if any."""
    last, fresh = len(turns) - 1, place.session
    here = _spot(turns, last, scope, place.root)
    before = _spot(turns, last - 1, scope, place.root) if last else None
    place.claims = here.key
    while True:
        await draft.load({here.key, before.key if before else here.key})
        mine = _take(draft, before, here, turns[last]) if before else None
        place.session = mine.session if mine else fresh
        # Text with no past of its own may be examples that many one-off requests begin with.
        repeatable = bool(mine or turns[last].calls)
        left = Claim(place.session, here.where, here.said, repeatable)
        draft.swap(here.key, [*_claims(draft, here.key), left][-MAX_CLAIMS:])
        if await draft.commit():
            return


def mark_answered(draft: Draft, place: Place, answer: Answer) -> None:
    claims = _claims(draft, place.claims)
    for each in claims:
        if each.session == place.session:
            each.answer = answer_mark(answer)
            draft.swap(place.claims, claims)


def _take(draft: Draft, before: Spot, here: Spot, turn: Turn) -> Claim | None:
    """The newest claim that fits best. A client may trim its history, or rewrite our answer."""
    waiting, arrived = _claims(draft, before.key)[::-1], _claims(draft, here.key)[::-1]
    answered = [each for each in waiting if each.answer == here.mark]
    # After a refusal, the user's next message joins the same turn.
    said = (here.said, _short(turn.said.removesuffix(turn.last_said).removesuffix("\n\n")))
    choices = (
        (before, [c for c in answered if (c.where, c.said) == (before.where, before.said)]),
        (here, [c for c in arrived if c.repeatable and c.where == here.where and c.said in said]),
        (before, [c for c in answered if c.where == before.where or c.said == before.said]),
        (before, [c for c in waiting if (c.where, c.said) == (before.where, before.said)]),
    )
    for spot, fitting in choices:
        if fitting:
            others = [each for each in _claims(draft, spot.key) if each is not fitting[0]]
            draft.swap(spot.key, others or None)
            return fitting[0]
    return None


def _spot(turns: Sequence[Turn], index: int, scope: str, root: str) -> Spot:
    mark = answer_mark(turns[index]) if index else root
    key = claims_key(digest(scope, mark))
    return Spot(key, mark, f"{root[:8]}:{index}", _short(turns[index].said) if index else "")


def _claims(draft: Draft, key: str) -> list[Claim]:
    return draft.get(key, list[Claim]) or []


def _short(text: str) -> str:
    return text and digest(text)[:8]
