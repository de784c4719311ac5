"""JSON as clients and providers really send it, in and out with its values kept.

msgspec reads, because orjson would turn an integer past 64 bits into a float; orjson writes.
The standard library takes over for what those refuse: lone surrogates, NaN, a byte order mark.
Both readers give up as soon as nesting passes Python's recursion limit, about 1,000 levels.
"""

import json
import math
from typing import Any

import msgspec
import orjson

from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.domain import Json

_decode = msgspec.json.Decoder().decode

# orjson reserves about eight times a text's size to write it, and crashes if it cannot.
LONG_TEXT_CHARS = 2**20


class _NotFinite(float):
    """NaN or infinity. orjson would write the plain float as null; it refuses a subclass."""


def loads(raw: bytes) -> Json:
    body = parse(raw)
    if not isinstance(body, dict):
        raise UnknownShape("the body is not a JSON object")
    return body


def parse(raw: bytes | str) -> Any:
    """Parse JSON, or give None if this is not JSON."""
    try:
        try:
            return _decode(raw)
        except (msgspec.DecodeError, ValueError):
            return json.loads(raw, parse_constant=_NotFinite, parse_float=_read_float)
    except (ValueError, RecursionError):
        return None


def _read_float(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _NotFinite(number)


def dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return dumps_leniently(value)


def dumps_leniently(value: object, **options: Any) -> bytes:
    """Write what the faster encoders refuse. The options are those of `json.dumps`."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), **options)
    # Python's escape for a lone surrogate is JSON's too.
    return text.encode("utf-8", "backslashreplace")


def canonical(value: object) -> str:
    """Write a value in one spelling, however a client spaced and ordered it."""
    try:
        return _dumps_sorted(value).decode()
    except RecursionError:  # a value that only just parsed may be too deep to write
        return ""


def _dumps_sorted(value: object) -> bytes:
    try:
        return orjson.dumps(_with_long_texts_written(value), option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONEncodeError, UnicodeEncodeError, RecursionError):
        return dumps_leniently(value, sort_keys=True)


def _with_long_texts_written(value: object) -> object:
    """Have msgspec write each long text. It spells texts as orjson does, but not numbers."""
    if isinstance(value, str) and len(value) > LONG_TEXT_CHARS:
        return orjson.Fragment(msgspec.json.encode(value))
    if isinstance(value, dict):
        return {name: _with_long_texts_written(each) for name, each in value.items()}
    return list(map(_with_long_texts_written, value)) if isinstance(value, list) else value


# Any field may hold any value. These make a value of the wrong type read as an absent one.


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_dicts(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
