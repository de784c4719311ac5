"""Leave out of a result what changes though nothing has happened.

When in doubt a number stays: noise taken for news costs a late stop, and news taken for noise
costs a false one. So dates, counts, percentages, cursors and the ids of rows are never masked.

A pattern that reads a whole result begins with a literal, which `re` finds ten times faster than
a class such as a digit. To keep the time linear, none can scan far and then fail.
"""

import re
from itertools import repeat

from llmguard_proxy.guards.loops.fingerprints import Role
from llmguard_proxy.guards.loops.margins import (
    PLACES,
    REVISIONS,
    UNITS_OF_WORK,
    WORK_DONE,
    mask_fences,
    mask_margins,
)
from llmguard_proxy.guards.loops.phrases import Cued
from llmguard_proxy.guards.loops.signs import says_failure

# Of a longer result only the ends are masked; the middle is compared as it is.
MASKED_CHARS = 32_768
RECEIPT_CHARS = 400
FOOTER_CHARS = 240

_DIGITS = "0123456789."
_IS = r"[\\\"']{0,2} ?[:=：] {0,2}[\\\"']{0,2}"
_NUMBER = r"\d[\d.]*+(?:e-?\d+)?"
_UNIT = r"(?:[_ ]?(?:[mun]?s|secs?|(?:milli)?seconds|millis|taken|spent|elapsed|stamp))?"
_EPOCH = rf"(?={_IS}[12]\d{{9}}(?:\d{{3}})?\b)"  # seconds or milliseconds since 1970 follow

# These match the end of a time or a duration; `_cut` takes the figure before it as well.
_CLOCK = re.compile(r":(?<=[0-9]:)[0-5][0-9](?::[0-6][0-9](?:[.,][0-9]+)?|(?<=[ t\[(\"]..:..)\b)")
_SECONDS = re.compile(
    r"s(?<=[0-9 mnuµi]s)"  # the rest implies this, but it rules out most letters s much sooner
    r"(?:(?![a-z0-9_])(?:(?<=[0-9].)|(?<=[0-9][ mnuµ].)|(?<=[0-9] [mnuµ].))"
    r"|e[cgk](?:(?<=[0-9]...)|(?<=[0-9] ...)|(?<=[0-9] milli...))(?:[ou]nd[eioy]?)?[nrs]?\b)"
)
_MINUTES = re.compile(r" min(?<=[0-9] min)(?:ut[eo])?[ns]?\b")
# The units and labels of other languages are masked only in a text that has one of these letters.
_OTHER_SCRIPTS = re.compile(r"[âçış\u0400-\u0e7f\u3040-\ud7af]")
_OTHER_UNITS = re.compile(
    r"[0-9] ?(?:毫秒|ミリ秒|秒|分钟|分鐘|小时|[时時分](?=[0-9])|초|분|saniye|giây|ثانية|सेकंड|วินาที"
    r"|(?:м?с|сек\w{0,4}|мин\w{0,4})\b)"
)

_NOISY_IDS = (
    "request req message msg chunk trace span correlation receipt call use invocation execution"
    " exec run session agent process shell ray delivery"
)
_AFTER_NOISY_ID = "|".join(f"(?<={word}[ _-]id)|(?<={word}id)" for word in _NOISY_IDS.split())
_PROCESS = r"(?:(?<=\bpid)|(?<=[_p]pid)|(?<=\bpgid)|(?<=\btid))"


_ANYWHERE = Cued(
    {
        "id": rf"id(?=[\\\"' :=])(?:{_PROCESS}|{_AFTER_NOISY_ID})(?:{_IS}| )[\w.-]++",
        "proc": r"process?(?:o|us)? \d{3,7}\b(?! (?!exited|started|killed|running|is |has )[a-z])",
        "at 0x": r"at 0x[0-9a-f]{6,}",
        "nonce": r"nonce\W{1,4}[\w-]{6,}+",
        "/tmp": r"/tmp(?:\.?[a-z0-9_]{8,10}\b|/pytest-of-\w{1,32}/pytest-\d+)",
        "[": r"\[(?<=[a-z]\[)\d{3,7}\](?=: )",  # syslog's process id
    }
)
# These apply only to a result that has a colon or an equals sign once its clocks are masked.
_LABELLED = Cued(
    {
        **{
            label: rf"{label}{_UNIT}{_IS}{_NUMBER}"
            for label in ("time", "duration", "elapsed", "latency")
        },
        '"': rf'"(?:t(?:s|ook{_UNIT})|jsonrpc": ?"2\.0", ?"id|(?:at|date|now){_EPOCH})'
        rf"{_IS}{_NUMBER}",
        "_": rf"_(?:(?:ms|at|after){_IS}{_NUMBER}(?!-)|(?<=t\d\d_)\d\d_\d\d_\d+z"
        rf"|(?:(?<=tokens_)|(?<=turns_))(?:left|remaining){_IS}{_NUMBER})",
        # A client's port; a process id; the lines that a long-lived shell has read.
        ":": r":(?:(?<=127\.0\.0\.1:)[3-6]\d{4}\b|[3-6]\d{4}(?=->)|(?<=\(node:)\d++"
        r"|(?<=sh:) (?:line )?\d++:(?: {1,5}\d++(?= [a-z]))?)",
    }
)
_OTHER_LABELLED = re.compile(rf"(?:(?:请求|消息|进程) ?(?:id|编号)|耗时){_IS}[a-z0-9_.-]++")
_CURSORS = Cued(
    {
        label: rf"{label}\w{{0,20}}{_IS}[\w:.+-]++"
        for label in ("cursor", "offset", "position", "watermark", "checkpoint", "until")
    }
)
# An id like this is progress when the call takes the next item from a queue.
_TAKEN = re.compile(rf"(?:message|msg|run|delivery)[ _-]?id{_IS}[\w.-]++")

