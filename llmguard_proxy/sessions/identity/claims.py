"""Recognises a conversation that names no session.

Each request leaves a claim under the last answer in its history, and the next request takes that
claim away. So two runs stay two sessions even where their histories are the same to the byte, and
an answer that many were given is good for one continuation each.
"""

from collections.abc import Iterator

from msgspec import Struct

from llmguard_proxy.domain import SIGNATURE, Answer, Conversation, digest
from llmguard_proxy.sessions.identity.proofs import Proof, excerpt, stands_at, was_refused
from llmguard_proxy.sessions.state.fingerprints import answer_mark
from llmguard_proxy.sessions.state.records import Claim, claims_key
from llmguard_proxy.sessions.state.transaction import Transaction

# Conversations that can be told apart while they stand at the very same answer.
MAX_CLAIMS = 128

# A conversation is still known after this many steps that left no claim.
MISSED_STEPS = 30

# An answer of this length is proof even where the client has rearranged the history before it.
TELLING_CHARS = 48

# Stands first in a list from which claims were dropped: their owners may come as strangers.
CROWD = Claim("", "", "", False)

NO_ANSWER = ("", answer_mark(Answer()))


class Ending(Struct):
    """How a request that ended with some turn was filed."""

    key: str
    mark: str  # the turn's answer, hashed
    where: str
    said: str


class Claimant:
    """One request, which looks for the claim that its last one left, and leaves its own."""

    def __init__(self, conversation: Conversation, scope: str, root: str) -> None:
        self._turns, self._scope, self._root = conversation.turns, scope, root
        self._last = last = len(self._turns) - 1
        self._trailing = "".join(turn.text for turn in conversation.trailing).strip()
        self._prefill = excerpt(self._trailing)
        self.here = self._ending(last)
        self._before = self._ending(last - 1) if last else self.here
        self.keys = [self.here.key, self._before.key]  # to be loaded first
        self._skipped = 0  # turns since the answer by which this request is known

    async def take(self, tx: Transaction) -> str:
        """Give the session whose claim this request takes, or an empty string."""
        mine = self._take_extended(tx) if self._trailing else None
        if self._last and not mine:
            mine = self._take_last(tx) or await self._take_older(tx)
        if (self._last or self._trailing) and not mine:
            mine = await self._take_again(tx)
        return mine.session if mine else ""

    def withdraw(self, tx: Transaction, session: str) -> None:
        """Remove the claims that this request has made good, when its session is known already."""
        for ending in (self._before, self.here):
            own = session, ending.where, ending.said
            for claim in _claims(tx, ending.key):
                if (claim.session, claim.where, claim.said) == own:
                    _remove(tx, ending.key, claim)

    def leave(self, tx: Transaction, session: str, *, continued: bool) -> None:
        here = self.here
        left = Claim(session, here.where, here.said, continued)
        left.prefill, left.skipped = self._prefill, self._skipped
        claims = [*_claims(tx, here.key), left]
        tx.swap(here.key, [CROWD, *claims[-MAX_CLAIMS:]] if len(claims) > MAX_CLAIMS else claims)

    def _take_extended(self, tx: Transaction) -> Claim | None:
        """Take the claim whose answer the client has put at the end, with its result appended."""
        fitting = [c for c in _at(tx, self.here) if _is_quoted(c, self._trailing)]
        if not fitting:
            return None
        furthest = max(fitting, key=lambda c: c.prefill.length if c.prefill else 0)
        return _remove(tx, self.here.key, furthest)

    def _take_last(self, tx: Transaction) -> Claim | None:
        """Take the newest claim that fits best. A client may trim its history, or edit a turn."""
        before, turn = self._before, self._turns[-1]
        waiting, same = _claims(tx, before.key)[::-1], _at(tx, before)
        answered = [c for c in waiting if c.answer == self.here.mark]

        def choices() -> Iterator[tuple[str, list[Claim]]]:
            yield before.key, [c for c in same if c.answer == self.here.mark]
            yield before.key, [c for c in same if _is_quoted(c, turn.text)]
            if turn.text.lstrip().startswith(SIGNATURE):  # a stop may come back in other words
                yield before.key, [c for c in same if c.is_own or not c.answer]
            if CROWD in waiting:
                return
            if turn.calls:
                yield self.here.key, self._sent_before(tx)
            if turn.calls or len(turn.text) >= TELLING_CHARS:
                yield before.key, [c for c in answered if c.where == before.where]
            yield before.key, [c for c in answered if c.said == before.said]
            # Clients rename calls, make calls of an answer's text, or send only the answer's id.
            if turn.calls or (turn.has_more and not turn.text):
                yield before.key, same

        return next((_remove(tx, key, fitting[0]) for key, fitting in choices() if fitting), None)

    async def _take_older(self, tx: Transaction) -> Claim | None:
        """Look further back, past steps that left no claim and turns that the client wrote."""
        endings = self._earlier_endings(tx)
        await tx.load({ending.key for ending in endings.values()})
        for index, ending in endings.items():
            turn = self._turns[index + 1]
            mark = answer_mark(turn)
            for claim in _at(tx, ending):
                if claim.answer == mark or _is_quoted(claim, turn.text):
                    self._skipped = self._last - 1 - index
                    return _remove(tx, ending.key, claim)
        return self._take_moved(tx, endings)

    def _take_moved(self, tx: Transaction, endings: dict[int, Ending]) -> Claim | None:
        """Take a claim whose question and answer now stand elsewhere, as aider moves its files."""
        waiting: dict[str, list[tuple[str, Claim]]] = {}
        for key in dict.fromkeys(ending.key for ending in (self.here, *endings.values())):
            for claim in reversed(_claims(tx, key)):
                if claim.said and claim.opening and claim.opening.length >= TELLING_CHARS:
                    waiting.setdefault(claim.said, []).append((key, claim))
        for index in endings if waiting else ():
            for key, claim in waiting.get(_short(self._turns[index].said), ()):
                if _is_quoted(claim, self._turns[index + 1].text):
                    self._skipped = self._last - 1 - index
                    return _remove(tx, key, claim)
        return None

    async def _take_again(self, tx: Transaction) -> Claim | None:
        """Join a continuation that has been made: sent again, refused, or with a side question."""
        turn = self._turns[-1]
        earlier = (self._before, *self._earlier_endings(tx).values())
        if any(CROWD in _claims(tx, ending.key) for ending in earlier):
            return None
        if sent := self._sent_before(tx):
            self._skipped = sent[0].skipped
            return _remove(tx, self.here.key, sent[0])
        arrived = self._arrived(tx)
        if any(call.id or call.seal for call in turn.calls):
            so_far = _short(turn.said.removesuffix(turn.last_said).removesuffix("\n\n"))
            return next((c for c in arrived if c.continued or c.said == so_far), None)
        continued = (c for c in arrived if c.continued)
        unanswered = next((c for c in continued if c.is_own or c.answer in NO_ANSWER), None)
        if unanswered and await was_refused(tx, unanswered.session):
            return _remove(tx, self.here.key, unanswered)
        return None

    def _earlier_endings(self, tx: Transaction) -> dict[int, Ending]:
        """Give the turns with which this request's last one may have ended, newest first.

        A request that has come this far before looks no further back than it did then. It would
        find only the claims of strangers who began alike.
        """
        skips = [c.skipped for c in self._arrived(tx) if c.continued]
        first = max(self._last - 1 - max(skips, default=MISSED_STEPS + 1), 0)
        return {index: self._ending(index) for index in reversed(range(first, self._last))}

    def _arrived(self, tx: Transaction) -> list[Claim]:
        return [c for c in _claims(tx, self.here.key)[::-1] if c.where == self.here.where]

    def _sent_before(self, tx: Transaction) -> list[Claim]:
        same = [c for c in _at(tx, self.here) if c.prefill == self._prefill]
        return [c for c in same if c.continued or self._turns[-1].calls]

    def _ending(self, index: int) -> Ending:
        turn = self._turns[index]
        mark, said = (answer_mark(turn), _short(turn.said)) if index else (self._root, "")
        key = claims_key(digest(self._scope, mark))
        return Ending(key, mark, f"{self._root[:8]}:{index}", said)


