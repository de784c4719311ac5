"""Suspect work: many costly calls with no progress, which healthy work can also produce.

This judges only what each request adds and what the model answers, so it holds across runs,
restarts and sessions, however a harness writes its history.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import Verdict
from llmguard_proxy.guards.loops.counts import MINUTE, PAUSE_SECONDS
from llmguard_proxy.guards.loops.evidence import unpack
from llmguard_proxy.guards.loops.exchanges import fingerprint_text, has_action, without_counters
from llmguard_proxy.guards.loops.fingerprints import HASH_CHARS, CallFingerprint, hash_text
from llmguard_proxy.guards.loops.signs import END_CHARS
from llmguard_proxy.guards.loops.verdicts import CHECK_PROGRESS

CALLS, TOKENS = 60, 1_000_000
# Calls that pause between them may be a poll. These need more calls, and TOKENS each hour.
PAUSED_CALLS = 300
HOUR = 3600

# Plain text is progress once it has brought this many new words. Fewer may be only a rewording.
NEW_WORDS = 20
# An answer's first few numbers are not counted as words: they may only number the attempt.
IGNORED_NUMBERS = 3
# Of a plain text, this much is read.
TEXT_CHARS, TEXT_WORDS = 4000, 100

REMEMBERED_SIGNS = 300 * HASH_CHARS
REMEMBERED_WORDS = 600 * HASH_CHARS

_WORD = re.compile(r"\w+")
_LIST_NUMBER = re.compile(r"\n\d{1,4}[.)] ")
_TIME = re.compile(r"\d?\d:\d\d(?::[\d.]++)?")


class Sign(Struct, frozen=True):
    """What a request added, or what an answer said."""

    key: str  # all of it, hashed
    words: str = ""  # for plain text, a hash of each word


class Standstill(Struct, omit_defaults=True):
    """The calls since the last progress, and what was seen lately. This is a stored format."""

    seen: str = ""
    words: str = ""
    new_words: int = 0
    calls: int = 0
    tokens: int = 0
    paused: float = 0  # seconds between those calls, in all
    since: float = 0
    answered_at: float = 0
    told: bool = False


def of_opening(text: str) -> Sign:
    return Sign(hash_text(_without_stamps(text)))


def of_message(text: str) -> Sign:
    return _of_text(_without_stamps(text), 0)


def of_call(
    request: Sign, calls: Sequence[CallFingerprint], text: str, *, is_opening: bool
) -> tuple[Sign, ...]:
    """Give the signs of a call whose request brought no news.

    A plain answer to a request that builds on nothing, as in sampling, has none: it never counts.
    """
    if calls or has_action(fingerprint := fingerprint_text(text)):
        actions = [call.call for call in calls] or fingerprint.split()[:1]
        return request, Sign(hash_text("".join([request.key, *actions])))
    return () if is_opening else (request, _of_text(text, IGNORED_NUMBERS))


def is_news(standstill: Standstill, sign: Sign) -> bool:
    if sign.key in standstill.seen:
        return False
    return not sign.words or standstill.new_words + _count_new(standstill, sign) >= NEW_WORDS


def record(
    standstill: Standstill, signs: Sequence[Sign], tokens: int, began: float, now: float
) -> None:
    """Count an answered call, by the signs of its request and, if that was old, of its answer."""
    pause = max(0.0, began - standstill.answered_at)
    progress = pause >= MINUTE  # a schedule
    for sign in signs:
        progress = progress or is_news(standstill, sign)
        _remember(standstill, sign)
    standstill.answered_at = now
    if progress:
        start_again(standstill, now)
    else:
        standstill.calls += 1
        standstill.tokens += tokens
        standstill.paused += pause


def start_again(standstill: Standstill, now: float) -> None:
    standstill.new_words = standstill.calls = standstill.tokens = 0
    standstill.paused, standstill.since, standstill.told = 0, now, False


def judge(standstill: Standstill, request: Sign, settings: Loops, now: float) -> Verdict | None:
    """Give a stop for a request that brings no news to suspect work, and a note at half way."""
    calls, tokens, needed = standstill.calls, standstill.tokens, CALLS
    if not calls or now - standstill.answered_at >= HOUR or is_news(standstill, request):
        return None
    if standstill.paused / calls >= PAUSE_SECONDS:
        needed = PAUSED_CALLS
        if tokens * HOUR < TOKENS * (standstill.answered_at - standstill.since):
            return None
    share = min(calls / needed, tokens / TOKENS)
    has_just_passed_half = share >= 0.5 > min(1 / needed, tokens / calls / TOKENS) * (calls - 1)
    if share < 1 and not (has_just_passed_half and settings.warn_at):
        return None
    finding = f"{calls:,} calls have used {tokens:,} input tokens with no sign of progress."
    return Verdict("loop", share >= 1, finding, CHECK_PROGRESS, "loops.suspect", "suspect")


def _without_stamps(text: str) -> str:
    """Blank counters, a list's numbers, and times near an end: only pauses show a schedule."""
    text = _LIST_NUMBER.sub("\n", text)
    head, rest = text[:END_CHARS], text[END_CHARS:]
    middle, tail = rest[:-END_CHARS], rest[-END_CHARS:]
    return without_counters(_TIME.sub("", head) + middle + _TIME.sub("", tail))


def _of_text(text: str, ignored_numbers: int) -> Sign:
    words = dict.fromkeys(_WORD.findall(text[:TEXT_CHARS].lower()))
    numbers = [word for word in words if not word.isalpha()][:ignored_numbers]
    kept = [word for word in words if word not in numbers][:TEXT_WORDS]
    return Sign(hash_text(text), "".join(map(hash_text, kept)))


def _count_new(standstill: Standstill, sign: Sign) -> int:
    return sum(word not in standstill.words for word in unpack(sign.words))


def _remember(standstill: Standstill, sign: Sign) -> None:
    if sign.key not in standstill.seen:
        standstill.seen = (standstill.seen + sign.key)[-REMEMBERED_SIGNS:]
        new = [word for word in unpack(sign.words) if word not in standstill.words]
        standstill.words = (standstill.words + "".join(new))[-REMEMBERED_WORDS:]
        standstill.new_words += len(new)
