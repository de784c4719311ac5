"""Adds to a step the news that a harness puts beside it: in a last message or in the system prompt.

Harnesses also write clocks, reminders and the model's own thoughts there, which must not hide a
loop. So of most such text only the words count, and only beside a result that says just "done".
"""

import re
from collections.abc import Sequence
from itertools import filterfalse

from msgspec.structs import replace

from llmguard_proxy.domain import Conversation, Turn, digest
from llmguard_proxy.guards.loops import signs
from llmguard_proxy.guards.loops.fingerprints import hash_text
from llmguard_proxy.sessions.state.records import Thread

# Of a longer text, this much is read at each end.
END_CHARS = 2**15

_DIGIT = re.compile(r"\d")
# A harness counts its steps at the start of a line.
_STEP_NUMBER = re.compile(r"(?im)^\W{0,3}(?:current )?step\W{1,3}\d+")


def vocabulary(text: str) -> str:
    """Hash the set of a text's words, less those with a digit. No words give an empty string."""
    if len(text) > 2 * END_CHARS:
        text = f"{text[:END_CHARS]} {text[-END_CHARS:]}"
    words = sorted(filterfalse(_DIGIT.search, set(text.split())))
    return hash_text(" ".join(words)) if words else ""


def new_prompt(thread: Thread, conversation: Conversation) -> str:
    """Hash the system prompt's words if they keep changing. Most prompts need never be read."""
    if conversation.voice == thread.voice:
        return ""
    words = vocabulary(conversation.system())
    thread.prompt = thread.prompt or words
    return "" if words == thread.prompt else words


def drops_last(thread: Thread, before: Turn, last: Turn) -> bool:
    """Tell whether the last request's closing message has gone, and this one has another."""
    by_user = last.said and digest(before.said) != thread.said
    by_system = last.instructed and thread.system_spoke_last and not before.instructed
    return bool(before.calls and (by_user or by_system))


def step_at(thread: Thread, turns: Sequence[Turn], index: int) -> Turn:
    """Give a turn with what may be a page in it added to what came back.

    A message after a result may be one if the client will not keep it, or if the step before had
    one too, in other words.
    """
    turn = turns[index]
    if not turn.results:
        return _exchange(turn)
    if thread.drops_last:
        return with_page(turn)
    words = _words_after_results(turn)
    earlier = words and _words_after_results(turns[index - 1])
    return with_words(turn, words) if earlier and earlier != words else turn


def kept_step(opening: Turn) -> Turn:
    """Give the step that a request adds to a history that the provider keeps."""
    if opening.results:
        return with_words(opening, _words_after_results(opening))
    return _exchange(opening)


def with_page(turn: Turn) -> Turn:
    """Count a last message that the client will not keep as part of the result."""
    if not turn.results:
        return turn
    turn = with_words(turn, vocabulary(turn.instructed))
    return _with_text(turn, _STEP_NUMBER.sub("", turn.last_said))


def with_words(turn: Turn, words: str) -> Turn:
    """Add hashed words to what came back, unless it has a result that speaks for itself."""
    if words and turn.results:
        text, failed = turn.results[-1].text, turn.results[-1].failed
        if not signs.only_acknowledges(text) or signs.says_failure(text, failed):
            return turn
    return _with_text(turn, words)


def _exchange(turn: Turn) -> Turn:
    """Give a turn that has no result, with the system's words added to the user's, if any."""
    return with_words(turn, vocabulary(turn.instructed)) if turn.said else turn


def _with_text(turn: Turn, text: str) -> Turn:
    """Add text to the last result, or else to the user's words or the system's."""
    if not text:
        return turn
    if turn.results:
        *others, result = turn.results
        return replace(turn, results=[*others, replace(result, text=f"{result.text}\n{text}")])
    if turn.said:
        return replace(turn, said=f"{turn.said}\n{text}")
    return replace(turn, instructed=f"{turn.instructed}\n{text}")


def _words_after_results(turn: Turn) -> str:
    return vocabulary(f"{turn.last_said} {turn.instructed}") if turn.results else ""
