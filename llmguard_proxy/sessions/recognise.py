"""Finds a request's session: by its name, through its parents, or by the answer it builds on."""

import secrets
from functools import lru_cache

import msgspec
from msgspec import Struct

from llmguard_proxy.domain import Conversation, Refusal, digest
from llmguard_proxy.sessions.caller import Caller
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.records import (
    Reply,
    Session,
    reply_key,
    session_key,
    thread_key,
)

# Each child points at the root of its chain, so real chains are short. This ends a circular one.
MAX_PARENTS = 16


class Place(Struct, kw_only=True):
    """Where a call belongs."""

    session: str
    root: str = ""  # the conversation's opening, hashed
    thread_name: str = ""
    subagent: bool = False
    reply: Reply | None = None  # the kept answer that the request builds on
    claims: str = ""  # the key under which an unnamed conversation waits for its next request

    @property
    def thread(self) -> str:
        if self.reply and self.reply.session == self.session and self.reply.thread:
            return self.reply.thread
        return _thread_id(self.thread_name, self.root)


@lru_cache(maxsize=4096)
def _thread_id(name: str, root: str) -> str:
    return digest(name, root)[:12]


def new_session_id() -> str:
    return f"auto-{secrets.token_hex(6)}"


def first_guess(caller: Caller, conversation: Conversation | None) -> Place:
    """What can be said without the store."""
    return Place(
        session=caller.session or caller.parent or new_session_id(),
        root=digest(conversation.previous or conversation.turns[0].said) if conversation else "",
        thread_name=caller.thread,
        subagent=caller.subagent,
    )


async def find_reply(draft: Draft, place: Place, caller: Caller, answer_id: str) -> None:
    key = reply_key(digest(answer_id))
    await draft.load([key])
    place.reply = draft.get(key, Reply)
    if place.reply:
        _check_owner(place.reply.client, caller)
        if not (caller.session or caller.parent):
            place.session = place.reply.session


async def join_parent(draft: Draft, place: Place, caller: Caller, now: float) -> None:
    """Move a subagent into the session at the top of its chain of parents."""
    if caller.parent:
        root = await _root(draft, caller.parent, place, caller)
        if caller.session and caller.session != root:
            await _point_at(draft, root, caller, now)
    else:
        root = await _root(draft, place.session, place, caller)
    own = caller.session if caller.parent else place.session
    if root != own:
        place.subagent = True
        place.thread_name = "/".join(name for name in (own, caller.thread) if name)
    place.session = root


async def place_late(draft: Draft, place: Place, caller: Caller, now: float) -> None:
    """For a call that is already over, and so cannot be refused."""
    try:
        if caller.session or caller.parent:
            await join_parent(draft, place, caller, now)
    except (Refusal, msgspec.DecodeError):
        place.session = new_session_id()


async def _root(draft: Draft, name: str, place: Place, caller: Caller) -> str:
    for _ in range(MAX_PARENTS):
        # The thread is wanted next, and nearly always this one: it saves a round trip.
        await draft.load((session_key(name), thread_key(name, place.thread)))
        session = draft.get(session_key(name), Session)
        if session:
            _check_owner(session.client, caller)
        if not session or not session.parent:
            break
        name = session.parent
    return name


async def _point_at(draft: Draft, root: str, caller: Caller, now: float) -> None:
    key = session_key(caller.session)
    while True:
        await draft.load([key])
        child = draft.get(key, Session) or Session(caller.session, now, now, caller.client)
        _check_owner(child.client, caller)
        if child.parent == root:
            return
        child.parent = root
        draft.swap(key, child)
        if await draft.commit():
            return


def open_session(draft: Draft, place: Place, caller: Caller, now: float) -> Session:
    """The loaded session, or a new one."""
    session = draft.get(session_key(place.session), Session)
    if session is None:
        return Session(place.session, now, now, caller.client)
    _check_owner(session.client, caller)
    return session


def _check_owner(owner: str, caller: Caller) -> None:
    if caller.client and owner != caller.client:
        raise Refusal(403, "not_allowed", "That session belongs to another client; name another.")
