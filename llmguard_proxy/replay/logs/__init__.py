"""The logs that agents keep of themselves, with a module for each format.

They have times and token counts, so pauses count as they would have live.
"""

from collections.abc import Iterator

from llmguard_proxy.dialects.wire import as_dict, as_text
from llmguard_proxy.replay.files import Complain, Line
from llmguard_proxy.replay.logs import claude, codex, pi
from llmguard_proxy.replay.run import Recording
from llmguard_proxy.replay.spans import to_recording

_FORMATS = (claude, codex, pi)
# The types of line that hold a message, and the roles that each may have.
_ROLES = {"user": ("user",), "assistant": ("assistant",), "message": pi.ROLES}
# A line of the conversation names its parent. Others may hold a copy of a message, as it was sent.
_PARENT_FIELDS = frozenset({"parentUuid", "parent_tool_use_id", "parentId"})


def is_entry(value: object, *, in_log: bool) -> bool:
    """Say whether a value is a line of a log. Inside a log, so is any unknown kind with a type."""
    entry = as_dict(value)
    if "type" not in entry or "role" in entry or "messages" in entry:
        return False
    return in_log or any(log.is_entry(entry) for log in _FORMATS)


def read(file: str, lines: list[Line], complain: Complain) -> Iterator[Recording]:
    """Yield a recording for each thread: a subagent's lines, or another session's, are apart."""
    for line in lines:
        roles = _ROLES.get(as_text(line.value["type"]))
        role = as_dict(line.value.get("message")).get("role")
        if roles and role not in roles:
            complain(line.number, "a message's role is missing or unknown")
        elif not roles and role and not _PARENT_FIELDS.isdisjoint(line.value):
            complain(line.number, "a message is on a line of an unknown type")
    for log in _FORMATS:
        threads: dict[str, list[Line]] = {}
        for name, line in log.name_threads(lines):
            threads.setdefault(name, []).append(line)
        for name, thread in threads.items():
            spans = log.spans_of([line.value for line in thread])
            if len(spans) > 1 or spans[0].followed:
                yield to_recording(f"{file} ({name.strip()})", thread[0].number, spans)
