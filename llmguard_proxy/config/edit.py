"""Changes or removes a value in the file, and leaves the rest as its author wrote it."""

import codecs
import io
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from itertools import takewhile
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import SecretStr
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedBase, CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import PlainScalarString

from llmguard_proxy.config import keys, show, sources
from llmguard_proxy.config.document import hide_braces, parse, show_braces
from llmguard_proxy.config.keys import FIELDS, Key
from llmguard_proxy.config.load import build
from llmguard_proxy.config.sources import Given
from llmguard_proxy.config.trees import flatten
from llmguard_proxy.domain import Json, UserError

_HEADING = re.compile(r"\A((?:(?:---)? *(?:#.*)?\n)*)")


class _AllText(VersionedResolver):
    """Reads no scalar as a number, bool or null, so each is written back as it was spelled."""

    @property
    def versioned_resolver(self) -> dict[str, Any]:
        return {"<": super().versioned_resolver["<"]}  # merge keys


def set_value(file: Path, dotted: str, text: str | Json) -> dict[Key, Any]:
    """Set a key, and return the typed values. A new file starts as the commented defaults."""
    old = sources.read_text(file) if file.exists() else show.commented_defaults()
    values = _typed(dotted, text, sources.from_file_and_environment(old, file))
    if not values:
        raise UserError(f"that gives no value for any key under {dotted}.")
    try:
        new = _edited(old, values)
    except YAMLError:
        new = None
    if new is None or _others(new, values) != _others(old, values):  # as through a YAML anchor
        raise UserError(f"cannot change {dotted} alone in {file}; edit the file by hand.")
    write(file, new, new_mode=0o600)  # the value may be a secret
    return values


def unset(file: Path, key: Key) -> bool:
    """Take a key or a section out of the file, and say whether it was there."""
    sources.check_known(key, "the command line")
    old = sources.read_if_present(file)
    given = sources.from_file(old, file)
    if not any(each.key == key for each in given):
        return False
    kept = [each for each in given if each.key[: len(key)] != key]
    try:
        build([_stand_in(each) for each in (*kept, *sources.from_environment(old))])
    except UserError as error:
        raise UserError(f"cannot remove {'.'.join(key)}, since then {error}") from None
    try:
        new = _without(old, key)
        left = [(each.key, each.value) for each in sources.from_file(new, file)]
    except (YAMLError, UserError, KeyError):  # as through a YAML anchor
        left = None
    if left != [(each.key, each.value) for each in kept]:
        raise UserError(f"cannot remove {'.'.join(key)} alone from {file}; edit the file by hand.")
    write(file, new)
    return True


def write(file: Path, text: str, new_mode: int = 0o666) -> None:
    """Replace the file atomically, and keep its mode, its line ends and any symlink to it."""
    target = file.resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise UserError(f"cannot write {file}: it is read-only, or not an ordinary file.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as private:
            draft = Path(private, target.name)
            draft.touch(new_mode)
            _write_like(target, draft, text)
            draft.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}.") from None


def _write_like(model: Path, draft: Path, text: str) -> None:
    old = model.read_bytes() if model.exists() else b""
    encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    with draft.open("w", encoding=encoding, newline="\r\n" if b"\r\n" in old else "\n") as output:
        print(text, end="", file=output, flush=True)
        os.fsync(output.fileno())
    if model.exists():
        status = model.stat()
        with suppress(PermissionError, AttributeError):  # only root may; Windows has no chown
            os.chown(draft, status.st_uid, status.st_gid)
        draft.chmod(status.st_mode)


def _typed(dotted: str, text: str | Json, present: list[Given]) -> dict[Key, Any]:
    """Validate the new values with the present ones, and type them. `${NAME}` stays text."""
    judged = [*present, *sources.from_flag(dotted, text, expand=True)]
    typed = flatten(build([_stand_in(each) for each in judged]).model_dump())
    return {
        each.key: each.value if "${" in str(each.value) else typed[each.key]
        for each in sources.from_flag(dotted, text)
        if each.key in typed
    }


