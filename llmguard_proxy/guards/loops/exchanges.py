"""Exchanges: an answer that calls no tool, and the message that follows it."""

import json
import re
from contextlib import suppress

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import ToolResult, digest
from llmguard_proxy.guards.loops import counts, signs
from llmguard_proxy.guards.loops.evidence import Evidence, Kind
from llmguard_proxy.guards.loops.fingerprints import (
    REASONS,
    CallFingerprint,
    Role,
    edits_lines,
    is_wait,
    short_hash,
    to_bytes,
)
from llmguard_proxy.guards.loops.fold import record_pairs
from llmguard_proxy.guards.loops.pairs import Pair, read_pair
from llmguard_proxy.guards.loops.waits import PENDING

CONTINUE_CHARS = 80
FILLER_CHARS = 80
# In a message this long, digits that make up no more than this share are taken for counters.
LONG_MESSAGE_CHARS = 300
COUNTER_SHARE = 0.03

_NUMBER = re.compile(r"\d[\d,.]*")
_CLOCK = re.compile(r"\d?\d:[0-5]\d(?::[0-5]\d)?|\b[12]\d{9}")  # or the seconds since 1970

# Matches fenced code, with the file name that may stand alone on the line above it.
_FENCED = re.compile(r"((?m:^)\S++\n)?```[^\n`]*+\n([^`]++(?:`(?!``)[^`]*+)*+)```")
_ACTION_LINE = re.compile(r"(?im)^\W{0,2}action(?: \d{1,4})?\W{0,2}:")
_ACTION_TAG = re.compile(r"<(?:execute|\w[^<>]{0,80}>\s{0,9}(?:<\w|\{))")
# Matches the start of a call in a provider's own form, up to the end of its id.
_CALL_ID = re.compile(
    r"""\{["']id["']: ?["'][\w.:-]{1,80}["']"""
    r"""(?=, ?["']type["']: ?["'](?:function|tool)\w{0,5}["'])"""
)
_REASONING_TAGS = re.compile(r"<(think|thinking|thought)>[^<]*+</\1>")
_CONTINUE = re.compile(
    r"(?i)\W*(?:\w+\W+){0,2}"
    r"(?:continu|go on|keep going|next|more|proceed|weiter|继续|続け|계속|продолж)"
)
_ACTION_KEYS = frozenset({"action", "actions", "command", "commands", "tool", "tool_name"})
_REASONING_KEYS = REASONS | {"thinking", "thoughts", "analysis", "plan", "memory", "next_goal"}
# The ReAct form of prompt numbers each result, and the thought that it asks for next.
_NUMBERED = re.compile(r"\AObservation \d+|\nThought \d+:\Z")


def record_exchange(
    evidence: Evidence,
    answer: str,
    said: str,
    settings: Loops,
    seconds: float | None,
    text: str = "",
) -> None:
    """Add an answer with no tool call, as `fingerprint_text` hashed it, and the user's response.

    `text` is the answer itself, if the request holds it.
    """
    pair = _read(evidence, answer, said, settings, seconds)
    # Without tools, a plain answer may be an action in a form that we do not know.
    if pair.kind is not Kind.NEW and evidence.has_tools and not has_action(answer):
        at_once = seconds is not None and seconds < counts.PAUSE_SECONDS
        pair.only_urges = at_once and not PENDING.found_in(signs.ends(text))
    record_pairs(evidence, [pair], settings, seconds)


def record_unprompted(
    evidence: Evidence,
    answer: str,
    chars: int,
    instructed: str,
    settings: Loops,
    seconds: float | None,
) -> None:
    """Add an answer of this length, after which the user said nothing. The system may have."""
    pair = _read(evidence, answer, instructed.strip(), settings, seconds)
    has_new_task = bool(pair.result.text) and pair.answer not in evidence.answers
    if pair.kind is Kind.NEW and chars < FILLER_CHARS and not has_new_task:
        pair.kind = Kind.REREAD  # a few new words to fill the silence are no progress
    record_pairs(evidence, [pair], settings, seconds)


