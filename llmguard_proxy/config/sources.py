"""The file, the environment and the flags, each as a list of single values with their origin."""

import os
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from msgspec import Struct

from llmguard_proxy.config import keys
from llmguard_proxy.config.document import NULLS, REFERENCE, parse
from llmguard_proxy.config.keys import FIELDS, NAME, SECTIONS, Key
from llmguard_proxy.domain import UserError

PREFIX = "LLMGUARD_"


class Given(Struct):
    key: Key
    value: Any  # {} for a section
    source: str  # the file and line, the variable, or the command line
    unset: str = ""  # a variable that the value refers to, and that is not set


def read_text(file: Path) -> str:
    try:
        # Text that is pasted from a web page comes with no-break spaces.
        return file.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8.") from None


def read_if_present(file: Path) -> str:
    return read_text(file) if file.exists() else ""


def from_file_and_environment(text: str, file: Path) -> list[Given]:
    return [*from_file(text, file), *from_environment(text)]


def from_file(text: str, file: Path) -> list[Given]:
    document = parse(text, str(file))

    def source(key: Key) -> str:
        return f"{file}, line {document.lines[key]}" if key in document.lines else str(file)

    return list(_spread((), document.data, source, expand=True))


def from_environment(file_text: str = "") -> list[Given]:
    """Read the LLMGUARD_ variables. Container tools pass on empty ones, so skip those."""
    referred_to = {name for name, _ in REFERENCE.findall(file_text)}
    given = []
    for name, text in sorted(os.environ.items()):
        if not name.startswith(PREFIX) or not text.strip():
            continue
        key = tuple(name.removeprefix(PREFIX).lower().split("__"))
        if key in FIELDS or len(key) > 1:
            given += _from_text(key, text, name)
        elif name not in referred_to:
            _refuse_near_miss(name)
    return given


def from_flag(dotted: str, value: object, *, expand: bool = False) -> list[Given]:
    return _from_text(keys.split(dotted, value), value, "the command line", expand=expand)


def _refuse_near_miss(name: str) -> None:
    """Refuse a misspelt setting. Other names pass, like Kubernetes' LLMGUARD_PROXY_PORT."""
    known = ["__".join(key).upper() for key in FIELDS if NAME not in key]
    for close in get_close_matches(name.removeprefix(PREFIX), known, n=1, cutoff=0.9):
        raise UserError(f"{name} is not a setting; did you mean {PREFIX}{close}?")


def _from_text(key: Key, value: object, source: str, *, expand: bool = False) -> list[Given]:
    if isinstance(value, str) and value.strip() in NULLS:
        value = None
    check_known(key, source)
    if keys.general(key) in SECTIONS and value in (None, ""):
        raise _not_a_section(key, source)
    if value == "" and not keys.is_list(key):  # an unset shell variable must not lift a limit
        raise UserError(f"{source}: {'.'.join(key)} has no value.")
    if keys.general(key) == keys.CLIENT_KEY and re.fullmatch(r"\s*\[.*\]\s*", str(value)):
        value = _as_list(value, source)
    return list(_spread(key, value, lambda _: source, expand=expand))


def _spread(
    key: Key, value: Any, source: Callable[[Key], str], *, expand: bool = False
) -> Iterator[Given]:
    """Yield the value and every value nested in it, and refuse unknown keys."""
    check_known(key, source(key))
    if keys.general(key) in SECTIONS:
        yield Given(key, {}, source(key))
        for name, inner in _as_section(key, value, source(key)).items():
            yield from _spread((*key, str(name)), inner, source, expand=expand)
        return
    if value == "" and FIELDS[keys.general(key)].default is None:
        value = None
    unset = _first_unset(value) if expand else ""
    value = _expand(value) if expand else value
    value = _as_list(value, source(key)) if keys.is_list(key) else value
    yield Given(key, value, source(key), unset)


def _as_section(key: Key, value: Any, source: str) -> dict[Any, Any]:
    if key and isinstance(value, str) and value.lstrip().startswith("{"):
        value = parse(value, source).data
    if value not in (None, "") and not isinstance(value, dict):
        raise _not_a_section(key, source)
    return value or {}


def _as_list(value: Any, source: str) -> Any:
    """Read a list that is written as `[a, b]`, as `a,b`, or as one item."""
    if not isinstance(value, str):
        return [] if value is None else value
    if value.lstrip().startswith("["):
        return parse(value, source).data
    return [item.strip() for item in value.split(",") if item.strip()]


def _expand(value: Any) -> Any:
    if isinstance(value, list):
        return [_expand(item) for item in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    text = REFERENCE.sub(lambda found: _look_up(found) or "", value)
    return None if text in NULLS else text


def _look_up(reference: re.Match[str]) -> str | None:
    name, fallback = reference.groups()
    return os.environ.get(name) if fallback is None else os.environ.get(name) or fallback


def _first_unset(value: object) -> str:
    references = REFERENCE.finditer(str(value))
    return next((found[1] for found in references if _look_up(found) is None), "")


def check_known(key: Key, source: str) -> None:
    for length in range(1, len(key) + 1):
        if keys.general(key[:length]) not in FIELDS:
            raise UserError(f"{source}: {_explain_unknown(key[:length], key[length:])}")


def _explain_unknown(key: Key, rest: Key) -> str:
    above, name = key[:-1], key[-1]
    if re.fullmatch(r"\d{3}", name):
        return "inside { } a comma ends the value; write 15_000, not 15,000."
    if run_on := re.match(r"([\w.-]*)[:= ]", name):  # what follows may be a secret
        return f"{'.'.join((*above, run_on[1]))} needs a colon and a space before its value."
    unknown = f"{'.'.join((*key, *rest))} is not a setting"
    if keys.general(above) not in SECTIONS:
        return f"{unknown}; did you mean {'.'.join(above)}?"
    if not (close := keys.nearest(key)):
        return f"{unknown}; {'.'.join(above) or 'the top'} takes {', '.join(keys.children(above))}."
    if ".".join(close) == ".".join(key):
        return f"write {'.'.join(key)} as {close[-1]} indented under {close[-2]}."
    whole = (*close, *rest) if keys.general((*close, *rest)) in FIELDS else close
    return f"{unknown}; did you mean {'.'.join(whole)}?"


def _not_a_section(key: Key, source: str) -> UserError:
    if not key:
        return UserError(f"{source}: the settings must be lines of `key: value`.")
    example = ".".join((*key, keys.children(key)[0]))
    return UserError(f"{source}: {'.'.join(key)} is a section, with keys such as {example}.")
