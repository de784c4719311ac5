"""What is kept of a call: its tool's name, a hash, and what kind of call it is."""

import json
import re
from binascii import b2a_base64
from functools import lru_cache
from typing import Literal, cast
from zlib import crc32

import orjson
from msgspec import Struct

from llmguard_proxy.domain import Json, ToolCall
from llmguard_proxy.guards.loops.phrases import Phrases

# A hash has 30 bits. A collision makes one step look stale, and no verdict rests on one step.
HASH_CHARS = 5
NAME_CHARS = 128  # the longest that a provider accepts
# Longer arguments are taken for a file being written, even if they mention sleeping.
WAIT_CHARS = 2000
# So many of the arguments' values are hashed, to know them again in an error.
QUOTABLE = 4

Role = Literal["", "waits", "takes", "sends", "thinks", "edits"]
# A call sleeps whatever happens, awaits something, or only looks at how something is going.
Waiting = Literal["sleeps", "awaits", "polls"]

_WAITING_VERBS = ("wait", "sleep", "poll")
_WAIT = f"a?(?:{'|'.join(_WAITING_VERBS)})"
_WRITING_VERBS = ("add", "append", "create", "insert", "new", "set", "update", "write")
# A name that has one of these verbs does something else, though it speaks of a poll or a watch.
_NO_OTHER_VERB = (
    rf"\A(?!.*\b(?:{'|'.join(_WRITING_VERBS)}|get|list|show|delete|remove|close|vote|send|log)\b)"
)
# These are read in a tool's name, split into words. The first row that matches gives the role.
NAMES = Phrases(
    (
        "waits",
        rf"{_NO_OTHER_VERB}.*\b(?:{_WAIT}|watch|warten?|esperar?|attendre)(?:ing)?\b"
        r"(?! ?list)|\b(?:and wait|wait (?:for|until))\b|\b(?:pause|delay)(?: seconds| ms)?$"
        r"|等待|待機|\b(?:task|job|bash|shell|terminal|process|command|read) output\b",
        "browser wait for",
    ),
    ("takes", r"\b(?:next|pop|dequeue|claim|take|receive|generate|random|uuid)\b", "next row"),
    ("sends", r"\b(?:send|post|submit|notify|publish|enqueue|reply)\b", "send poll"),
    ("edits", r"\b(?:edit|replace|patch|write file)\b", "apply patch"),
    (
        "thinks",
        r"think(?:ing)?$|\b(?:todo ?write|write todos|update (?:plan|todo list))$",
        "todo write",
    ),
)
_ROLES = [(cast(Role, row.name), re.compile(row.pattern)) for row in NAMES.rows]
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
# These two are read in the arguments. A call that sleeps is a wait whatever comes back.
SLEEPS = Phrases(
    ("a command", r"(?:sleep +(?:-\w+ )?|timeout(?:\.exe)? /t )[\d$]", "sleep 5; make"),
    ("a function", r"(?:sleep|settimeout|\.wait_?for\w{0,20}) ?\(", "time.sleep(5)"),
    ("an option", r'--(?:wait|watch|follow)\b|[ "](?:wait|watch) [-$%\d]', "kubectl wait --for=a"),
)
POLLS = Phrases(
    (
        "an action",
        r'(?:(?:act|action|command|cmd|op|operation|method|type|kind|mode)":|\[)'
        rf'"{_WAIT}[" \[(]',
        '{"action":"poll"}',
    ),
    (
        "an option",
        rf'"(?:{_WAIT}|block)(?:ing|_?(?:for|until|time|interval|sec|ms|s\b)\w{{0,20}})?"'
        r":(?:true|[1-9])",
        '{"wait_seconds":5}',
    ),
    ("a status with a deadline", r' status [^"]{0,80}--timeout', "rollout status a --timeout=9s"),
    (
        "writing nothing to a process",
        r'chars"?: ?\\?"\\?"|"(?:command|input|stdin|keystrokes)":""[,}]',
        '{"chars":""}',
    ),
)
# Each row of those two tables needs one of these, and most calls have none.
_WAITING_CUES = (*_WAITING_VERBS, "timeout", "watch", "follow", "block", "chars", '""')
_AWAITING = re.compile(rb"wait|sleep|warte|esper|attend")
# Matches an editor's command, or lines appended to a file, sent through a shell tool.
_EDITING = re.compile(
    rb'"(?:command|cmd)":\[?"(?:edit \d|apply_patch|str_replace'
    rb"|(?:cd \S{1,200} && )?(?:cat|tee)(?=[^\\]{0,200}<<)[^\\]{0,200}(?:>>| -a ))"
)
# Matches a shell command that only prints its own words.
_ECHO = re.compile(rb'"(?:command|cmd)":"(?:echo|printf) (?:[^"\\;&|<>$`]|\\")*+"')
# Matches a "think" action, in harnesses that have one tool for all actions.
_THINKING = re.compile(rb':"think["\[:]')