def fingerprint_text(text: str) -> str:
    """Hash an answer with no tool call as "ACTION WHOLE", and " WORDING" if it has an action.

    After ACTION, ~ marks a wait and ^ an edit of several lines. WORDING is the action without its
    digits.
    """
    plain = _REASONING_TAGS.sub("", text).strip()
    found = _written_back(plain) or _action(plain).strip()
    action = _json_action(found or plain) or found
    mark = "^" if action and edits_lines(action) else "~" * is_wait(to_bytes(action or plain))
    hashed = digest(action or plain) + mark
    wording = f" {short_hash(to_bytes(_NUMBER.sub('', action)))}" if action else ""
    return f"{hashed} {digest(text.strip())}{wording}"


def has_action(fingerprint: str) -> bool:
    """Tell an answer that a harness runs, such as a command in a fence, from a plain one."""
    return fingerprint.count(" ") == 2


def without_counters(message: str) -> str:
    """Blank the few numbers in a long message. In a short one they may be data, or a schedule."""
    if len(message) < LONG_MESSAGE_CHARS:
        return message
    blanked = _NUMBER.sub("", message)
    return blanked if len(message) - len(blanked) <= len(message) * COUNTER_SHARE else message


def _read(
    evidence: Evidence, answer: str, said: str, settings: Loops, seconds: float | None
) -> Pair:
    acts = has_action(answer)
    only_urges = len(said) <= CONTINUE_CHARS and bool(not said or _CONTINUE.match(said))
    if not _goes_on(evidence, seconds, settings, may_be_timer=not (acts or only_urges)):
        _begin_run(evidence)
    evidence.text_only = True
    action, whole, wording, *_ = *answer.split(), "", ""
    counted = f"{action} {whole}" if only_urges else action
    if not acts:
        said = without_counters(said)
        counted += "".join(_CLOCK.findall(said))  # a result's times are noise, but a schedule's not
    role: Role = "waits" if "~" in action else ""
    call = CallFingerprint(
        "",
        short_hash(to_bytes(counted)),
        "" if only_urges else wording,
        role,
        edit_lines=2 if "^" in action else 0,
    )
    return read_pair(evidence, call, ToolResult("", _NUMBERED.sub("", said)))


def _goes_on(
    evidence: Evidence, seconds: float | None, settings: Loops, *, may_be_timer: bool
) -> bool:
    """Say whether the counts go on across a message. One that a harness sent at once ends none."""
    if seconds is None:
        return evidence.text_only and not may_be_timer
    if evidence.text_only:
        return seconds <= counts.MINUTE
    return seconds < counts.PAUSE_SECONDS and settings.allow_progress


def _written_back(text: str) -> str:
    """Return the calls that a harness has listed in an answer's last line, without their ids."""
    line = text.rpartition("\n")[2]
    return _CALL_ID.sub("", line) if _CALL_ID.match(line.removeprefix("[")) else ""


def _action(text: str) -> str:
    """Return what follows "Action:", or the tags, or the fenced code, if there is any."""
    lead = text.partition("```")[0]
    if line := _ACTION_LINE.search(lead):
        return text[line.end() :]
    if _ACTION_TAG.search(lead):
        return text[text.index("<") :]
    return "\0".join(map("".join, _FENCED.findall(text) if lead != text else ()))


def _json_action(text: str) -> str:
    """Return the action in a JSON object, without the reasoning beside it, if it has one."""
    with suppress(ValueError, RecursionError):
        if text.startswith("{") and not _ACTION_KEYS.isdisjoint(value := json.loads(text)):
            return json.dumps({k: value[k] for k in value.keys() - _REASONING_KEYS}, sort_keys=True)
    return ""


def _begin_run(evidence: Evidence) -> None:
    """Clear the evidence, but for what is known of the harness, and subagents that it reports."""
    subagents, empty = evidence.subagents, evidence.for_new_run()
    empty.subagents = subagents if subagents and not subagents.tool else None
    for name in evidence.__struct_fields__:
        setattr(evidence, name, getattr(empty, name))
