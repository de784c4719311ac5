"""The kinds of value that a setting can hold. Each takes its value typed, or as people write it."""

import hashlib
import re
from datetime import time
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

_LARGEST = 2**63 - 1  # what both stores can count to
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DOTTED_THOUSANDS = re.compile(r"\d{1,3}\.\d{3}")
_SCALES = {"k": 1000, "K": 1000, "M": 1_000_000}
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([dhms]) ?")
_LONGEST_DAYS = 3650
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HASHED_KEY = re.compile(r"sha256:[0-9a-f]{64}")
_REDIS_SCHEMES = ("redis", "rediss")


def _number(value: object) -> Decimal:
    text = str(value).strip()
    try:
        number = Decimal(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
    except InvalidOperation:
        raise ValueError("must be a number, such as 15_000 or 0.5") from None
    if not number.is_finite() or number.copy_abs() > _LARGEST:
        raise ValueError("must be a finite number below 9e18")
    return number


def _whole_number(value: object) -> int:
    number = _number(value)
    # "15.000" is fifteen thousand in much of the world, so it must not pass for 15.
    if number != int(number) or _DOTTED_THOUSANDS.fullmatch(str(value).strip()):
        raise ValueError("must be a whole number, such as 15_000")
    return int(number)


def _count(value: object) -> int:
    """Read a whole number, which may end in k for thousands or M for millions."""
    text = str(value).strip()
    digits, suffix = text[:-1].strip(), text[-1:]
    if not (digits[-1:].isdigit() and suffix.isalpha()):
        return _whole_number(value)
    if suffix not in _SCALES:  # "m" may mean minutes
        raise ValueError("must be a whole number, such as 15_000, 500k or 2M (with a capital M)")
    if "," in digits or _DOTTED_THOUSANDS.fullmatch(digits):
        raise ValueError("can be read in two ways; write it as 1500k or 1.5M")
    return _whole_number(f"{(_number(digits) * _SCALES[suffix]).normalize():f}")


def _amount(value: object) -> Decimal:
    """Read a number, which may be written as dollars."""
    return _number(str(value).strip().removeprefix("$"))


def _duration(value: object) -> float:
    """Read a length of time as seconds. A bare number is refused, since its unit is a guess."""
    text = str(value).strip()
    if not text or _SPAN.sub("", text):
        raise ValueError("must be a time with its unit, such as 90s, 45m, 8h or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
    if not 0 < seconds <= _LONGEST_DAYS * _SECONDS["d"]:
        raise ValueError(f"must be above 0s and at most {_LONGEST_DAYS}d")
    return seconds


def _time_of_day(value: object) -> time:
    if found := _CLOCK.fullmatch(str(value).strip().lower()):
        (hour, minute, second), half = (int(part or 0) for part in found.groups()[:3]), found[4]
        is_clear = 1 <= hour <= 12 if half else found[2] and hour < 24
        if is_clear and minute < 60 and second < 60:
            return time(hour % 12 + 12 * (half == "pm") if half else hour, minute, second)
    raise ValueError("must be a time of day, such as 07:00, 23:30 or 7am")


def _line(text: str) -> str:
    """Check one line of text, and strip the newline that a secret brings from a file."""
    if not text.strip():
        raise ValueError("is empty")
    if not text.strip().isprintable():
        raise ValueError("must be one line of printable text")
    return text.strip()


def _http_url(text: str) -> str:
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or " " in text:
        raise ValueError("must be a URL that starts with http:// or https://")
    return text


def _store_url(text: str) -> str:
    scheme, is_url, _ = text.partition("://")
    if is_url and scheme not in _REDIS_SCHEMES:
        raise ValueError("must be a file path or a redis:// URL")
    return text


def _header_name(text: str) -> str:
    if not _HEADER_NAME.fullmatch(text):
        raise ValueError("must hold only names of HTTP headers")
    return text.lower()


def _header_names(headers: object) -> object:
    """Check a section's names here, where the error does not quote one: it may hold its value."""
    for name in headers if isinstance(headers, dict) else ():
        _header_name(str(name))
    return headers


def _header_value(secret: SecretStr) -> SecretStr:
    if not secret.get_secret_value().isascii():
        raise ValueError("must be ASCII, since it is sent as a header")
    return secret


def _zone(name: str) -> str:
    spelled = {zone.lower(): zone for zone in available_timezones()}.get(name.lower())
    if spelled is None:
        raise ValueError("must be a time zone's name, such as UTC or America/New_York")
    return spelled


def _existing_file(path: Path) -> Path:
    try:
        path.expanduser().open("rb").close()
    except (OSError, RuntimeError):  # RuntimeError: ~name is no user's
        raise ValueError("must be a file that exists and can be read") from None
    return path.expanduser()


def _secret(secret: SecretStr) -> SecretStr:
    return SecretStr(_line(secret.get_secret_value()))


def _secret_url(secret: SecretStr) -> SecretStr:
    return SecretStr(_http_url(secret.get_secret_value()))


def hash_key(key: str) -> str:
    """Give the form in which the settings can hold a client's key without revealing it."""
    return "sha256:" + hashlib.sha256(key.encode("utf-8", "surrogateescape")).hexdigest()


def as_hash(entry: SecretStr) -> str:
    """Give the hash of an entry of `clients.NAME.key`, which is a key or already a hash."""
    text = entry.get_secret_value()
    return text.lower() if text.lower().startswith("sha256:") else hash_key(text)


def _one_or_more(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _client_keys(entries: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
    if not entries:
        raise ValueError("is empty")
    if not all(_HASHED_KEY.fullmatch(as_hash(entry)) for entry in entries):
        raise ValueError("must have 64 hexadecimal digits after sha256:")
    return entries


Whole = Annotated[int, BeforeValidator(_count)]
Count = Annotated[Whole, Field(ge=1)]
Tries = Annotated[Whole, Field(ge=0)]
Port = Annotated[int, BeforeValidator(_whole_number), Field(ge=0, le=65535)]
# A repeat takes two. The upper limit bounds the evidence that each request reads and writes.
Repeats = Annotated[Whole, Field(ge=2, le=1000)]

Number = Annotated[float, BeforeValidator(_number)]
Amount = Annotated[float, BeforeValidator(_amount), Field(ge=0)]
Positive = Annotated[float, BeforeValidator(_amount), Field(gt=0)]
Weight = Annotated[Number, Field(ge=0, le=1)]
Share = Annotated[Number, Field(gt=0, le=1)]
Shares = Annotated[tuple[Share, ...], AfterValidator(lambda shares: tuple(sorted(set(shares))))]

Duration = Annotated[float, BeforeValidator(_duration)]  # in seconds
TimeOfDay = Annotated[time, BeforeValidator(_time_of_day)]

Text = Annotated[str, AfterValidator(_line)]
HeaderName = Annotated[Text, AfterValidator(_header_name)]
Zone = Annotated[Text, AfterValidator(_zone)]
HttpUrl = Annotated[Text, AfterValidator(_http_url)]
StoreUrl = Annotated[Text, AfterValidator(_store_url)]
File = Annotated[Path, AfterValidator(_existing_file)]
Secret = Annotated[SecretStr, AfterValidator(_secret)]
Keys = Annotated[tuple[Secret, ...], BeforeValidator(_one_or_more), AfterValidator(_client_keys)]
SecretUrl = Annotated[Secret, AfterValidator(_secret_url)]
HeaderValue = Annotated[Secret, AfterValidator(_header_value)]
Headers = Annotated[dict[str, HeaderValue], BeforeValidator(_header_names)]