# In a short result, a random id is noise unless it names a position or an item of the work.
_RANDOM = (
    r"\b(?:[0-9a-f]{8}-[0-9a-f-]{27}|(?:[a-z]{1,8}_|[g-z]{2})?(?=\d{0,30}[a-f])[0-9a-f]{12,64})\b"
    # An id that is not hex needs a label. It may end in #, if its end was masked as a duration.
    r'|(?:(?<=id": ")|(?<=id":")|(?<=id: )|(?<=id=))(?:01[0-9a-z]{20,}|[a-z]{2,8}_[a-z0-9]{12,})#?'
)
_LONG_ID = re.compile(_RANDOM, re.ASCII)
# In a receipt or an error, shorter ids, addresses and counts of attempts are noise too.
_RECEIPT_WORDS = "receipt|beleg|回执(?:编号)?"
_ANY_ID = re.compile(
    rf"{_RANDOM}|\b0x[0-9a-f]{{8,}}|(?:{_RECEIPT_WORDS}|attempt|retry)\W{{1,4}}\d++\b(?!-)"
    rf"|(?:(?<![a-z])id|{_RECEIPT_WORDS}|\bref|reference)\W{{1,5}}"
    r"(?=[\w-]{0,40}(?:[a-z]\d|\d[a-z]))[\w-]{6,}+#?",
    re.ASCII,
)
# Ids are masked only in a result with a digit inside a long word, or after "attempt" or the like.
_MAYBE_ID = re.compile(
    r"[0-9](?:\w{5}|(?<=\w{6})|(?<=\w{3})\w{2}|(?<=[ty]\W.)|(?<=[ty]\W\W.))", re.ASCII
)
_RECEIPT = re.compile(
    rf"\b(?:sent|delivered|accepted|queued|submitted|background)\b|{_RECEIPT_WORDS}"
)
_POSITION = re.compile(rf"{PLACES}|token|游标|下一|カーソル|\[\s*[{{\"]")
_WORK_ITEM = re.compile(
    rf"\b(?:{UNITS_OF_WORK}|row|entry|block|{REVISIONS}|after|new)s?(?![a-z])"
    rf"|{WORK_DONE}|processed|remov|claim|generat|删除|创建|生成"
    r"|\b(?:value|data|result|content|output|key|token|line)\W{1,5}[0-9a-f]{8}"
)
_WORD = re.compile(r"[a-z]{2,}|[^\x00-\x7f]")

# These match a harness's footer that counts the agent's own tokens, turns or calls.
# `stamps` learns the footers of other languages.
_STEPS = "step|iteration|schritt|步|ステップ"
_TURNS = "turn|runde|轮|ターン"
_ALLOWANCE = re.compile(
    r"token|turns?\b|context|budget|calls?\b|commands|actions|attempts|rate.?limit"
    rf"|runden|令牌|轮|调用|トークン|ターン|(?P<steps>{_STEPS})"
)
_COUNTDOWN = ("left", "remain", "used", "usage", "übrig", "剩", "残り")
_COUNTER = re.compile(
    rf"([^\w\n]{{0,3}}+)(?:({_TURNS})|{_STEPS}|(?:tool )?call|attempt)\W{{1,3}}\d+"
    r"(?:(?: ?/ ?| (?:of|von) )\d+)?\W{0,3}"
)
_COUNTER_LINE = re.compile(rf"\n{_COUNTER.pattern}(?![^\n])")
# A figure that counts something else, such as "500 rows", stays.
_OF_ALLOWANCE = "|".join([_ALLOWANCE.pattern, *_COUNTDOWN, "of", "out", "more", "tool"])
_FIGURE = re.compile(rf"\d(?<![\d.,]\d)[\d.,]*+(?! (?!{_OF_ALLOWANCE})[a-z])")
# In "5 turns left to complete the task", the task is not what is counted.
_THE_WORK = re.compile(rf"\b(?:the|this|your) (?:{UNITS_OF_WORK})\b")
_DOLLARS = re.compile(r"\$[\d.,]++")
_LAST_BRACKET = re.compile(r"(?<=\S) ?[(\[][^()\[\]\n]{1,60}[)\]]\Z")


