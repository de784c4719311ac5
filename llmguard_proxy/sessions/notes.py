"""Notes are kept, and put back in every later request.

The agent never sees them. If one went missing from the history, prompt caches would miss and the
thinking signed in answer to it would be refused. A thread's record lists its notes. Each is also
filed under the history before it and the answer it received, where any session can find it.
"""

from collections.abc import Sequence

from llmguard_proxy.domain import SIGNATURE, Answer, Turn, Verdict, digest
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.marks import anchor, answer_mark, histories
from llmguard_proxy.sessions.records import Note, Thread, note_key

# Under `annotate` every request past a limit gets one. A model that ignored this many is told.
MAX_NOTES = 256


def write(thread: Thread, turns: Sequence[Turn], verdicts: Sequence[Verdict]) -> None:
    """Add a note at the end of the history."""
    text = " ".join([SIGNATURE, *(v.finding for v in verdicts), verdicts[0].advice]).rstrip()
    last = len(turns) - 1
    earlier = [note for note in thread.notes if note.turn != last]
    present = last_note(thread, turns)
    if not all(v.finding in present for v in verdicts) and len(earlier) < MAX_NOTES:
        thread.notes = [*earlier, Note(last, anchor(turns[last]), text)]


def last_note(thread: Thread, turns: Sequence[Turn]) -> str:
    """The note at the end of the history, if there is one."""
    newest = thread.notes[-1] if thread.notes else None
    return newest.text if newest and newest.turn == len(turns) - 1 else ""


def history(turns: Sequence[Turn], scope: str) -> str:
    *_, whole = histories(turns, scope)
    return whole


def filing_keys(turns: Sequence[Turn], scope: str) -> list[str]:
    """For each answered turn, where a note at its end would be filed."""
    answers = (answer_mark(turns[index]) for index in range(1, len(turns)))
    pairs = zip(answers, histories(turns, scope), strict=False)
    return [note_key(digest(history, answer)) for answer, history in pairs]


async def look_up(
    draft: Draft, keys: Sequence[str], turns: Sequence[Turn], known: list[Note]
) -> list[Note]:
    """The known notes, and those filed under these keys, in the order of their turns."""
    await draft.load(keys)
    by_turn = {note.turn: note for note in known}
    for turn, key in enumerate(keys):
        if text := draft.get(key, str):
            by_turn[turn] = Note(turn, anchor(turns[turn]), text)
    return [by_turn[turn] for turn in sorted(by_turn)]


def file(draft: Draft, history: str, answer: Answer, text: str) -> None:
    draft.put(note_key(digest(history, answer_mark(answer))), text)