def _stand_in(given: Given) -> Given:
    """Put a valid value in place of an unset `${NAME}`, which only the proxy may have set."""
    if not given.unset:
        return given
    field = FIELDS[keys.general(given.key)]
    needed = field.is_required() or given.key == ("notify", "slack", "channel")
    sound = 0 if given.key[0] == "prices" else f"https://{given.unset}.invalid"
    return Given(given.key, sound if needed else field.default, given.source)


def _others(text: str, values: dict[Key, Any]) -> dict[Key, Any]:
    flat = flatten(parse(text, "the file").data or {})
    on_the_way = {key[:length] for key in values for length in range(1, len(key) + 1)}
    return {key: value for key, value in flat.items() if key not in on_the_way}


def _edited(text: str, values: dict[Key, Any]) -> str:
    def change(root: CommentedMap) -> None:
        for key, value in values.items():
            _put(root, key, _node(value))

    return _rewritten(text, change)


def _without(text: str, key: Key) -> str:
    """Remove a key's lines, since ruamel would take the comments that follow it too."""

    def section_in(root: CommentedMap) -> CommentedMap:
        return reduce(getitem, key[:-1], root)

    section = section_in(_yaml_like(text).load(hide_braces(text)))
    if section.fa.flow_style():
        return _rewritten(text, lambda root: section_in(root).pop(key[-1]))
    lines, (first, column) = text.split("\n"), section.lc.key(key[-1])
    is_inside = re.compile(rf" {{{column}}}( |- |[\]}}])|\s*(#|$)").match
    below = list(takewhile(is_inside, lines[first + 1 :]))
    comments = [line for line in below if line.strip()[:1] in ("", "#")]
    new = "\n".join([*lines[:first], *comments, *lines[first + 1 + len(below) :]])
    # A running proxy takes a file with no YAML in it for one that is half saved.
    return new if parse(new, "the file").data else f"{new.rstrip()}\n{{}}\n".lstrip()


def _rewritten(text: str, change: Callable[[CommentedMap], object]) -> str:
    # Set aside, since ruamel drops the comments before a `---` and of a file with nothing else.
    heading, body = _HEADING.split(text.removesuffix("\n") + "\n" if text else "")[1:]
    yaml = _yaml_like(body)
    root = yaml.load(hide_braces(body)) or CommentedMap()
    change(root)
    output = io.StringIO()
    yaml.dump(root, output)
    return heading + show_braces(output.getvalue())


def _yaml_like(text: str) -> YAML:
    yaml = YAML()
    indented = re.search(r"^( +)[^\s#-]", text, re.MULTILINE)
    indent = len(indented[1]) if indented else 2
    yaml.indent(mapping=indent, sequence=indent + 2, offset=indent)
    yaml.preserve_quotes, yaml.width = True, 2**20
    yaml.Resolver = _AllText
    return yaml


def _put(section: CommentedMap, key: Key, node: object) -> None:
    name, rest = key[0], key[1:]
    if name not in section:
        # ruamel hangs the next section's comment on this one's last key, so go before that.
        section.insert(0 if _has_comments(section) else len(section), name, None)
    if not rest:
        _rescue_comments(section, name)
        section[name] = node
        return
    if not isinstance(section[name], dict):
        section[name] = CommentedMap()
    _put(section[name], rest, node)


def _has_comments(node: object) -> bool:
    inner = node.values() if isinstance(node, CommentedMap) else ()
    return isinstance(node, CommentedBase) and bool(node.ca.items or any(map(_has_comments, inner)))


def _rescue_comments(section: CommentedMap, name: str) -> None:
    """Move the comments on a list's items to its key, before the list is replaced."""
    if isinstance(old := section[name], CommentedSeq):
        slots = section.ca.items.setdefault(name, [None] * 4)
        for token in filter(None, (item[0] for item in old.ca.items.values())):
            token.value = (slots[2].value if slots[2] else "") + token.value
            slots[2] = token


def _node(value: object) -> object:
    if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], SecretStr):
        value = value[0]  # a client's only key needs no brackets
    if isinstance(value, tuple | list):
        items = CommentedSeq(map(_node, value))
        items.fa.set_flow_style()
        return items
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    if isinstance(value, dict):
        return CommentedMap()
    text = str(value) if isinstance(value, str | Path) else show.spell(value)
    return PlainScalarString(hide_braces(text))  # ruamel adds quotes where YAML needs them
