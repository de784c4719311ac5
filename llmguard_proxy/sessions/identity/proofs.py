"""Hashes of an answer, by which a later request shows that it was given that answer."""

from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.domain import OPENING_CHARS, SIGNATURE, Answer, ToolCall, digest
from llmguard_proxy.sessions.state.fingerprints import answer_mark
from llmguard_proxy.sessions.state.records import Entry, Excerpt, Session, entry_key, session_key
from llmguard_proxy.sessions.state.transaction import Transaction

# An answer is known by the ids of this many of its calls.
MAX_IDS = 4

# A shorter id, such as `call_1`, comes from a counter.
UNIQUE_ID_CHARS = 8
# A shorter signature may be one of Gemini's placeholders, which every history can hold.
UNIQUE_SEAL_CHARS = 50


class CallId(Struct, frozen=True):
    hash: str
    short: bool


class Proof(Struct, frozen=True):
    mark: str
    opening: Excerpt | None  # of its text, if it has any
    text: Excerpt | None  # as far as it was read
    ids: tuple[CallId, ...]
    is_own: bool  # the proxy wrote it


def proof_of(answer: Answer) -> Proof:
    ids = tuple(map(call_id, ids_of(answer.calls)))
    opening = excerpt(answer.text[:OPENING_CHARS].strip())
    text = answer.text.strip()
    return Proof(answer_mark(answer), opening, excerpt(text), ids, text.startswith(SIGNATURE))


def ids_of(calls: Sequence[ToolCall]) -> list[str]:
    """List the first calls' ids. A call that has none is known by its signature, if it has one."""
    named = (call for call in calls[:MAX_IDS] if call.id or len(call.seal) >= UNIQUE_SEAL_CHARS)
    return [call.id or call.seal for call in named]


def call_id(id: str) -> CallId:
    return CallId(digest(id), len(id) < UNIQUE_ID_CHARS)


def excerpt(text: str) -> Excerpt | None:
    return Excerpt(len(text), digest(text)) if text else None


def stands_at(wanted: Excerpt | None, text: str, at: int = 0) -> bool:
    """Say whether the hashed words stand at this place in the text."""
    if wanted is None or at + wanted.length > len(text):
        return False
    return digest(text[at : at + wanted.length]) == wanted.hash


async def was_refused(tx: Transaction, id: str) -> bool:
    """Say whether the proxy or the provider refused a session's latest call."""
    session = await tx.read(session_key(id), Session)
    entry = await tx.read(entry_key(id, session.entries - 1), Entry) if session else None
    return entry is not None and (entry.status >= 400 or entry.guard == "stopped")