def mark_answered(tx: Transaction, key: str, session: str, proof: Proof) -> None:
    """Add the hashes of the answer to the call's claim, since the next request will quote it."""
    claims = _claims(tx, key)
    if mine := next((c for c in reversed(claims) if c.session == session and not c.answer), None):
        mine.answer, mine.opening, mine.is_own = proof.mark, proof.opening, proof.is_own
        tx.swap(key, claims)


def _is_quoted(claim: Claim, text: str) -> bool:
    """Say whether the model's text goes on from the claim's prefill, if any, with its answer."""
    if not claim.opening:
        return False
    text = text.lstrip()
    if claim.prefill:
        if not stands_at(claim.prefill, text):
            return False
        text = text[claim.prefill.length :].lstrip()
    end = claim.opening.length
    inside_word = end < TELLING_CHARS and text[end - 1 : end + 1].isalnum() and len(text) > end
    return stands_at(claim.opening, text) and not inside_word


def _at(tx: Transaction, ending: Ending) -> list[Claim]:
    """List the claims of the requests that ended in just this way, newest first."""
    claims = reversed(_claims(tx, ending.key))
    return [c for c in claims if (c.where, c.said) == (ending.where, ending.said)]


def _remove(tx: Transaction, key: str, claim: Claim) -> Claim:
    tx.swap(key, [each for each in _claims(tx, key) if each is not claim] or None)
    return claim


def _claims(tx: Transaction, key: str) -> list[Claim]:
    return tx.get(key, list[Claim]) or []


def _short(text: str) -> str:
    return text and digest(text)[:8]
