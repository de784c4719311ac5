"""Finds the runs in a file's values: requests, lists of messages, or an agent's own log."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import get_args

from msgspec.structs import replace

from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.dialects.turns import leading_system_texts
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, parse
from llmguard_proxy.domain import Json, digest
from llmguard_proxy.replay import logs
from llmguard_proxy.replay.files import Complain, Line
from llmguard_proxy.replay.histories import spans_of
from llmguard_proxy.replay.logs import atif
from llmguard_proxy.replay.run import Label, Recording
from llmguard_proxy.replay.spans import to_recording

_HISTORY_FIELDS = {
    "chat": "messages",
    "messages": "messages",
    "responses": "input",
    "gemini": "contents",
}
# A dialect would pass over any other role, and a loop would go unseen.
_ROLES = (None, "system", "developer", "user", "assistant", "model", "tool", "function")
# Where request logs and batch files keep a body.
_WRAPPERS = ("body", "request")


class Unreadable(Exception):
    """A value that is no run. The error says what is wrong with it, and quotes none of it."""


def find_recordings(file: str, lines: Iterable[Line], complain: Complain) -> Iterator[Recording]:
    log: list[Line] = []
    loose: list[Line] = []  # one message a line
    unnamed: dict[str, list[Recording]] = {}
    for line in _without_lists(lines):
        if atif.is_trajectory(line.value):
            yield from atif.read(file, line.number, line.value, complain)
        elif logs.is_entry(line.value, in_log=bool(log)):
            log.append(line)
        elif _is_message(line.value):
            loose.append(line)
        elif recording := _try_reading(file, line, complain):
            if recording.label or _name(line.value):
                yield recording
            else:
                _join(unnamed, recording)
    yield from sorted((one for runs in unnamed.values() for one in runs), key=lambda run: run.line)
    if loose:
        whole = Line(loose[0].number, [line.value for line in loose])
        yield from filter(None, [_try_reading(file, whole, complain)])
    yield from logs.read(file, log, complain)


def _without_lists(lines: Iterable[Line]) -> Iterator[Line]:
    """Yield each run of a list by itself. A list of messages is one run, and stays whole."""
    for line in lines:
        if isinstance(line.value, list) and line.value and not _is_message(line.value[0]):
            yield from (Line(line.number, value) for value in line.value)
        else:
            yield line


def _is_message(value: object) -> bool:
    fields = as_dict(value)
    return "role" in fields or "call_id" in fields or fields.get("type") == "reasoning"


def _name(value: object) -> str:
    name = as_dict(value).get("id")
    return str(name) if isinstance(name, str | int) else ""


def _join(unnamed: dict[str, list[Recording]], recording: Recording) -> None:
    """Add a logged request, in place of any earlier one that it continues by a turn."""
    *_, before, whole = accumulate(map(repr, recording.turns), digest, initial="")
    if unnamed.get(before):
        earlier = unnamed[before].pop(0)
        recording.name, recording.line = earlier.name, earlier.line
    unnamed.setdefault(whole, []).append(recording)


def _try_reading(file: str, line: Line, complain: Complain) -> Recording | None:
    try:
        return _read(file, line)
    except (Unreadable, UnknownShape) as error:
        complain(line.number, str(error))
        return None


def _read(file: str, line: Line) -> Recording:
    record = line.value if isinstance(line.value, dict) else {"messages": line.value}
    body = _unwrap(record)
    items = next((body[key] for key in _HISTORY_FIELDS.values() if body.get(key)), None)
    if isinstance(body.get("input"), str):
        items = [{"role": "user", "content": body["input"]}]
    if not isinstance(items, list) or not any(map(_is_message, items)):
        raise Unreadable("not a request, a list of messages or a session log")
    if any(item.get("role") not in _ROLES for item in as_dicts(items)):
        raise Unreadable(f"a message's role is none of {', '.join(filter(None, _ROLES))}")
    dialect = _dialect(as_dicts(items), body)
    conversation = DIALECTS[dialect].read({**body, _HISTORY_FIELDS[dialect]: items}, "", {})
    if conversation.previous:
        raise Unreadable("this request builds on history that the provider kept")
    label, spans = _label(record), spans_of(as_dicts(items), dialect)
    if label:
        spans[-1].followed = False  # a finished run made no request after its last result
    return replace(
        to_recording(_name(record) or f"{file}:{line.number}", line.number, spans),
        tools=conversation.tools,
        system_chars=sum(map(len, leading_system_texts(items))),
        label=label,
        onset=_onset(record) if label == "stuck" else 0,
    )


def _unwrap(record: Json) -> Json:
    for key in _WRAPPERS:
        inner = parse(record[key]) if isinstance(record.get(key), str) else record.get(key)
        if isinstance(inner, dict):
            return inner
    return record


def _dialect(items: list[Json], body: Json) -> str:
    """Tell the dialect from the history's items. Any dialect would do for plain text."""
    if any("parts" in item for item in items):
        return "gemini"
    blocks = {as_text(part.get("type")) for item in items for part in as_dicts(item.get("content"))}
    if "tool_use" in blocks or "tool_result" in blocks:
        return "messages"
    typed = "input_text" in blocks or any("call_id" in item for item in items)
    return "responses" if typed or "input" in body else "chat"


def _label(record: Json) -> Label | None:
    given = record.get("label")
    if given is None or given == "":
        return None
    labels: tuple[Label, ...] = get_args(Label)
    for label in labels:
        if as_text(given).strip().lower() == label:
            return label
    raise Unreadable("`label` must be healthy or stuck")


def _onset(record: Json) -> int:
    onset = record.get("onset") or 0
    number = parse(onset) if isinstance(onset, str) else onset
    if type(number) not in (int, float) or number < 0 or number % 1:
        raise Unreadable("`onset` must be the number of a turn")
    return int(number)
