"""Knows a request by the id of a call that it was given, whatever has become of its history."""

import re
from collections.abc import Iterable, Sequence

from llmguard_proxy.domain import Turn, digest
from llmguard_proxy.sessions.identity.proofs import CallId, Proof, call_id, ids_of
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.state.fingerprints import anchor
from llmguard_proxy.sessions.state.records import Origin, origin_key
from llmguard_proxy.sessions.state.transaction import Transaction

# Ids that are written back as text are looked for this near either end of a message.
SEARCHED_CHARS = 2000
MAX_CANDIDATES = 24

# A word with a digit, an underscore or a capital inside it.
ID_LIKE = re.compile(r"(?<![\w-])[\w-][a-z-]*+[\dA-Z_][\w-]*+", re.ASCII)


def ids_in(turns: Sequence[Turn]) -> list[str]:
    """List what may be the ids of our calls in the model's latest messages, newest first."""
    if ids := ids_of(turns[-1].calls):
        return ids
    return [word for turn in reversed(turns) for word in words_like_ids(turn.text)]


def words_like_ids(text: str) -> list[str]:
    if len(text) > 2 * SEARCHED_CHARS:
        text = f"{text[:SEARCHED_CHARS]} {text[-SEARCHED_CHARS:]}"
    words = dict.fromkeys(reversed(ID_LIKE.findall(text)))
    # Providers' ids are longer than most names and numbers, so the longest words are tried.
    likely = set(sorted(words, key=len, reverse=True)[:MAX_CANDIDATES])
    return [word for word in words if word in likely]


def keys(place: Place, ids: Iterable[str]) -> list[str]:
    return [_key(place, call_id(id)) for id in ids]


def keys_of(place: Place, proof: Proof) -> list[str]:
    """List the keys under which an answer's calls are filed."""
    return [_key(place, id) for id in proof.ids] if place.filing.scope else []


async def find(tx: Transaction, keys: Sequence[str], last: Turn) -> Origin | None:
    """Give the origin of the first of these ids that one session alone was given."""
    await tx.load(keys)
    has_ids = any(call.id for call in last.calls)
    for key in keys:
        origin = tx.get(key, Origin)
        # A call that was in the history before the provider used its id is an example.
        if origin and origin.session and not (has_ids and origin.after == anchor(last)):
            return origin
    return None


def file(tx: Transaction, place: Place, proof: Proof) -> None:
    """Record who was given an answer's calls. An id given to two sessions proves nothing."""
    for key in keys_of(place, proof):
        earlier = tx.get(key, Origin)
        session = place.session if not earlier or earlier.session == place.session else ""
        tx.put(key, Origin(session, place.root, place.filing.after))


def _key(place: Place, id: CallId) -> str:
    """Give an id's key. A short id counts only under the same opening."""
    return origin_key(digest(place.filing.scope, place.filing.opening if id.short else "", id.hash))
