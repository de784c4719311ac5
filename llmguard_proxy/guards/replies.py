"""Finds a reply that only repeats itself, by how little each new block adds once compressed.

That needs no period, and holds for any language. White space is collapsed first, since a model
that is stuck inside a call's arguments writes it in no order.
"""

import re
import zlib

from llmguard_proxy.domain import Verdict

BLOCK_CHARS = 1024
# A repeated block adds about 2% of its size. Generated SQL, the dullest healthy text, adds 4 to 6%.
STALE_SHARE = 0.03

# How far back zlib looks for a match.
_WINDOW_BYTES = 2**zlib.MAX_WBITS

_TO_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")
_ESCAPED_SPACE = re.compile(rb"\\\\?[nrt]")  # as JSON escapes it, once or twice
_SPACES = re.compile(rb"  +")


class Repetition:
    """Takes one reply in pieces, and counts how much of its end has said nothing new.

    Blocks are judged only when the count is asked for, from the newest back to the first that is
    fresh. So of a healthy reply, very few are ever compressed.
    """

    def __init__(self) -> None:
        self.doubtful_chars = 0  # at the end, and not known to be fresh
        self._stale_chars = 0  # at the end of what has been judged
        self._window = b""  # the end of what has been judged, collapsed
        self._unjudged: list[str] = []

    def add(self, text: str) -> None:
        self._unjudged.append(text)
        self.doubtful_chars += len(text)

    def stale_chars(self) -> int:
        if self.doubtful_chars - self._stale_chars >= BLOCK_CHARS:
            text = "".join(self._unjudged)
            end = len(text) - len(text) % BLOCK_CHARS
            self._judge([text[at : at + BLOCK_CHARS] for at in range(0, end, BLOCK_CHARS)])
            self._unjudged = [text[end:]]
            self.doubtful_chars = self._stale_chars + len(text) - end
        return self._stale_chars

    def _judge(self, texts: list[str]) -> None:
        blocks = [text.encode("utf-8", "surrogatepass") for text in texts]
        collapsed = list(map(_collapse, blocks))
        data = self._window + b"".join(collapsed)
        self._window, start = data[-_WINDOW_BYTES:], len(data)
        for newer, (block, short) in enumerate(zip(blocks[::-1], collapsed[::-1], strict=True)):
            start -= len(short)
            before = data[max(start - _WINDOW_BYTES, 0) : start]
            if _compressed_size(short, before) >= len(block) * STALE_SHARE:
                self._stale_chars = newer * BLOCK_CHARS
                return
        self._stale_chars += len(blocks) * BLOCK_CHARS


def _collapse(block: bytes) -> bytes:
    return _SPACES.sub(b" ", _ESCAPED_SPACE.sub(b" ", block.translate(_TO_SPACES)))


def _compressed_size(block: bytes, before: bytes) -> int:
    """Count the bytes that a block adds to a compressed stream of the text before it."""
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=before)  # with no header
    return len(compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH))


def runaway(limit: int) -> Verdict:
    finding = f"The model's reply only repeated itself for {limit:,} characters."
    return Verdict(
        "loop", True, finding, setting="loops.reply_repeat_chars", detector="repeating_reply"
    )
