"""Brings a call's thread up to date with its request, and finds the notes that belong in it."""

import asyncio
from functools import partial

from msgspec import Struct

from llmguard_proxy.domain import Conversation
from llmguard_proxy.events import Faulted
from llmguard_proxy.sessions import notes, refusals, telling, threads
from llmguard_proxy.sessions.books import Books
from llmguard_proxy.sessions.continuity import Found, find_thread, is_in_place, remember
from llmguard_proxy.sessions.decision import Facts
from llmguard_proxy.sessions.records import Note, Thread, thread_key
from llmguard_proxy.sessions.ticket import Ticket
from llmguard_proxy.store.interface import StoreError

# More than this is read in a worker thread, so that other calls' streams keep flowing.
MANY_TURNS = 50
MANY_TOKENS = 500_000


class Followed(Struct):
    id: str
    is_new: bool  # false for a request that is sent again


async def follow(books: Books, ticket: Ticket, facts: Facts, now: float) -> Followed | None:
    """Sets `facts.thread`. After a fault here, the session's budgets still judge the call."""
    try:
        return await _follow(ticket, facts, now)
    except StoreError:
        raise
    except Exception as error:
        books.report(Faulted("following a thread", error))
        return None


async def notes_for_count(ticket: Ticket, conversation: Conversation) -> dict[int, str]:
    """A token count changes nothing, but should count what the model call would send."""
    key = thread_key(ticket.place.session, ticket.place.thread)
    await ticket.draft.load([key])
    thread = ticket.draft.get(key, Thread)
    own = [n for n in thread.notes if is_in_place(n, conversation.turns)] if thread else []
    return {note.turn: note.text for note in await _with_filed(ticket, conversation, own)}


async def _follow(ticket: Ticket, facts: Facts, now: float) -> Followed:
    conversation, session = ticket.ask.conversation, facts.session
    assert conversation
    found = await find_thread(ticket.draft, session, ticket.place, conversation)
    thread, turns = found.thread, conversation.turns
    if thread.turns and thread.resumes != session.resumes:
        threads.begin_afresh(thread)
    thread.resumes, thread.subagent = session.resumes, facts.subagent
    before, run = (thread.turns, thread.tail, thread.said), thread.run

    is_large = len(turns) - found.unread > MANY_TURNS or ticket.ask.input_tokens > MANY_TOKENS
    restarts: set[int] = set()
    if not found.known and len(turns) > 1:
        find = partial(refusals.keys, ticket, turns)
        filed = await asyncio.to_thread(find) if is_large else find()
        restarts = await refusals.answered(ticket, turns, filed)
    if is_large:
        await asyncio.to_thread(_catch_up, found, conversation, restarts, ticket, now)
    else:
        _catch_up(found, conversation, restarts, ticket, now)
    if not found.known:
        thread.notes = await _with_filed(ticket, conversation, thread.notes)
    elif thread.run is not run and not facts.subagent:
        telling.rearm(session.told)

    remember(session, found, conversation)
    ticket.draft.put(thread_key(session.id, found.id), thread)
    facts.thread = thread
    return Followed(found.id, before != (thread.turns, thread.tail, thread.said))


def _catch_up(
    found: Found, conversation: Conversation, restarts: set[int], ticket: Ticket, now: float
) -> None:
    thread, settings = found.thread, ticket.rules.policy.loops
    if conversation.previous:
        threads.catch_up_kept(thread, conversation, ticket.place.reply, settings, now)
    else:
        threads.catch_up(thread, conversation, found.unread, restarts, settings, now)


async def _with_filed(ticket: Ticket, conversation: Conversation, own: list[Note]) -> list[Note]:
    turns, scope = conversation.turns, ticket.caller.client
    if len(turns) == 1:
        return own
    keys = await asyncio.to_thread(notes.filing_keys, turns, scope)
    return await notes.look_up(ticket.draft, keys, turns, own)
