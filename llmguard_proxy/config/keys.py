"""The tree of keys that the models define, and how to find one's way in it."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic.fields import FieldInfo

from llmguard_proxy.config.models import Policy, Section, Settings

Key = tuple[str, ...]
NAME = "NAME"  # stands for any name that the user chooses: of a client, a model, a profile
CLIENT_KEY = ("clients", NAME, "key")
OPERATORS = ("admin", "tokens")


def _walk(section: type[Section], above: Key = ()) -> Iterator[tuple[Key, FieldInfo]]:
    for name, field in section.model_fields.items():
        key, kind = (*above, name), field.annotation
        yield key, field
        if get_origin(kind) is dict:
            key, kind = (*key, NAME), Policy if name == "profiles" else get_args(kind)[1]
            yield key, FieldInfo(description=field.description if above else None)
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
            yield from _walk(kind, key)


FIELDS = dict(_walk(Settings))
SECTIONS = frozenset(key[:-1] for key in FIELDS)


def general(key: Key) -> Key:
    """Spell a key as FIELDS does: clients.ci.key is clients.NAME.key."""
    named = next((at for at in range(1, len(key)) if (*key[:at], NAME) in FIELDS), None)
    return key if named is None else (*key[:named], NAME, *key[named + 1 :])


def is_list(key: Key) -> bool:
    """Say whether a setting's text is split at commas. A client's key is not: it may hold one."""
    return get_origin(FIELDS[general(key)].annotation) is tuple and general(key) != CLIENT_KEY


def children(key: Key) -> list[str]:
    return [known[-1] for known in FIELDS if known[:-1] == general(key)]


def split(dotted: str, value: object) -> Key:
    """Split a flag's key. A model's or an operator's name may hold dots, as gpt-4.1 does."""
    first, *rest = dotted.strip().split(".")
    if (first, *rest[:1]) == OPERATORS and len(rest) > 1:
        return (*OPERATORS, ".".join(rest[1:]))
    if first != "prices" or len(rest) < 2:
        return (first, *rest)
    if isinstance(value, dict) or str(value).lstrip().startswith("{"):
        return (first, ".".join(rest))
    return (first, ".".join(rest[:-1]), rest[-1])


def split_alone(dotted: str) -> Key:
    """Split a key that comes with no value: prices.gpt-4.1 is a section, and has two parts."""
    is_value = dotted.strip().rpartition(".")[2] in children(("prices", NAME))
    return split(dotted, "" if is_value else {})


def nearest(unknown: Key) -> Key | None:
    """Find the key that was probably meant: in the same section first, then in others."""
    above, word = unknown[:-1], unknown[-1].lower()
    elsewhere = {key[-1]: key for key in reversed(FIELDS) if NAME not in key}
    beside = {name: (*above, name) for name in children(above)}
    run_together = {".".join(key): key for key in FIELDS if NAME not in key}
    for candidates, cutoff in (beside, 0.8), (elsewhere, 0.8), (run_together, 0.8), (beside, 0.5):
        if close := get_close_matches(word, candidates, n=1, cutoff=cutoff):
            return candidates[close[0]]
    return None
