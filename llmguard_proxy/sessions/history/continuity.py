"""Finds the thread that a request goes on with, even after its history was trimmed or compacted."""

import copy
import re
from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.domain import Conversation, Turn, digest
from llmguard_proxy.guards import loops
from llmguard_proxy.sessions.history.notes import is_in_place
from llmguard_proxy.sessions.history.pages import with_page
from llmguard_proxy.sessions.history.threads import kept_tail, moved_step
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.state.fingerprints import anchor
from llmguard_proxy.sessions.state.records import Note, Session, Thread, row_key, thread_key
from llmguard_proxy.sessions.state.transaction import Transaction

# A session remembers this many of its threads by id; the others are found again by content.
RECENT_THREADS = 16

# How far from a trimmed history's end the last turn that we read is looked for.
TAIL_SEARCH_TURNS = 50

# Compaction that we did not see happen still tends to announce itself.
SUMMARY = re.compile(
    r"summar\w{1,4} of .{0,30}(conversation|so far|session|context|earlier|previous)"
    r"|(conversation|context|history) .{0,20}(summar(y|i[sz]ed)|compacted)"
    r"|(对话|会话).{0,6}(摘要|总结)",
    re.IGNORECASE,
)
# A weaker sign of a summary, since many a new task begins with these words too.
SUMMARY_HINT = re.compile(r"\W{0,5}(\w+ )?(summar|compact|摘要|总结)", re.IGNORECASE)


class Found(Struct):
    id: str
    thread: Thread
    unread: int = 1  # the first turn that is new to it
    known: bool = True  # false: its history, and the notes in it, have yet to be looked up
    moved: Turn | None = None  # its one new step, if the harness has rearranged the history
    after_stop: bool = False  # it branches off from a stopped thread, with a message


async def find_thread(
    tx: Transaction, session: Session, place: Place, conversation: Conversation
) -> Found:
    """Find the thread that this request continues, or begin a new one."""
    id = place.thread
    key = thread_key(session.id, id)
    own = await tx.read(key, Thread)
    if conversation.previous:
        return _kept(own, place, conversation)
    if own and (place.added or _goes_on(own, conversation)):
        return Found(id, own, own.turns)
    if not conversation.compaction:
        recent = await _load_recent(tx, session)
        for earlier_key in dict.fromkeys([key, *recent]):
            earlier = tx.get(earlier_key, Thread)
            if earlier and earlier.name == place.thread_name:
                compacted = place.thread_name in session.compacting
                unread = _resume_at(earlier, conversation, compacted, earlier is own)
                if unread is not None:
                    successor = _carry_over(earlier, conversation.turns, unread)
                    # Mark the old thread idle, so that only one compacted thread continues it.
                    earlier.at_work = False
                    tx.put(earlier_key, earlier)
                    return Found(id, successor, unread)
        if own and (step := moved_step(own, conversation.turns) or _slid(own, place, conversation)):
            return Found(id, own, own.turns, moved=step)
    thread = _new(id, own, place, conversation)
    if place.thread_name in session.compacting and not (own or conversation.compaction):
        others = (tx.get(each, Thread) for each in recent)
        if latest := next((t for t in others if t and t.name == place.thread_name), None):
            thread.stops, thread.resumes = latest.stops, latest.resumes  # a summary lifts no stop
    return Found(id, thread, known=False)


async def has_worked(tx: Transaction, session: Session, name: str) -> bool:
    """Say whether the thread of this name has had a step answered since it last compacted."""
    if name in session.compacting:
        return False
    recent = await _load_recent(tx, session)
    others = (tx.get(key, Thread) for key in recent)
    latest = next((t for t in others if t and t.name == name and t.turns > 1), None)
    return latest is not None and latest.answered_at is not None


def remember(tx: Transaction, session: Session, found: Found, conversation: Conversation) -> None:
    """List the thread as the session's latest, and note whether it has asked for a summary."""
    name = found.thread.name
    if not (session.threads or name or found.thread.subagent):
        found.thread.label = "main"
    if is_unlisted := not found.thread.row:
        found.thread.row = session.rows = session.rows + 1
    if is_unlisted or session.threads[-1:] != [found.id]:
        tx.put(row_key(session.id, found.thread.row), found.id)
        others = [id for id in session.threads if id != found.id]
        session.threads = [*others, found.id][-RECENT_THREADS:]
    if conversation.compaction and name not in session.compacting:
        session.compacting = [*session.compacting, name][-RECENT_THREADS:]
    elif found.known and not conversation.compaction and name in session.compacting:
        session.compacting.remove(name)


