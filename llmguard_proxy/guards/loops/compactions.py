"""Compactions back to back: each summarises the summary before it, and nothing else.

A job that summarises many conversations, or one piece by piece, asks for summaries in a row too.
What tells them apart is their words. A text is kept as a sample: the lowest hashes of its words.
Two samples then agree on every word that both could hold. A long text's sample may hold none of a
summary's own words, so a few of the summary's phrases must be found in the request as well.
"""

import heapq
import re
from collections.abc import Iterable

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import Verdict
from llmguard_proxy.guards.loops.evidence import unpack
from llmguard_proxy.guards.loops.fingerprints import HASH_CHARS, hash_text

SAMPLE_WORDS = 128
PHRASES, PHRASE_WORDS = 16, 5
# A harness may keep only part of the answer, and drop the model's analysis before it.
QUOTED_SHARE = 1 / 3

_WORD = re.compile(r"\w+")


class Compactions(Struct, array_like=True):
    """How many came in a row, and samples of the last. This is a stored format."""

    count: int
    request: str
    summary: str
    phrases: str = ""  # of the summary
    prompt: str = ""  # the words of the request's system prompt, hashed


def sample(texts: Iterable[str]) -> str:
    words = {word for text in texts for word in _WORD.findall(text)}
    return "".join(heapq.nsmallest(SAMPLE_WORDS, {hash_text(word) for word in words}))


def phrases(summary: str) -> str:
    """Hash a few runs of words, spread over the summary."""
    words = _WORD.findall(summary)
    starts = range(len(words) - PHRASE_WORDS + 1)
    return "".join(_phrase(words, at) for at in starts[:: len(starts) // PHRASES + 1])


def holds_summary(earlier: Compactions, texts: Iterable[str]) -> bool:
    wanted, found = set(unpack(earlier.phrases)), set[str]()
    for words in map(_WORD.findall, texts if wanted else ()):
        found |= wanted.intersection(_phrase(words, at) for at in range(len(words)))
    return len(found) >= len(wanted) * QUOTED_SHARE


def adds_nothing(earlier: Compactions, request: str) -> bool:
    """Tell whether the request with this sample has only the last request's and summary's words."""
    samples = request, earlier.request, earlier.summary
    full = [each[-HASH_CHARS:] for each in samples if len(each) == SAMPLE_WORDS * HASH_CHARS]
    highest = min(full, default="~")
    now, before, summary = ({word for word in unpack(each) if word <= highest} for each in samples)
    quotes_summary = summary <= before or not now.isdisjoint(summary - before)
    return now <= before | summary and quotes_summary


def judge(in_a_row: int, settings: Loops) -> Verdict | None:
    if settings.stop_at is None or in_a_row < settings.stop_at:
        return None
    finding = f"The history has been compacted {in_a_row} times in a row, with no work between."
    return Verdict("loop", True, finding, setting="loops.stop_at", detector="compactions")


def _phrase(words: list[str], start: int) -> str:
    return hash_text(" ".join(words[start : start + PHRASE_WORDS]))
