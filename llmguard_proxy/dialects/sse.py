"""Server-sent events: finding their edges in bytes, reading them and writing them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from llmguard_proxy.dialects.wire import as_dict, dumps, parse
from llmguard_proxy.domain import Json

CONTENT_TYPE = "text/event-stream"
COMMENT = b": keep-alive\n\n"
# What `data: [DONE]` reads as. Compare by identity.
DONE: Json = {}

_BLANK_LINE = re.compile(rb"\n\r?\n")
_DATA_LINE = re.compile(rb"\ndata: ?(.*)")
_NAME_LINE = re.compile(rb"\nevent:.*")
_ANY_OBJECT = msgspec.json.Decoder(Json)


def last_boundary(data: bytes | bytearray, start: int, stop: int) -> int:
    """Find where the last whole event in this stretch ends, or give `start` if none does."""
    if (found := data.rfind(b"\n\n", start, stop)) >= 0:
        start = found + 1
    if (crlf := data.rfind(b"\n\r\n", start, stop)) >= 0:
        return crlf + 3
    return start + 1 if found >= 0 else start


def longest_event(data: bytearray) -> int:
    return max(map(len, _BLANK_LINE.split(data)))


def spans_with(mark: re.Pattern[bytes], data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each event that holds the mark."""
    end = 0
    while found := mark.search(data, end):
        start = last_boundary(data, end, found.start())
        blank = _BLANK_LINE.search(data, found.start())
        end = blank.end() if blank else len(data)
        yield start, end


def read_event(event: bytes) -> Json:
    """Parse an event's data. The result is empty if that is not a JSON object."""
    data = b"\n".join(_DATA_LINE.findall(b"\n" + event))
    if data.startswith(b"[DONE]"):
        return DONE
    return as_dict(parse(data)) if data else {}


def may_end_event(chunk: bytes) -> bool:
    return b"\n" in chunk


def split_events(data: bytes) -> Iterator[tuple[int, Json]]:
    """Yield each whole event, after the position of its end."""
    start = 0
    for blank in _BLANK_LINE.finditer(data):
        yield blank.end(), read_event(data[start : blank.end()])
        start = blank.end()


def split_batches(
    data: bytes,
    size: int,
    decoder: msgspec.json.Decoder[Any] = _ANY_OBJECT,
    convert: Callable[[Json], Any] = dict,
) -> Iterator[tuple[int, list[Any]]]:
    """Yield whole events, one or up to `size` bytes at a time, after the position of their end.

    Where a batch does not fit the decoder's type, `convert` makes that type of each event.
    """
    start = 0
    while blank := _BLANK_LINE.search(data, start):
        end = max(blank.end(), last_boundary(data, start, start + size))
        yield end, _read_batch(data[start:end], decoder, convert)
        start = end


def _read_batch(
    data: bytes, decoder: msgspec.json.Decoder[Any], convert: Callable[[Json], Any]
) -> list[Any]:
    lines = (b"\n" + data).replace(b"\ndata:", b"\n     ")  # quickest with the length unchanged
    if not data.startswith(b"data:"):
        lines = _NAME_LINE.sub(b"", lines)
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return decoder.decode_lines(lines)
    # A comment or an odd value must not hide the rest.
    return [convert(event) for _, event in split_events(data) if event]


def read_backwards(data: bytes) -> Iterator[Json]:
    return map(read_event, reversed(_BLANK_LINE.split(data)))


def write_events(events: Iterable[Json]) -> bytes:
    return b"".join(b"data: %b\n\n" % dumps(event) for event in events)


def write_named_events(events: Iterable[Json]) -> bytes:
    return b"".join(
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event)) for event in events
    )
