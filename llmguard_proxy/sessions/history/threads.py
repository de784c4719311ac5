"""Keeps a thread's record level with its history. Each turn is read once, when it first arrives."""

import re
from collections.abc import Container, Sequence

from msgspec.structs import replace

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import (
    SIGNATURE,
    Conversation,
    ToolCall,
    ToolResult,
    Turn,
    Verdict,
    bare_name,
    digest,
)
from llmguard_proxy.guards import loops
from llmguard_proxy.guards.loops import cooldown, suspect
from llmguard_proxy.guards.loops.counts import PAUSE_SECONDS
from llmguard_proxy.guards.loops.exchanges import has_action
from llmguard_proxy.guards.loops.fingerprints import hash_text
from llmguard_proxy.guards.loops.suspect import Sign
from llmguard_proxy.sessions.history import pages
from llmguard_proxy.sessions.history.notes import is_in_place
from llmguard_proxy.sessions.identity.proofs import excerpt, stands_at
from llmguard_proxy.sessions.state.fingerprints import anchor, answer_mark
from llmguard_proxy.sessions.state.records import Reply, Run, Thread

Calls = Sequence[tuple[str, loops.CallFingerprint]]

# A harness may add a few turns of its own to each of the model's.
MAX_ADDED_TURNS = 4

# Frameworks have the model give its finished answer through a tool with a name like these.
FINISHING = re.compile(
    r"final_?(result|answer|output|response)\w*|structured_?output|attempt_completion"
    r"|finish|submit|done|terminate|task_(complete|done)",
    re.IGNORECASE,
)


def catch_up(
    thread: Thread,
    conversation: Conversation,
    unread: int,
    restarts: Container[int],
    settings: Loops,
    now: float,
) -> None:
    """Read the turns from `unread` on. A new run begins after each turn in `restarts`."""
    turns = conversation.turns
    count, last = len(turns), turns[-1]
    said, seconds = digest(last.said), _since_answer(thread, now)
    if unread == count and said != thread.said and not conversation.compaction:
        _hear_user(thread, last, count - 1)
    if not 0 < count - unread <= MAX_ADDED_TURNS:
        seconds = None  # only steps that follow straight on our last answer have a known time
    works = bool(last.calls) and not finishes(last.calls)
    if seconds is not None and unread == count - 1:
        thread.acts_in_text = thread.acts_in_text or (works and not thread.at_work)
        thread.drops_last |= pages.drops_last(thread, turns[unread - 1], last)
    for index in range(unread, count):
        step = pages.step_at(thread, turns, index)
        if index == count - 1:
            step = pages.with_words(step, pages.new_prompt(thread, conversation))
        take_turn(thread, step, conversation.tools, settings, seconds)
        thread.answered_at, thread.trailing, thread.prefill = None, 0, None
        if index in restarts:
            begin_afresh(thread)
    _take_trailing(thread, conversation.trailing, settings, now)
    thread.turns, thread.tail = count, anchor(last)
    thread.system_spoke_last = bool(last.instructed)
    # A stopped run is over, though its history ends in a call: what follows its summary is new.
    thread.at_work = thread.at_work or (works and thread.run.stopped_at is None)
    if not conversation.compaction:
        thread.said = said


def catch_up_scratchpad(
    thread: Thread, conversation: Conversation, added: Turn, settings: Loops, now: float
) -> None:
    """Read a request whose last message has grown by our answer and what came of it."""
    last = conversation.turns[-1]
    if (said := digest(last.said)) == thread.said:
        return  # this request has been read before
    run = thread.run
    take_turn(thread, added, conversation.tools, settings, _since_answer(thread, now))
    if thread.run is not run and run.stopped_at is None:  # an observation begins no new run
        thread.run = replace(run, answers=run.answers + 1)
    # A note stood at the end of the message, which has now moved.
    thread.notes = [note for note in thread.notes if note.turn < len(conversation.turns) - 1]
    thread.turns, thread.tail, thread.said = len(conversation.turns), anchor(last), said
    thread.answered_at = None


