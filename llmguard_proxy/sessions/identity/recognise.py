"""Finds a request's session: by its name, through its parents, or by the answer it builds on."""

import secrets

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.domain import Conversation, Refusal, Turn, digest
from llmguard_proxy.sessions.identity.caller import Caller
from llmguard_proxy.sessions.state.records import Pad, Reply, Session, reply_key, session_key
from llmguard_proxy.sessions.state.transaction import Transaction

# Each child points at the root of its chain, so real chains are short. This ends a circular one.
MAX_PARENTS = 16


class Filing(Struct, frozen=True, kw_only=True):
    """Where to file a call's answer, so that the next request finds it. All of it is hashed."""

    scope: str = ""  # within which the ids of its calls are known; empty if they are not filed
    opening: str = ""  # the request's own, which a window may change
    after: str = ""  # the last answer in the request
    pad: Pad | None = None  # the last message, which may turn out to be a scratchpad
    pad_keys: tuple[str, ...] = ()  # of that message, and of the one that it added to


class Place(Struct, frozen=True, kw_only=True):
    """Where a call belongs."""

    session: str
    root: str = ""  # the conversation's opening, hashed
    thread_name: str = ""
    subagent: bool = False
    reply: Reply | None = None  # the stored answer that the request builds on
    claims: str = ""  # the key under which an unnamed conversation waits for its next request
    added: Turn | None = None  # to a scratchpad: our last answer as quoted, and what follows
    follows: str = ""  # for a window: the last answer, hashed, in the request that got its call
    filing: Filing = Filing()
    confirmed: bool = False  # the store has been asked about the session's parent and owner

    @property
    def thread(self) -> str:
        if self.reply and self.reply.session == self.session and self.reply.thread:
            return self.reply.thread
        return digest(self.thread_name, self.root)[:12]


class HasParent(Exception):
    """The call names no parent, but its session has joined one before."""


def new_session_id() -> str:
    return f"auto-{secrets.token_hex(6)}"


def first_guess(caller: Caller, conversation: Conversation | None) -> Place:
    """Place a call as well as can be done without the store."""
    return Place(
        session=caller.session or caller.parent or new_session_id(),
        root=digest(conversation.previous or conversation.turns[0].said) if conversation else "",
        thread_name=caller.thread,
        subagent=caller.subagent,
    )


async def find_reply(tx: Transaction, caller: Caller, answer_id: str) -> Reply | None:
    reply = await tx.read(reply_key(answer_id), Reply)
    if reply:
        _check_owner(reply.client, caller)
    return reply


async def join_parent(tx: Transaction, place: Place, caller: Caller) -> Place:
    """Move a subagent into the session at the top of its chain of parents."""
    root = await _root(tx, caller.parent or place.session, caller)
    own = caller.session if caller.parent else place.session
    if root == own:
        return place
    if caller.parent and own:
        child = await open_session(tx, own, caller)
        if child.parent != root:
            child.parent = root
            tx.swap(session_key(own), child)
    thread_name = "/".join(name for name in (own, caller.thread) if name)
    return replace(place, session=root, subagent=True, thread_name=thread_name)


async def open_session(tx: Transaction, id: str, caller: Caller) -> Session:
    """Give the stored session, or a new one. Another client's is refused."""
    session = await tx.read(session_key(id), Session) or Session(id, tx.now, tx.now, caller.client)
    _check_owner(session.client, caller)
    return session


async def _root(tx: Transaction, name: str, caller: Caller) -> str:
    for _ in range(MAX_PARENTS):
        if not (parent := (await open_session(tx, name, caller)).parent):
            break
        name = parent
    return name


def _check_owner(owner: str, caller: Caller) -> None:
    if caller.client and owner != caller.client:
        raise Refusal(403, "not_allowed", "That session belongs to another client; name another.")
