"""Brings a call's thread up to date with its request, and finds the notes that belong in it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.json import decode, encode
from msgspec.structs import replace

from llmguard_proxy.config.models import Loops
from llmguard_proxy.dialects.turns import chars_in
from llmguard_proxy.domain import CHARS_PER_TOKEN, Conversation, Verdict, digest
from llmguard_proxy.guards import loops
from llmguard_proxy.guards.loops import compactions
from llmguard_proxy.sessions.history import continuity, notes, pacing, pages, threads, watch
from llmguard_proxy.sessions.history.answers import Position
from llmguard_proxy.sessions.history.watch import Watch
from llmguard_proxy.sessions.identity.caller import Caller
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.state.fingerprints import anchor, histories
from llmguard_proxy.sessions.state.records import Note, Session, Thread, refusal_key, thread_key
from llmguard_proxy.sessions.state.transaction import Transaction

T = TypeVar("T")

# More than this is read in a worker thread, so that other calls' streams keep flowing.
MANY_TURNS = 50
MANY_TOKENS = 500_000
# For the same reason, the store is asked for this many keys at a time.
KEYS_AT_ONCE = 1000


class Advanced(Struct, frozen=True):
    id: str
    thread: Thread
    watch: Watch
    is_new: bool  # false for a request that is sent again
    new_run: bool  # a known thread has begun another run
    resumed: Verdict | None  # the loop at which it waited, if a person has just let it go on


class _Reading(Struct, frozen=True):
    """How far a thread's history has been read."""

    last_turn: tuple[int, str]
    said: str