# Beside one of _TARGETS, the arguments that give a reason are ignored.
REASONS = frozenset({"explanation", "justification", "reasoning", "rationale", "thought", "intent"})
# Beside a command, so are those that only describe it. Elsewhere they may matter.
_CAPTIONS = REASONS.union(
    {"description", "reason", "caption", "title", "summary", "comment", "purpose", "label"},
    {"note", "why"},
)
_COMMANDS = ("command", "cmd", "commands", "script", "sql")
_TARGETS = frozenset({"code", "query", "pattern", "url", "path", "file_path", "target_file"})
_ROUNDED = re.compile(rb"e(?<=\de)\+?\d\d+[,\]}]")
_STRING_VALUE = re.compile(rb'":"([^"\\]{1,200}+)"')
_OLD_TEXT = re.compile(rb'"old\w{0,10}":"((?:[^"\\]|\\.)++)"')
_DIGITS = b"0123456789"


class CallFingerprint(Struct, array_like=True, frozen=True):
    name: str
    call: str  # name and arguments, hashed
    wording: str = ""  # the same without digits, so that numbered jobs share it
    role: Role = ""
    offered: bool = True
    waiting: Waiting = "sleeps"  # read only if its role is "waits"
    edit_lines: int = 0  # the lines that it adds each time, if it surely edits a file
    values: str = ""  # a set of hashes
    echoes: bool = False  # its result can only be the model's own words


def short_hash(data: bytes) -> str:
    return b2a_base64(crc32(data).to_bytes(4))[:HASH_CHARS].decode()


def hash_text(text: str) -> str:
    return short_hash(text.encode("utf-8", "surrogatepass"))


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def fingerprint_call(call: ToolCall, tools: frozenset[str] | None) -> CallFingerprint:
    # The name is stored as UTF-8, so lone surrogates are replaced.
    name = call.name[:NAME_CHARS].encode("utf-8", "replace").decode()
    arguments = _canonical(call.arguments)
    canonical = to_bytes(name) + b"\0" + arguments
    # An edit is never a wait, though its code may sleep.
    role = _role_by_name(name)
    edits_a_file = role == "edits" or _EDITING.search(arguments)
    if not edits_a_file:
        may_edit = b"\\n" in arguments or b"sed -i" in arguments
        role = _role_by_arguments(arguments) or role or ("edits" if may_edit else "")
    return CallFingerprint(
        name,
        short_hash(canonical),
        wording=short_hash(canonical.translate(None, _DIGITS)),
        role="edits" if edits_a_file else role,
        offered=not tools or call.name in tools,
        waiting=_way_of_waiting(name, arguments) if role == "waits" else "sleeps",
        edit_lines=_edit_lines(arguments) if edits_a_file else 0,
        values=_hash_values(arguments),
        echoes=_ECHO.search(arguments) is not None,
    )


def edits_lines(action: str) -> bool:
    """Tell whether a command that the model wrote as text edits several lines of a file."""
    command = to_bytes(json.dumps({"command": action}, separators=(",", ":")))
    return _EDITING.search(command) is not None and _edit_lines(command) > 1


def _edit_lines(arguments: bytes) -> int:
    """Count an edit's lines. One that uses up its match counts as one: a repeat takes the next."""
    old = _OLD_TEXT.search(arguments)
    if old and old[1] not in arguments[: old.start()] + arguments[old.end() :]:
        return 1
    return 1 + arguments.count(b"\\n") + arguments.count(b"\n")


def _way_of_waiting(name: str, arguments: bytes) -> Waiting:
    if SLEEPS.found_in(_readable(arguments)):
        return "sleeps"
    return "awaits" if _AWAITING.search(to_bytes(name).lower() + arguments) else "polls"


def _hash_values(arguments: bytes) -> str:
    """Hash the first few short strings among the arguments' values, in lower case."""
    values = _STRING_VALUE.findall(arguments, 0, WAIT_CHARS)[:QUOTABLE]
    return "".join(hash_text(value.decode(errors="replace").lower()) for value in values)


def _canonical(arguments: str) -> bytes:
    """Encode arguments so that key order, spacing and captions make no difference."""
    try:
        value = orjson.loads(arguments)
        if isinstance(value, dict) and not _CAPTIONS.isdisjoint(value):
            value = _without_captions(value)
        canonical = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return to_bytes(arguments.strip())
    # orjson rounds an integer past 64 bits to a float, which would make different calls equal.
    return to_bytes(arguments) if _ROUNDED.search(canonical) else canonical


def _without_captions(arguments: Json) -> Json:
    if any(key in arguments and arguments[key] not in _WRITING_VERBS for key in _COMMANDS):
        captions = _CAPTIONS
    elif not _TARGETS.isdisjoint(arguments):
        captions = REASONS
    else:
        return arguments
    return {key: value for key, value in arguments.items() if key not in captions}


def split_words(text: str) -> str:
    """Return the text as words in lower case, with names such as `getJob` taken apart."""
    return _WORD_BREAK.sub(" ", text).lower()


@lru_cache(maxsize=1024)
def _role_by_name(name: str) -> Role:
    words = split_words(name)
    return next((role for role, pattern in _ROLES if pattern.search(words)), "")


def _role_by_arguments(arguments: bytes) -> Role:
    if _THINKING.search(arguments, 0, 40):
        return "thinks"
    return "waits" if is_wait(arguments) else ""


def is_wait(arguments: bytes) -> bool:
    text = _readable(arguments)
    has_cue = any(map(text.__contains__, _WAITING_CUES))
    return has_cue and (SLEEPS.found_in(text) or POLLS.found_in(text))


def _readable(arguments: bytes) -> str:
    """Return the arguments in lower case, or nothing if they are too long for a wait."""
    return "" if len(arguments) > WAIT_CHARS else arguments.decode(errors="replace").lower()