def without_noise(text: str, role: Role = "", *, failed: bool = False) -> str:
    """Return the result in lower case, with # for its noise. `failed` is the client's flag."""
    text = text.lower().rstrip()
    if role != "takes":
        text = mask_margins(mask_fences(text))
    if len(text) > 2 * MASKED_CHARS:
        head, tail = text[:MASKED_CHARS], text[-MASKED_CHARS:]
        return "".join([_mask(head), text[MASKED_CHARS:-MASKED_CHARS], _mask(_mask_footer(tail))])
    text = text.lstrip()
    masked = _mask(_mask_footer(text))
    if role == "takes":
        return masked + "".join(_TAKEN.findall(text))
    if len(masked) <= RECEIPT_CHARS and _MAYBE_ID.search(masked):
        return _mask_ids(masked, role, failed)
    return masked


def _mask_ids(text: str, role: Role, failed: bool) -> str:
    if _POSITION.search(text):
        return text
    if role == "sends" or _RECEIPT.search(text) or says_failure(text, failed):
        return _ANY_ID.sub("#", text)
    masked = _LONG_ID.sub("#", text)
    is_the_answer = len(_WORD.findall(masked)) < 3  # The result is little more than the id.
    return text if is_the_answer or _WORK_ITEM.search(text) else masked


def _mask(text: str) -> str:
    masked = _cut(_SECONDS, _cut(_CLOCK, text) if ":" in text else text, unit=" mnuµil")
    if " min" in masked:
        masked = _cut(_MINUTES, masked)
    if not text.isascii() and _OTHER_SCRIPTS.search(text):
        masked = _OTHER_LABELLED.sub("#", _cut(_OTHER_UNITS, masked, unit=","))
    labelled = ":" in masked or "=" in masked
    for pattern in _ANYWHERE.worth_trying(masked):
        masked = pattern.sub("#", masked)
    for pattern in _LABELLED.worth_trying(masked) if labelled else ():
        masked = pattern.sub("#", masked)
    # A cursor is progress even when it is a time or an id, so it is put back.
    for pattern in _CURSORS.worth_trying(text) if labelled and masked != text else ():
        masked += "".join(pattern.findall(text))
    return masked


def _cut(pattern: re.Pattern[str], text: str, unit: str = "") -> str:
    """Mask each match with the figure before it, such as `1m30`. `unit` may stand between."""
    *found, rest = pattern.split(text)
    if not found:
        return text
    pieces = map(str.rstrip, found, repeat(unit)) if unit else found
    return "#".join([*map(str.rstrip, pieces, repeat(_DIGITS + ",hm" if unit else _DIGITS)), rest])


def _mask_footer(text: str) -> str:
    """Mask the allowance counted in the last lines. The first line stays: it may be progress."""
    start = text.find("\n", -FOOTER_CHARS)
    footer = text[start + 1 :]
    if start < 0 or not (_has_countdown(footer) or _COUNTER_LINE.search(text, start)):
        return _mask_last_bracket(text)
    lines = footer.split("\n")
    for at, line in enumerate(lines):
        if _counts_allowance(line, set_apart=at > 0 and not lines[at - 1]):
            lines[at] = _FIGURE.sub("#", line)
    masked = "\n".join(lines)
    if masked == footer:
        return _mask_last_bracket(text)
    # Money beside an allowance is what the agent has spent.
    return text[: start + 1] + _DOLLARS.sub("#", masked)


def _mask_last_bracket(text: str) -> str:
    """Mask an allowance in brackets at the end of the text. Steps there are a job's progress."""
    bracket = text.endswith((")", "]")) and _LAST_BRACKET.search(
        text, max(0, len(text) - FOOTER_CHARS)
    )
    if not bracket or re.search(_STEPS, bracket[0]):
        return text
    if not _counts_allowance(bracket[0].lstrip(), set_apart=False):
        return text
    return text[: bracket.start()] + _FIGURE.sub("#", bracket[0])


def _counts_allowance(line: str, *, set_apart: bool) -> bool:
    """Tell whether the line counts the agent's allowance, and not a job's own steps."""
    if counter := _COUNTER.fullmatch(line):
        return set_apart or counter[1] in ("[", "(", "<") or bool(counter[2])
    noun = _has_countdown(line) and _ALLOWANCE.search(line)
    if not noun or _WORK_ITEM.search(_THE_WORK.sub("", line)):
        return False
    return set_apart or "you " in line or not noun["steps"]


def _has_countdown(text: str) -> bool:
    """Tell whether the text speaks of what is left or used, or of the size of the context."""
    is_size = "context" in text and ("token" in text or "k/" in text)
    return is_size or any(map(text.__contains__, _COUNTDOWN))
