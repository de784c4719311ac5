"""A request's JSON, with the items of its history left closed until they are needed.

Nearly all of a long history has been read in earlier requests. So each item is a dict whose values
are still `msgspec.Raw`, views of the body's bytes, and these are written out again as they came.
Everything else in the request is plain. So are the items of a body that only the standard library
can parse, and the functions here take both kinds.
"""

import json
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec
from msgspec import Raw

from llmguard_proxy.dialects import wire
from llmguard_proxy.domain import Json

_HISTORIES = ("messages", "input", "contents")
_ENVELOPE = "request"  # Code Assist has the usual body under this field

# A decoder cannot choose a type by a field's name without dropping the fields that it does not
# know. So this one leaves the items of every list closed, and `loads` opens all but a history's.
_Scalar = str | int | float | bool | None
_Items = list[dict[str, Raw] | list[Any] | _Scalar]
_Envelope = dict[str, _Items | dict[str, Any] | _Scalar]
_decode_request = msgspec.json.Decoder(dict[str, _Items | _Envelope | _Scalar]).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode

# This is in the proxy's signature and in its ids. No encoder escapes an ASCII letter.
_OUR_NAME = b"llmguard"


def loads(raw: bytes) -> Json:
    """Parse a request, or raise UnknownShape."""
    try:
        return _open_all_but_history(_decode_request(raw))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return wire.loads(raw)


def _open_all_but_history(body: Json) -> Json:
    for name, value in body.items():
        if isinstance(value, dict) and name == _ENVELOPE:
            _open_all_but_history(value)
        elif isinstance(value, dict) or (isinstance(value, list) and name not in _HISTORIES):
            body[name] = _decode(_encode(value))
    return body


def dumps(body: Json) -> bytes:
    """Write a request. orjson would reserve many times its size, and crash if that fails."""
    try:
        return _encode(body)
    except (TypeError, UnicodeEncodeError):
        return wire.dumps_leniently(body, default=lambda raw: json.loads(bytes(raw)))


def plain(value: object) -> Any:
    """Open one value of an item. One that is no JSON after all stays closed, and reads as odd."""
    if not isinstance(value, Raw):
        return value
    try:
        return _decode(value)
    except (msgspec.DecodeError, ValueError, RecursionError):
        parsed = wire.parse(bytes(value))
        return value if parsed is None else parsed


def opened(item: object) -> Json:
    """Give an open copy of an item, which is empty if the item is no object."""
    return {name: plain(value) for name, value in item.items()} if isinstance(item, dict) else {}


def edit(item: object) -> Json:
    """Open an item in its place in the history, so that it can be changed."""
    fields = wire.as_dict(item)
    fields.update(opened(item))
    return fields


def column(items: list[Any], field: str) -> list[Any]:
    """List one short field of every item, with None for an item that is no object."""
    values = _values(items, field)
    try:
        at_once: list[Any] = _decode(_encode(values))  # several times as fast as one by one
    except (msgspec.DecodeError, TypeError, ValueError, RecursionError):
        return list(map(plain, values))
    return at_once


def may_be_ours(items: list[Any], field: str) -> list[Json]:
    """Pick the items in which this field may hold the proxy's signature or one of its ids."""
    values = _values(items, field)
    with suppress(TypeError, ValueError, RecursionError):
        if _OUR_NAME not in _encode(values):
            return []
    return [item for item, value in zip(items, values, strict=True) if _may_name_us(value)]


def _may_name_us(value: object) -> bool:
    return _OUR_NAME in bytes(value) if isinstance(value, Raw) else value is not None


def _values(items: list[Any], field: str) -> list[Any]:
    try:
        return list(map(dict.get, items, repeat(field)))
    except TypeError:
        return [wire.as_dict(item).get(field) for item in items]
