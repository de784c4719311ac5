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


def dumps(value: object, *, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:
        return dumps_leniently(value, sort_keys=sort_keys)


def dumps_leniently(value: object, **options: Any) -> bytes:
    """Write what the faster encoders refuse. The options are those of `json.dumps`."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), **options)
    # Python's escape for a lone surrogate is JSON's too.
    return text.encode("utf-8", "backslashreplace")


def canonical(value: object) -> str:
    """Write a value in one spelling, however a client spaced and ordered it."""
    try:
        return dumps(value, sort_keys=True).decode()
    except RecursionError:  # a value that only just parsed may be too deep to write
        return ""


# Any field may hold any value. These make a value of the wrong type read as an absent one.


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_dicts(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