async def _load_recent(tx: Transaction, session: Session) -> list[str]:
    """Load the session's latest threads, and give their keys, newest first."""
    keys = [thread_key(session.id, id) for id in reversed(session.threads)]
    await tx.load(keys)
    return keys


def _goes_on(thread: Thread, conversation: Conversation) -> bool:
    count = len(turns := conversation.turns)
    if count == thread.turns == 1 and len(conversation.trailing) <= thread.trailing:
        # An opening that has had its answer, sent anew, is another run of the same prompt.
        return thread.answered_at is None or thread.run.answers > 0
    return thread.turns <= count and anchor(turns[thread.turns - 1]) == thread.tail


def _slid(thread: Thread, place: Place, conversation: Conversation) -> Turn | None:
    """Give the step in a window that holds nothing but the thread's newest one.

    If its opening or system prompt has changed, the news may be there, so it is not followed.
    """
    turns = conversation.turns
    if place.follows != thread.tail or not turns[-1].calls:
        return None
    is_alike = digest(turns[0].said) == place.root and conversation.voice == thread.voice
    return with_page(turns[-1]) if is_alike else None


def _kept(own: Thread | None, place: Place, conversation: Conversation) -> Found:
    tail = kept_tail(conversation)
    if own and place.reply and (own.turns == place.reply.turns or own.tail == tail):
        return Found(place.thread, own)
    # A branch from an older answer has its own steps. So does a message after a refusal.
    id = digest(place.thread, tail)[:12]
    after_stop = bool(own and own.run.stopped_at and conversation.turns[-1].said)
    return Found(id, _new(id, own, place, conversation), after_stop=after_stop)


def _resume_at(
    earlier: Thread, conversation: Conversation, compacted: bool, same_opening: bool
) -> int | None:
    """Give the first unread turn, if this history is what is left of that thread's."""
    turns = conversation.turns
    summarised = earlier.at_work and _is_summary(earlier, conversation, compacted, same_opening)
    for index in range(len(turns) - 1, max(0, len(turns) - TAIL_SEARCH_TURNS), -1):
        # With no call id, an equal answer is no proof of being the same one.
        turn = turns[index]
        if (summarised or any(call.id for call in turn.calls)) and anchor(turn) == earlier.tail:
            return index + 1
    if not summarised:
        return None
    # Some clients write the summary as an answer; it ends no run.
    return next((index for index in range(1, len(turns)) if turns[index].calls), len(turns))


def _is_summary(
    earlier: Thread, conversation: Conversation, compacted: bool, same_opening: bool
) -> bool:
    if conversation.voice != earlier.voice:
        return compacted and bool(conversation.tools)
    turns = conversation.turns
    answered = turns[1].text if len(turns) > 1 and not turns[1].calls else ""
    places = [answered] if same_opening else [answered, turns[0].said, turns[0].last_said]
    text = "\n".join(place[:2000] for place in places)
    if compacted or SUMMARY.search(text):
        return True
    # Weaker signs would chain one task's steps to the next, so they only carry on a live loop.
    hinted = (earlier.name and not same_opening) or any(map(SUMMARY_HINT.match, places))
    return bool(hinted) and loops.is_repeat(earlier.evidence)


def _carry_over(earlier: Thread, turns: Sequence[Turn], unread: int) -> Thread:
    successor, shift = copy.deepcopy(earlier), unread - earlier.turns
    moved = [Note(note.turn + shift, note.anchor, note.text) for note in successor.notes]
    successor.notes = [note for note in moved if note.turn > 0 and is_in_place(note, turns)]
    successor.said = digest(turns[-1].said)
    if anchor(turns[unread - 1]) != earlier.tail or unread == 1:
        loops.record_compaction(successor.evidence)
    if earlier.answered_at is not None and unread == len(turns):
        successor.run.answers += 1  # count the last answer, which the summary has replaced
        successor.answered_at = None
    return successor


def _new(id: str, own: Thread | None, place: Place, conversation: Conversation) -> Thread:
    """Begin a thread. `own` is one with the same opening, whose totals and stops it takes over."""
    thread = Thread(place.thread_name or id[:6], place.thread_name, voice=conversation.voice)
    if own:
        thread.label, thread.calls, thread.tokens = own.label, own.calls, own.tokens
        thread.row, thread.stops, thread.resumes = own.row, own.stops, own.resumes
        thread.notes = [n for n in own.notes if n.turn and is_in_place(n, conversation.turns)]
    return thread
