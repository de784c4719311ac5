"""Adds to a step the news that a harness puts beside it: in a last message or in the system prompt.

Harnesses also write clocks and counters there, which must not hide a loop. So of most such text
only the words count, and not the figures.
"""

import re
from collections.abc import Sequence
from itertools import filterfalse

from msgspec.structs import replace

from llmguard_proxy.domain import Conversation, Turn, digest
from llmguard_proxy.guards.loops.fingerprints import hash_text
from llmguard_proxy.sessions.state.records import Thread

_DIGIT = re.compile(r"\d")
_STEP_NUMBER = re.compile(r"(?i)(?<=step|turn)\W{1,3}\d+")


def vocabulary(text: str) -> str:
    """Hash the set of a text's words, less those with a digit. No words give an empty string."""
    words = sorted(filterfalse(_DIGIT.search, set(text.split())))
    return hash_text(" ".join(words)) if words else ""


def new_prompt(thread: Thread, conversation: Conversation) -> str:
    """Hash the system prompt's words if they keep changing. Most prompts need never be read."""
    if conversation.voice() == thread.voice:
        return ""
    words = vocabulary(conversation.system())
    thread.prompt = thread.prompt or words
    return "" if words == thread.prompt else words


def drops_last(thread: Thread, before: Turn, last: Turn) -> bool:
    """Tell whether the last request's closing message has gone, and this one has another."""
    by_user = last.said and digest(before.said) != thread.said
    by_system = last.instructed and thread.instructed and not before.instructed
    return bool(before.calls and (by_user or by_system))


def step_at(thread: Thread, turns: Sequence[Turn], index: int) -> Turn:
    """Give a turn with what may be a page in it added to what came back.

    A message after a result may be one if the client will not keep it, or if the step before had
    one too, in other words.
    """
    turn = turns[index]
    if not turn.results:
        return with_news(turn, vocabulary(turn.instructed)) if turn.said else turn
    if thread.drops_last:
        return with_page(turn)
    words = _words_after_results(turn)
    earlier = words and _words_after_results(turns[index - 1])
    return with_news(turn, words) if earlier and earlier != words else turn


def kept_step(opening: Turn) -> Turn:
    """Give the step that a request adds to a history that the provider keeps."""
    if opening.results:
        return with_news(opening, _words_after_results(opening))
    return with_news(opening, vocabulary(opening.instructed)) if opening.said else opening


def with_page(turn: Turn) -> Turn:
    """Count a last message that the client will not keep as part of the result."""
    page = _STEP_NUMBER.sub("", turn.last_said) + vocabulary(turn.instructed)
    return with_news(turn, page) if turn.results else turn


def with_news(turn: Turn, news: str) -> Turn:
    """Add text to what came back: the last result, or else the user's words or the system's."""
    if not news:
        return turn
    if turn.results:
        *others, result = turn.results
        return replace(turn, results=[*others, replace(result, text=f"{result.text}\n{news}")])
    if turn.said:
        return replace(turn, said=f"{turn.said}\n{news}")
    return replace(turn, instructed=f"{turn.instructed}\n{news}")


def _words_after_results(turn: Turn) -> str:
    return vocabulary(f"{turn.last_said} {turn.instructed}") if turn.results else ""
