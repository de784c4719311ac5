"""Joins a model call to the one before it, on proof that it was given that one's answer.

The proof is the id of a call (`origins`), an addition to a scratchpad (`scratchpads`), or the
answer's text after the same history (`claims`). A named session needs no proof, but its thread
does, where the conversation's opening changes with each step.
"""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from llmguard_proxy.domain import Conversation, digest
from llmguard_proxy.sessions.identity import claims, origins, scratchpads
from llmguard_proxy.sessions.identity.caller import Caller
from llmguard_proxy.sessions.identity.proofs import Proof
from llmguard_proxy.sessions.identity.recognise import Filing, Place
from llmguard_proxy.sessions.state.fingerprints import anchor
from llmguard_proxy.sessions.state.transaction import Database, Transaction

# A history of this many turns may be a window: an opening, and the last step alone.
WINDOW_TURNS = 2

# An id is looked for in this many of the model's messages, since a client may add its own.
RECENT_TURNS = 3


async def join(db: Database, place: Place, caller: Caller, conversation: Conversation) -> Place:
    """Give a model call the session and the root of the request that it continues."""
    turns, named = conversation.turns, caller.is_named
    last = turns[-1]
    scope = (
        digest(caller.scope, place.session, place.thread_name) if named else digest(caller.scope)
    )
    if not named or len(turns) <= WINDOW_TURNS:
        place = replace(place, filing=Filing(scope=scope, opening=place.root, after=anchor(last)))
    pad_keys = []
    if not (last.calls or conversation.trailing):
        history = digest(scope, place.root, anchor(last)) if len(turns) > 1 else scope
        pad_keys = scratchpads.keys_for(last.said, history)
    if named and not (pad_keys or place.filing.scope):
        return place
    claimant = None if named else claims.Claimant(conversation, caller.scope, place.root)
    async with (
        db.lock(f"claims {place.root}") if claimant else nullcontext(),
        db.lock(pad_keys[-1]) if pad_keys else nullcontext(),
    ):
        return await db.transact(partial(_join, place, conversation, claimant, pad_keys))


def records_of(place: Place, proof: Proof) -> list[str]:
    """List the records that `file_answer` reads."""
    return [place.claims, *place.filing.pad_keys, *origins.keys_of(place, proof)]


def file_answer(tx: Transaction, place: Place, proof: Proof) -> None:
    """Store what the next request can show to be joined to this one."""
    if place.claims:
        claims.mark_answered(tx, place.claims, place.session, proof)
    origins.file(tx, place, proof)
    scratchpads.file(tx, place, proof)


async def _join(
    place: Place,
    conversation: Conversation,
    claimant: claims.Claimant | None,
    pad_keys: list[str],
    tx: Transaction,
) -> Place:
    turns, last = conversation.turns, conversation.turns[-1]
    recent = [*turns[-1 if last.calls else -RECENT_TURNS :], *conversation.trailing][-RECENT_TURNS:]
    id_keys = origins.keys(place, origins.ids_in(recent)) if place.filing.scope else []
    await tx.load({*id_keys, *pad_keys, *(claimant.keys if claimant else ())})
    if pad_keys:
        place = await scratchpads.follow(tx, place, last.said, pad_keys)
    origin = None if place.added else await origins.find(tx, id_keys, last)
    known = origin.session if origin else place.session if place.added else ""
    if claimant and known:
        claimant.withdraw(tx, known)
    elif claimant and not (known := await claimant.take(tx)):
        written = [*(result.call_id for result in last.results), *origins.words_like_ids(last.said)]
        origin = await origins.find(tx, origins.keys(place, written), last)
        known = origin.session if origin else ""
    if origin and len(turns) <= WINDOW_TURNS and not conversation.compaction:
        place = replace(place, root=origin.root, follows=origin.after)
    if claimant:
        place = replace(place, session=known or place.session, claims=claimant.here.key)
        claimant.leave(tx, place.session, continued=bool(known))
    return place
