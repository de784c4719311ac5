"""A call joined to its result. Each result is masked and hashed here, once."""

from collections.abc import Sequence
from functools import cached_property
from zlib import crc32

from msgspec import Struct

from llmguard_proxy.domain import ToolResult
from llmguard_proxy.guards.loops import signs
from llmguard_proxy.guards.loops.evidence import Evidence, Kind
from llmguard_proxy.guards.loops.fingerprints import CallFingerprint, hash_text, to_bytes
from llmguard_proxy.guards.loops.noise import without_noise
from llmguard_proxy.guards.loops.quotes import without_quotes
from llmguard_proxy.guards.loops.stamps import Sighting, without_stamps

# Enough to tell one kind of error from another, and too little to reach what it quotes.
OPENING_CHARS = 80

_NO_RESULT = ToolResult("", "")


class Pair(Struct, dict=True):
    """A call and its result. It lasts for one request, and is never stored."""

    call: CallFingerprint
    result: ToolResult
    kind: Kind
    opening: str  # the start of the masked result
    text: str  # the result's text, hashed
    answer: str  # its text and pictures, hashed
    key: str  # the call and the answer, hashed
    quotes: bool = False  # it is an error that quotes the call's arguments
    sightings: list[Sighting] = []
    only_urges: bool = False  # the result is a hook's message, to a model that awaits nothing

    @cached_property
    def failed(self) -> bool:
        """Read the result for failure. That is slow, so ask last: most news never needs it."""
        return signs.says_failure(self.result.text, self.result.failed)

    @property
    def opening_hash(self) -> int:
        return crc32(to_bytes(self.opening))

    @property
    def refused(self) -> bool:
        """Tell whether the call failed, and not with a true answer such as "not found"."""
        return self.failed and not signs.is_negative_answer(self.result.text)


def match_results(
    calls: Sequence[tuple[str, CallFingerprint]], results: Sequence[ToolResult]
) -> list[tuple[CallFingerprint, ToolResult]]:
    """Match each call to its result: by id where the ids are distinct, else in order."""
    by_id = {result.call_id: result for result in results}
    if len(by_id) == len(results) and any(call_id in by_id for call_id, _ in calls):
        return [(call, by_id.get(call_id, _NO_RESULT)) for call_id, call in calls]
    padded = [*results, *[_NO_RESULT] * len(calls)]
    return [(call, result) for (_, call), result in zip(calls, padded, strict=False)]


def read_pair(evidence: Evidence, call: CallFingerprint, result: ToolResult) -> Pair:
    """Mask and hash a result, and say what it has brought to the run."""
    masked = without_noise(result.text, call.role, failed=result.failed)
    masked, sightings = without_stamps(evidence, call, masked)
    text = hash_text(masked)
    answer = hash_text(text + result.media) if result.media else text
    key = hash_text(call.call + answer)
    if key not in evidence.seen and _is_block_edit(call, result):
        key = call.call
    pair = Pair(call, result, Kind.NEW, masked[:OPENING_CHARS], text, answer, key, False, sightings)
    unquoted = without_quotes(masked, call) if _may_be_error(evidence, pair) else masked
    if unquoted != masked and pair.refused:
        pair.quotes, pair.answer = True, hash_text(unquoted + result.media)
    if key in evidence.seen:
        pair.kind = Kind.REREAD if _is_reread(evidence, key) else Kind.STALE
    elif _fails_again(pair, pair.answer in evidence.answers):
        pair.kind = Kind.FAILED
    return pair


def _may_be_error(evidence: Evidence, pair: Pair) -> bool:
    """Tell whether to look for quoted arguments. A long result that opens in a new way is news."""
    return (
        pair.result.failed
        or len(pair.result.text) <= signs.END_CHARS
        or pair.opening_hash == evidence.same_opening.opening
        or signs.says_failure(pair.opening)
    )


def _is_block_edit(call: CallFingerprint, result: ToolResult) -> bool:
    """Tell whether the call edits several lines, so that sending it again is stale whatever comes.

    An edit that replaces one match at a time and counts those left is getting somewhere.
    """
    return call.edit_lines > 1 and not result.media and not signs.counts_what_is_left(result.text)


def _fails_again(pair: Pair, old_answer: bool) -> bool:
    """Tell whether a new call met an old error, or failed on a tool that was not offered."""
    if pair.call.offered:
        return old_answer and pair.failed
    return pair.failed or (old_answer and not signs.only_acknowledges(pair.result.text))


def _is_reread(evidence: Evidence, key: str) -> bool:
    under_way = key in evidence.stall.pairs
    return evidence.seen.rfind(key) < evidence.compacted and not under_way
