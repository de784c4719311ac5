"""Follows a scratchpad: a last message that begins with the one before, and quotes our answer.

A request does not say how long its message was before. So a message is filed under a hash of its
beginning, cut at a round length, and the next one is looked up under each of its round lengths.
"""

import re
from collections.abc import Iterator
from functools import cache
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.domain import SIGNATURE, Turn, digest
from llmguard_proxy.sessions.identity.proofs import Proof, excerpt, stands_at, was_refused
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.state.records import Excerpt, Pad, pads_key
from llmguard_proxy.sessions.state.transaction import Transaction

# Messages that can wait at once while they begin alike.
MAX_PADS = 128

# Room for a label, such as "Thought:", between the old message and our answer.
MAX_LABEL_CHARS = 120

# A shorter answer turns up in any text by chance, so it counts only where it ends a line.
SHORT_ANSWER_CHARS = 12

# A message's last characters are compared first, which spares hashing most messages whole.
TAIL_CHARS = 32

REMINDER = re.compile(r"\n *\([^\n]{1,80}\)\Z")


class Match(Struct, frozen=True):
    key: str
    pad: Pad
    start: int  # of our answer in the new message
    end: int


def keys_for(message: str, scope: str) -> list[str]:
    """Give a key for each round length of a message. The last is the one to file it under."""
    text, hashed, keys, done = _split(message)[0], sha256(scope.encode()), [], 0
    for length in _round_lengths(len(text)):
        hashed.update(text[done:length].encode("utf-8", "surrogatepass"))
        keys.append(pads_key(hashed.hexdigest()[:20]))
        done = length
    return keys


async def follow(tx: Transaction, place: Place, message: str, keys: list[str]) -> Place:
    """Give a request the session and root of the scratchpad that it adds to, and its addition."""
    await tx.load(keys)
    text, reminder = _split(message)
    own, whole = keys[-1], Excerpt(len(text), digest(text))
    pad = Pad(place.session, place.root, whole, _tail(text, len(text)), reminder=excerpt(reminder))
    same = (p for p in reversed(_pads(tx, own)) if (p.text, p.reminder) == (whole, pad.reminder))
    again = next((p for p in same if p.quote), None)
    match = await _best_match(tx, message.rstrip(), keys, again)
    if match:
        match.pad.taken = True
        tx.swap(match.key, _pads(tx, match.key))
        quote = match.pad.text.length, match.start, match.end
        pad = replace(pad, session=match.pad.session, root=match.pad.root, quote=quote)
    elif again:
        pad = replace(pad, session=again.session, root=again.root, quote=again.quote)
    filing = replace(place.filing, pad=pad, pad_keys=(own, match.key) if match else (own,))
    if not pad.quote:  # most messages are never added to, so this one is filed only once answered
        return replace(place, filing=filing)
    _put(tx, own, pad)
    _, start, end = pad.quote
    added = Turn(text=text[start:end], said=message[end:].strip())
    return replace(place, session=pad.session, root=pad.root, added=added, filing=filing)


def file(tx: Transaction, place: Place, proof: Proof) -> None:
    """File a message with its answer, and drop the one that it was added to."""
    pad, keys = place.filing.pad, place.filing.pad_keys
    if not (pad and proof.opening):
        return
    for key in keys if pad.quote else ():
        used = place.session, pad.root, True
        tx.swap(key, [p for p in _pads(tx, key) if (p.session, p.root, p.taken) != used] or None)
    answered = replace(pad, session=place.session, opening=proof.opening, answer=proof.text)
    _put(tx, keys[0], answered)


def _split(message: str) -> tuple[str, str]:
    """Set apart a last line in parentheses, which a harness may keep below all that it adds."""
    message = message.rstrip()
    found = message.endswith(")") and REMINDER.search(message, len(message) - MAX_LABEL_CHARS)
    if found and (text := message[: found.start()].rstrip()):
        return text, found[0].lstrip()
    return message, ""


async def _best_match(
    tx: Transaction, text: str, keys: list[str], again: Pad | None
) -> Match | None:
    """Find the longest message that this one adds to. A refused addition has not used it up."""
    matches = sorted(_matches(tx, text, keys), key=lambda m: (-m.pad.text.length, m.pad.taken))
    # A request that is sent again must not pass for the next of a run that is further behind.
    shortest = again.quote[0] if again and again.quote else 0
    for match in matches:
        if match.pad.text.length < shortest:
            break
        if not match.pad.taken or (not again and await was_refused(tx, match.pad.session)):
            return match
    return None


def _matches(tx: Transaction, text: str, keys: list[str]) -> Iterator[Match]:
    @cache
    def begins_with(earlier: Excerpt) -> bool:
        return stands_at(earlier, text)

    @cache
    def find(after: int, opening: Excerpt | None, answer: Excerpt | None) -> tuple[int, int] | None:
        return _find_answer(text, after, opening, answer) if opening else _find_stop(text, after)

    for key in keys:
        for pad in reversed(_pads(tx, key)):
            length = pad.text.length
            fits = length < len(text) and pad.tail == _tail(text, length) and begins_with(pad.text)
            if (
                fits
                and _has_reminder(pad, text)
                and (span := find(length, pad.opening, pad.answer))
            ):
                yield Match(key, pad, *span)


def _has_reminder(pad: Pad, text: str) -> bool:
    """Say whether a message's closing line has stayed in its place, or has moved to the end."""
    if pad.reminder is None:
        return True
    places = text.find("(", pad.text.length), len(text) - pad.reminder.length
    return any(at >= 0 and stands_at(pad.reminder, text, at) for at in places)


def _find_answer(
    text: str, after: int, opening: Excerpt, answer: Excerpt | None
) -> tuple[int, int] | None:
    for start in range(after, min(after + MAX_LABEL_CHARS, len(text))):
        if stands_at(opening, text, start):
            end = start + (answer if answer and stands_at(answer, text, start) else opening).length
            inside_word = start > after and text[start - 1].isalnum()
            ends_line = text[end : end + 1] in ("", "\n", "\r", "<")
            if opening.length >= SHORT_ANSWER_CHARS or (ends_line and not inside_word):
                return start, end
    return None


def _find_stop(text: str, after: int) -> tuple[int, int] | None:
    """Find the line that the proxy wrote in place of an answer."""
    start = text.find(SIGNATURE, after, after + MAX_LABEL_CHARS)
    return None if start < 0 else (start, start + len(text[start:].partition("\n")[0]))


def _put(tx: Transaction, key: str, pad: Pad) -> None:
    """Add a message to those that wait, in place of its own earlier copy."""
    own = pad.session, pad.text
    others = [p for p in _pads(tx, key) if not (p.quote and (p.session, p.text) == own)]
    tx.swap(key, [*others, pad][-MAX_PADS:])


def _pads(tx: Transaction, key: str) -> list[Pad]:
    return tx.get(key, list[Pad]) or []


def _tail(text: str, length: int) -> str:
    return digest(text[max(length - TAIL_CHARS, 0) : length])[:4]


def _round_lengths(limit: int) -> list[int]:
    """List 1, 2, 4, 8 and so on, up to the limit."""
    return [1 << bit for bit in range(limit.bit_length())]
