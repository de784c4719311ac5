"""Settings from flags, then the environment, then the file, then the defaults."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from llmguard_proxy.config import keys, places, sources
from llmguard_proxy.config.keys import FIELDS, Key
from llmguard_proxy.config.models import Settings
from llmguard_proxy.config.sources import Given
from llmguard_proxy.config.trees import merge, nest
from llmguard_proxy.domain import UserError

# Pydantic's faults in our words. The rest come worded from values.py and models.py.
_WORDING = {
    "missing": "is missing",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "literal_error": "must be {expected}",
    "string_type": "must be text",
    "path_type": "must be a path",
    "tuple_type": "must be a list",
    "greater_than": "must be above {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:g}",
    "value_error": "{error}",
    "conflict": "{why}",
}


def find_file(explicit: Path | None, *, local: bool = True) -> Path | None:
    if explicit:
        return explicit
    candidates = [Path(places.FILE_NAME)] if local else []
    return next((file for file in (*candidates, places.user_file()) if file.exists()), None)


def load(file: Path | None, overrides: Sequence[tuple[str, object]] = ()) -> Settings:
    text = sources.read_text(file) if file else ""
    given = sources.from_file(text, file) if file else []
    given += sources.from_environment(text)
    for dotted, value in overrides:
        given += sources.from_flag(dotted, value)
    return build(given)


def parse_set(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise UserError("--set takes KEY=VALUE, such as --set limits.session_tokens=50000.")
    return key.strip(), value


def build(given: Sequence[Given]) -> Settings:
    """Validate the values into settings. Of two values for one key, the later wins."""
    final = {each.key: each for each in given}
    for each in final.values():
        if each.unset:
            why = f"needs the environment variable {each.unset}, which is not set"
            raise UserError(f"{each.source}: {'.'.join(each.key)} {why}.")
    tree: dict[str, Any] = reduce(merge, (nest(key, final[key].value) for key in final), {})
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise UserError(_explain(error.errors()[0], final)) from None


def _explain(fault: ErrorDetails, given: dict[Key, Given]) -> str:
    """Word a fault, with its place and key. Quote no value, since any may be a secret."""
    context = fault.get("ctx", {})
    key = (*(part for part in fault["loc"] if isinstance(part, str)), *context.get("key", ()))
    wording = _WORDING.get(fault["type"])
    why = wording.format(**context) if wording else f"is not valid: {fault['msg']}"
    if fault["input"] == "":
        why = "has no value"
    if fault["type"] != "conflict" and _is_a_limit(key):
        why += " (null switches it off)"
    return f"{_source(key, given)}: {'.'.join(key)} {why}."


def _source(key: Key, given: dict[Key, Given]) -> str:
    """Say where a key was given, or for a missing key where its section was."""
    if key in given:
        return given[key].source
    near = (each.source for each in given.values() if each.key[: len(key) - 1] == key[:-1])
    return next(near, "the settings")


def _is_a_limit(key: Key) -> bool:
    field = FIELDS.get(keys.general(key))
    return bool(
        field
        and {"limits", "hourly", "daily", "monthly"} & set(key)
        and NoneType in get_args(field.annotation)
    )