def moved_step(thread: Thread, turns: Sequence[Turn]) -> Turn | None:
    """Find our last action in a history whose harness keeps turns of its own at the end.

    All that was said after the action is its result, so a changed file among those turns is news.
    """
    if thread.answered_at is None or len(turns) <= thread.turns:
        return None
    for index in reversed(range(max(1, len(turns) - 1 - MAX_ADDED_TURNS), len(turns))):
        turn = turns[index]
        if turn.calls:
            break
        if answer_mark(turn) == thread.last_text and has_action(fingerprint_answer(turn.text)):
            later = [words for each in turns[index + 1 :] for words in (each.text, each.said)]
            return Turn(text=turn.text, said="\n".join([turn.said, *later]))
    return None


def catch_up_moved(
    thread: Thread, conversation: Conversation, step: Turn, settings: Loops, now: float
) -> None:
    """Read the one step of a rearranged history, and none of the harness's turns round it."""
    turns = conversation.turns
    take_turn(thread, step, conversation.tools, settings, _since_answer(thread, now))
    thread.notes = [note for note in thread.notes if is_in_place(note, turns)]
    thread.turns, thread.tail, thread.said = len(turns), anchor(turns[-1]), digest(turns[-1].said)
    thread.answered_at = None


def catch_up_kept(
    thread: Thread, conversation: Conversation, reply: Reply | None, settings: Loops, now: float
) -> None:
    """Read a request whose history the provider keeps. Its results answer the calls of `reply`."""
    opening, tail = conversation.turns[0], kept_tail(conversation)
    if reply and thread.turns > reply.turns and thread.tail == tail:
        return  # this request has been read before
    if reply:
        hashed = [replace(result, call_id=digest(result.call_id)) for result in opening.results]
        step = pages.kept_step(replace(opening, results=hashed))
        step = pages.with_words(step, pages.new_prompt(thread, conversation))
        # With no message at all, any change in the system prompt may be the next task.
        chars = reply.chars if opening.instructed or conversation.voice == thread.voice else 0
        _take(thread, reply.text, reply.calls, step, settings, _since_answer(thread, now), chars)
    for index in range(1, len(conversation.turns)):
        take_turn(thread, conversation.turns[index], conversation.tools, settings, None)
    # The provider's copy of the history has the earlier notes in it.
    thread.turns, thread.tail, thread.notes = (reply.turns if reply else 0) + 1, tail, []


def kept_tail(conversation: Conversation) -> str:
    last = conversation.turns[-1]
    return digest(conversation.previous or "", last.said, *[r.call_id for r in last.results])


def take_turn(
    thread: Thread, turn: Turn, tools: frozenset[str] | None, settings: Loops, seconds: float | None
) -> None:
    calls = [(call.id, loops.fingerprint_call(call, tools)) for call in turn.calls]
    thread.evidence.has_tools |= bool(tools)
    written = turn.said or turn.instructed
    if thread.answer and written and not calls and seconds is not None:
        # The harness has written our calls back as text, and their results as a message.
        calls = [("", call) for call in thread.answer]
        turn = Turn(results=[ToolResult("", written)] * len(calls))
    _take(thread, "" if calls else fingerprint_answer(turn.text), calls, turn, settings, seconds)


def sign_of(thread: Thread, last: Turn, *, is_opening: bool, reworded: bool) -> Sign | None:
    """Say what a request that ends with this turn adds. `reworded`: only its message is new."""
    evidence = thread.evidence
    if is_opening:
        return suspect.of_opening(last.said)
    if last.said and (reworded or not last.results):
        return suspect.of_message(last.said + last.instructed)
    if evidence.text_only:  # the user's message is blank or missing
        return suspect.of_message(last.instructed)
    if evidence.skipped or not evidence.steps:
        return None
    return Sign(hash_text(evidence.steps[-1].pairs))


