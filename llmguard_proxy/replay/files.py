"""Reads JSON or JSON Lines, plain or compressed. A bad line is reported and the rest goes on."""

import bz2
import gzip
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from llmguard_proxy.dialects.wire import parse

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": zstd.open,
}
_BROKEN = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class Line(Struct, frozen=True):
    """A JSON value, and the line on which it begins."""

    number: int
    value: Any


class Problem(Struct, frozen=True):
    file: str
    line: int
    message: str


Complain = Callable[[int, str], None]


def read_values(path: Path, raw: IO[bytes], complain: Complain) -> Iterator[Line]:
    lines = _lines(path, raw, complain)
    for number, text in lines:
        if "\0" in text[:4] or "\ufffd" in text[:4]:
            complain(number, "not UTF-8 text; a compressed file ends in " + ", ".join(_OPENERS))
        elif parse(text) is None:
            yield from _document_or_lines([(number, text), *lines], complain)
        else:
            yield from _each_line(chain([(number, text)], lines), complain)
        return


def _lines(path: Path, raw: IO[bytes], complain: Complain) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    opener = _OPENERS.get(path.suffix.lower())
    number = 0
    try:
        file = io.TextIOWrapper(opener(raw) if opener else raw, "utf-8-sig", "replace")
        for number, text in enumerate(file, 1):
            if not text.isspace():
                yield number, text
    except _BROKEN:
        complain(number + 1, "the file is damaged or cut short from here on")


def _each_line(lines: Iterable[tuple[int, str]], complain: Complain) -> Iterator[Line]:
    for number, text in lines:
        if (value := parse(text)) is None:
            complain(number, "not valid JSON")
        else:
            yield Line(number, value)


def _document_or_lines(lines: list[tuple[int, str]], complain: Complain) -> Iterator[Line]:
    """Read a file whose first line is not JSON: as one long value, or else line by line."""
    text = "".join(text for _, text in lines)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        if len(lines) == 1 or any(line[0] == "{" and parse(line) for _, line in lines):
            yield from _each_line(lines, complain)
        else:
            at = min(getattr(error, "lineno", 1), len(lines)) - 1
            complain(lines[at][0], "not valid JSON")
    else:
        yield Line(lines[0][0], value)