class History:
    """One request's conversation.

    Admitting may take several tries. What is costly to work out is remembered here, together with
    what it was worked out from, so that a long history is read once.
    """

    def __init__(
        self, conversation: Conversation, place: Place, caller: Caller, tokens: int
    ) -> None:
        self.conversation, self._turns = conversation, conversation.turns
        self._place, self._client, self._tokens = place, caller.client, tokens
        self.watch_keys = watch.keys_for(place, caller.scope, conversation)
        self.stored_notes: Sequence[Note] = ()  # these go back in even if admitting fails
        self._filed: tuple[list[Note], set[int]] | None = None
        self._last_reading: tuple[object, bytes] = None, b""
        self._hashes: list[str] = []
        self._sample: str | None = None
        self._holds_summary: dict[str, bool] = {}  # by the summary's phrases

    async def advance(
        self, tx: Transaction, session: Session, settings: Loops, *, subagent: bool
    ) -> Advanced:
        """Find the request's thread, and read the turns that are new to it."""
        found = await continuity.find_thread(tx, session, self._place, self.conversation)
        compacts, name = self.conversation.compaction, found.thread.name
        worked = compacts and await continuity.has_worked(tx, session, name)
        resumed = threads.take_resume(found.thread, session.resumes)
        was_stopped, before = found.thread.run.stopped_at is not None, _reading(found.thread)
        filed, restarts = ([], set()) if found.known else await self._look_up(tx)
        thread, new_run = await self._read(found, restarts, settings, tx.now)
        if thread.notes or filed:
            self.stored_notes = thread.notes = notes.merged(thread.notes, filed)
        thread.subagent = subagent
        continuity.remember(tx, session, replace(found, thread=thread), self.conversation)
        tx.put(thread_key(session.id, found.id), thread)
        after_stop = found.after_stop or (was_stopped and new_run)
        watch.start_again_if_asked(tx, session, self.watch_keys, after_stop=after_stop)
        if compacts:
            watched = await self._watch_compaction(tx, worked=worked)
        else:
            watched = await self._watch(tx, thread, before, known=found.known)
        is_new = before != _reading(thread)
        return Advanced(found.id, thread, watched, is_new, found.known and new_run, resumed)

    async def position(self, advanced: Advanced) -> Position:
        thread, conversation = advanced.thread, self.conversation
        note = notes.last_note(thread, self._turns)
        if (note or thread.cache) and not (self._hashes or conversation.previous):
            self._hashes = await self._aside(lambda it: ["", *histories(it.turns, self._client)])
        hashes, cache = self._hashes or ["", ""], thread.cache
        was_cached = cache and self._hashes and cache.turns < len(self._turns)
        return Position(
            thread=advanced.id,
            label=thread.label,
            step=0 if conversation.compaction else thread.run.answers + 1,
            turns=thread.turns,
            repeat=loops.is_repeat(thread.evidence),
            kept=conversation.kept,
            compaction=conversation.compaction,
            note=note,
            history=hashes[-1] if note else "",
            earlier=hashes[-2],
            unchanged=bool(cache and was_cached and cache.history in ("", hashes[cache.turns])),
            watch=advanced.watch,
        )

    async def notes_for_count(self, tx: Transaction) -> list[Note]:
        """Find the notes that a model call would get, so that a token count includes them."""
        thread = await tx.read(thread_key(self._place.session, self._place.thread), Thread)
        own = [n for n in thread.notes if notes.is_in_place(n, self._turns)] if thread else []
        return notes.merged(own, (await self._look_up(tx))[0])

    def file_refusal(self, tx: Transaction) -> None:
        """Record a 402 under its step.

        It leaves no mark in the history. So when that is read again from its start, in another
        session or after a rewind, only this shows that the user's next message began a new run.
        """
        if self._turns[-1].calls and not self.conversation.previous:
            tx.put(self._refusal_key(len(self._turns) - 1), digest(self._turns[-1].said))

    async def _watch_compaction(self, tx: Transaction, *, worked: bool) -> Watch:
        """Count a request for a summary. `worked`: the thread has gone on since its last one."""
        if self._sample is None:
            self._sample = await self._aside(lambda it: compactions.sample(_texts(it)))
        earlier = watch.last_compaction(tx, self.watch_keys, worked=worked)
        sample, prompt = self._sample, pages.vocabulary(self.conversation.system())
        repeats = earlier is not None and await self._repeats(earlier, sample, prompt)
        return watch.of_compaction(tx, self.watch_keys, sample, prompt, repeats=repeats)

    async def _repeats(self, earlier: compactions.Compactions, sample: str, prompt: str) -> bool:
        if prompt != earlier.prompt or not compactions.adds_nothing(earlier, sample):
            return False
        if earlier.phrases not in self._holds_summary:
            holds = await self._aside(lambda it: compactions.holds_summary(earlier, _texts(it)))
            self._holds_summary[earlier.phrases] = holds
        return self._holds_summary[earlier.phrases]

    async def _watch(
        self, tx: Transaction, thread: Thread, before: _Reading, *, known: bool
    ) -> Watch:
        keys, turns, added = self.watch_keys, self._turns, self._place.added
        after = _reading(thread)
        reworded = not added and before.last_turn == after.last_turn and before.said != after.said
        is_opening = len(turns) == 1 and not (
            added or self.conversation.previous or thread.trailing
        )
        read = partial(threads.sign_of, thread, added or turns[-1], is_opening=is_opening)
        sign = await self._aside(lambda _: read(reworded=reworded), len(turns))
        is_old = watch.is_old(tx, keys, sign)
        # A request that adds no turn to a known thread may have its news elsewhere than at its end.
        if is_old and not (known and before != after):
            other = await self._aside(partial(threads.other_sign_of, known=known), len(turns))
            if other and not watch.is_old(tx, keys, other):
                sign, is_old = other, False
        return Watch(keys=keys, began=tx.now, sign=sign, is_old=is_old, is_opening=is_opening)

    async def _read(
        self, found: continuity.Found, restarts: set[int], settings: Loops, now: float
    ) -> tuple[Thread, bool]:
        """Give the thread as it is after its unread turns, and whether they began a new run."""
        thread, run = found.thread, found.thread.run
        basis = found.unread, settings, encode(replace(thread, calls=0, tokens=0))
        if basis == self._last_reading[0]:
            read, new_run = decode(self._last_reading[1], type=tuple[Thread, bool])
            return replace(read, calls=thread.calls, tokens=thread.tokens), new_run
        await self._aside(partial(self._catch_up, found, restarts, settings, now), found.unread)
        self._last_reading = basis, encode(result := (thread, thread.run is not run))
        return result

    def _catch_up(
        self,
        found: continuity.Found,
        restarts: set[int],
        settings: Loops,
        now: float,
        conversation: Conversation,
    ) -> None:
        thread, place = found.thread, self._place
        if conversation.previous:
            threads.catch_up_kept(thread, conversation, place.reply, settings, now)
        elif place.added:
            threads.catch_up_scratchpad(thread, conversation, place.added, settings, now)
        elif found.moved:
            threads.catch_up_moved(thread, conversation, found.moved, settings, now)
        else:
            threads.catch_up(thread, conversation, found.unread, restarts, settings, now)

    async def _look_up(self, tx: Transaction) -> tuple[list[Note], set[int]]:
        """Find the notes filed for this history, and the turns where a user answered a refusal."""
        turns = self._turns
        if self._filed is None:
            note_keys, refusal_keys = await self._aside(self._filing_keys)
            await _load_in_batches(tx, [*note_keys, *refusal_keys.values()])
            texts = {at: tx.get(key, str) for at, key in enumerate(note_keys)}
            refused = {at: tx.get(key, str) for at, key in refusal_keys.items()}
            self._filed = (
                [Note(at, anchor(turns[at]), text) for at, text in texts.items() if text],
                {at for at, said in refused.items() if said and said != digest(turns[at].said)},
            )
        return self._filed

    def _filing_keys(self, conversation: Conversation) -> tuple[list[str], dict[int, str]]:
        spoken = (at for at, turn in enumerate(conversation.turns) if turn.calls and turn.said)
        refusal_keys = {at: self._refusal_key(at) for at in spoken}
        return notes.filing_keys(conversation.turns, self._client), refusal_keys

    def _refusal_key(self, at: int) -> str:
        return refusal_key(digest(self._client, self._place.root, str(at), anchor(self._turns[at])))

    async def _aside(self, work: Callable[[Conversation], T], first_turn: int = 0) -> T:
        """Do work on the turns from this one on; in a worker thread, if they are many or long."""
        if self._is_much(first_turn):
            return await pacing.in_thread(work, self.conversation)
        return work(self.conversation)

    def _is_much(self, first_turn: int) -> bool:
        count, is_long = len(self._turns) - first_turn, self._tokens > MANY_TOKENS
        if is_long and count <= 1:  # only the last turn is read, which is open already
            return chars_in(self._turns[-1]) > MANY_TOKENS * CHARS_PER_TOKEN
        return is_long or count > MANY_TURNS


def _reading(thread: Thread) -> _Reading:
    return _Reading((thread.turns, thread.tail), thread.said)


def _texts(conversation: Conversation) -> Iterator[str]:
    for turn in conversation.turns:
        yield from (
            turn.text,
            turn.said,
            turn.instructed,
            *[result.text for result in turn.results],
        )


async def _load_in_batches(tx: Transaction, keys: list[str]) -> None:
    for start in range(0, len(keys), KEYS_AT_ONCE):
        if start:
            await asyncio.sleep(0.001)
        await tx.load(keys[start : start + KEYS_AT_ONCE])