def other_sign_of(conversation: Conversation, *, known: bool) -> Sign | None:
    """Say what else may be new in a request: the opening of a new thread, or else its results.

    Where calls have no ids, a window that has moved on by one equal call looks like a resend.
    """
    first, last = conversation.turns[0], conversation.turns[-1]
    if not last.results:
        return None if known else suspect.of_opening(first.said)
    if known and last.calls and not any(call.id for call in last.calls):
        return Sign(hash_text(digest(*[r.text + r.media for r in last.results])))
    return None


def finishes(calls: Sequence[ToolCall | loops.CallFingerprint]) -> bool:
    return len(calls) == 1 and FINISHING.fullmatch(bare_name(calls[0].name)) is not None


def fingerprint_answer(text: str) -> str:
    """Hash an answer that calls no tool. The proxy's own answer gives an empty string."""
    return "" if text.lstrip().startswith(SIGNATURE) else loops.fingerprint_text(text)


def take_resume(thread: Thread, resumes: int) -> Verdict | None:
    """Begin afresh if the session has been resumed since. Give the loop at which it then waited."""
    if thread.resumes == resumes:
        return None
    waited_at = thread.run.waits_at
    begin_afresh(thread)
    thread.stops, thread.resumes = None, resumes
    return waited_at


def begin_afresh(thread: Thread) -> None:
    """Forget the run and its evidence: after a stop or a resume, only later steps count."""
    thread.run, thread.evidence = Run(), thread.evidence.for_new_run()


def _take(
    thread: Thread,
    answer: str,
    calls: Calls,
    turn: Turn,
    settings: Loops,
    seconds: float | None,
    kept_chars: int = 0,
) -> None:
    """Add a step. `kept_chars` stands for the text of an answer that only the provider has."""
    # After a stop, talk is no progress, unless it is all the work there is: a chat with a person.
    is_chat = not (thread.evidence.has_tools or thread.run.stopped_at)
    talk_counts = is_chat and bool(turn.said) and (seconds or 0) >= PAUSE_SECONDS
    if calls and turn.said and finishes([call for _, call in calls]):
        answer, calls = calls[0][1].call, ()
    if calls:
        loops.record_step(thread.evidence, calls, turn.results, settings, seconds)
        thread.run.answers += 1
    elif not answer and turn.said:
        begin_afresh(thread)
    elif turn.said:
        loops.record_exchange(thread.evidence, answer, turn.said, settings, seconds, turn.text)
        thread.run = Run()
    elif answer:
        thread.run.answers += 1
        if (chars := kept_chars or len(turn.text.strip())) and not turn.has_more:
            loops.record_unprompted(
                thread.evidence, answer, chars, turn.instructed, settings, seconds
            )
    if thread.stops and (calls or has_action(answer) or talk_counts):
        cooldown.record_step(thread.stops, thread.evidence)
    thread.answer = []


def _take_trailing(thread: Thread, answers: Sequence[Turn], settings: Loops, now: float) -> None:
    """Read our last answer, if the model is called again with no message after it."""
    last, step = answers[-1] if answers else Turn(), None
    if len(answers) > thread.trailing:
        step = Turn(last.text, has_more=last.has_more)
    elif thread.prefill and stands_at(thread.prefill, last.text):
        # The harness keeps one message of the model's, and adds each action and its result to it.
        action, label, result = last.text[thread.prefill.length :].partition("\nObservation")
        step = Turn(action, instructed=label + result) if label else None
    if step and thread.answered_at is not None:
        take_turn(thread, step, None, settings, _since_answer(thread, now))
        thread.answered_at = None
    thread.trailing, thread.prefill = len(answers), excerpt(last.text)


def _hear_user(thread: Thread, turn: Turn, index: int) -> None:
    """Take in new words from the user at a turn that was already read, as after a refusal."""
    if not turn.results:
        thread.notes = [note for note in thread.notes if note.turn != index]
    if turn.said and thread.run.stopped_at is not None:
        begin_afresh(thread)


def _since_answer(thread: Thread, now: float) -> float | None:
    return None if thread.answered_at is None else max(0.0, now - thread.answered_at)
