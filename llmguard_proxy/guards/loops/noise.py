"""Leave out of a result what changes though nothing has happened.

When in doubt a number stays: noise taken for news costs a late stop, and news taken for noise
costs a false one. So dates, counts, percentages, cursors and the ids of rows are never masked.

For speed, a pattern that reads a whole result begins with a literal, which `re` finds ten times
faster than a class such as a digit. For linear time, none can scan far and then fail.
"""

import re
from collections.abc import Iterable
from itertools import repeat

from llmguard_proxy.guards.loops.prints import Role
from llmguard_proxy.guards.loops.signs import says_failure

# Of a longer result only the ends are masked; the middle is compared as it is.
MASKED_CHARS = 32_768
RECEIPT_CHARS = 400
FOOTER_CHARS = 240

_DIGITS = "0123456789."
_IS = r"[\\\"']{0,2} ?[:=：] {0,2}[\\\"']{0,2}"
_NUMBER = r"\d[\d.]*+(?:e-?\d+)?"
_UNIT = r"(?:[_ ]?(?:ms|us|ns|s|secs?|seconds|millis|milliseconds|taken|spent|elapsed|stamp))?"

# These match the end of a time or a duration; `_cut` takes the figure before it as well.
_CLOCK = re.compile(r":(?<=[0-9]:)[0-5][0-9](?::[0-6][0-9](?:[.,][0-9]+)?|(?<=[ t\[(\"]..:..)\b)")
_SECONDS = re.compile(
    r"s(?:(?![a-z0-9_])(?:(?<=[0-9].)|(?<=[0-9][ mnuµ].)|(?<=[0-9] [mnuµ].))"
    r"|e[cgk](?:(?<=[0-9]...)|(?<=[0-9] ...)|(?<=[0-9] milli...))(?:[ou]nd[eio]?)?[ns]?\b)"
)
_MINUTES = re.compile(r" min(?<=[0-9] min)(?:ut[eo])?[ns]?\b")
_OTHER_UNITS = re.compile(
    r"[0-9] ?(?:毫秒|ミリ秒|秒|分钟|分鐘|小时|[时時分](?=[0-9])|초|분"
    r"|(?:м?с|сек\w{0,4}|мин\w{0,4})\b)"
)

_STAMPED = (
    "request req message msg chunk trace span correlation receipt call use invocation execution"
    " exec run session agent process shell ray delivery"
)
_AFTER_STAMPED = "|".join(f"(?<={word}[ _-]id)|(?<={word}id)" for word in _STAMPED.split())
_ANYWHERE = (
    re.compile(rf"id(?=[\\\"' :=])(?:(?<=\bpid)|(?<=[_p]pid)|{_AFTER_STAMPED})(?:{_IS}| )[\w.-]++"),
    re.compile(r"process \d{3,7}\b(?! (?!exited|started|killed|running|is |has )[a-z])"),
    re.compile(r"x(?<=at 0x)[0-9a-f]{6,}"),
    re.compile(r"/tmp(?:\.?[a-z0-9_]{8,10}\b|/pytest-of-\w{1,32}/pytest-\d+)"),
)
# These need a colon or an equals sign, which many results lack once their clocks are gone.
_LABELLED = (
    re.compile(rf"time{_UNIT}{_IS}{_NUMBER}"),
    re.compile(rf"duration{_UNIT}{_IS}{_NUMBER}"),
    re.compile(rf"la(?:(?<=ela)psed|tency){_UNIT}{_IS}{_NUMBER}"),
    re.compile(rf'"t(?:s|ook{_UNIT}){_IS}{_NUMBER}'),
    re.compile(rf"_(?:ms|at|after){_IS}{_NUMBER}(?!-)"),
    # A client's port; and a shell that lives through many commands counts the lines it has read.
    re.compile(r":(?:(?<=127\.0\.0\.1:)[3-6]\d{4}\b|(?<=sh:) (?:line )?\d++:)"),
)
_OTHER_LABELLED = re.compile(
    r"(?:(?:请求|消息|进程|追踪|回执|リクエスト|プロセス|요청) ?(?:id|编号|号)|流水号|耗时|用时)"
    rf"(?:{_IS}| )?[a-z0-9_.-]++"
)
_CURSORS = tuple(
    re.compile(rf"{label}\w{{0,20}}{_IS}[\w:.+-]++")
    for label in ("cursor", "offset", "position", "watermark")
)

# In a short result, a random id is noise unless it names a place in the work or a piece of it.
_RANDOM = r"\b(?:[0-9a-f]{8}-[0-9a-f-]{27}|(?:[a-z]{1,8}_)?(?=\d{0,30}[a-f])[0-9a-f]{12,64})\b"
_LONG_ID = re.compile(_RANDOM, re.ASCII)
# In a receipt or an error, so are shorter ids, addresses and counts of attempts.
_ANY_ID = re.compile(
    rf"{_RANDOM}|\b0x[0-9a-f]{{8,}}|(?:receipt|attempt|retry)\W{{1,4}}\d++\b"
    r"|(?:(?<![a-z])id|receipt|\bref|reference)\W{1,5}(?=[\w-]{0,40}[a-z]\d)[\w-]{6,}+",
    re.ASCII,
)
# Far quicker than those two, and most results fail it.
_MAYBE_ID = re.compile(r"[0-9](?:[a-z]|[0-9]{2}|(?<=[a-z].)|(?<=[ty]\W.)|(?<=[ty]\W\W.))")
_RECEIPT = re.compile(r"\b(?:sent|delivered|accepted|queued|submitted|receipt|background)\b")
_PLACE = re.compile(r"cursor|next|page|token|commit|游标|下一|カーソル|\[\s*[{\"]")
_PIECE = re.compile(
    r"\b(?:row|item|record|entry|job|task|order|block|sha|hash|head|after|new)s?(?![a-z])"
    r"|processed|delet|remov|claim|generat|creat|migrat|处理|删除|创建|生成"
)
_WORD = re.compile(r"[a-z]{2,}|[^\x00-\x7f]")

# What a harness says under a result about the agent's own allowance.
_ALLOWANCE = re.compile(
    r"token|turns?\b|context|budget|calls?\b|commands|actions|attempts|steps?\b|iterations?"
    r"|令牌|轮|トークン|токен"
)
_COUNTDOWN = ("left", "remain", "used", "usage", "restant", "übrig", "剩", "已用", "残り", "остал")
_COUNTER = re.compile(
    r"(\W{0,3})(turn|step|iteration|(?:tool )?call|attempt)\W{1,3}\d+(?:(?: ?/ ?| of )\d+)?\W{0,3}"
)
_FOOTER_CUES = (*_COUNTDOWN, "turn", "step", "iteration", "call", "attempt")
# A figure that counts something else, such as "500 rows", stays.
_OF_ALLOWANCE = "|".join([_ALLOWANCE.pattern, *_COUNTDOWN, "of", "out", "more", "tool"])
_FIGURE = re.compile(rf"\d(?<![\d.,]\d)[\d.,]*+(?! (?!{_OF_ALLOWANCE})[a-z])")


def without_noise(text: str, role: Role = "", *, failed: bool = False) -> str:
    """`role` is the call's, and `failed` is the client's own flag."""
    if len(text) > 2 * MASKED_CHARS:
        head, tail = text[:MASKED_CHARS].lower(), text[-MASKED_CHARS:].lower()
        return _mask(head) + text[MASKED_CHARS:-MASKED_CHARS].lower() + _mask(_mask_footer(tail))
    masked = _mask(_mask_footer(text.strip().lower()))
    if len(masked) <= RECEIPT_CHARS and role != "takes" and _MAYBE_ID.search(masked):
        return _mask_ids(masked, role, failed)
    return masked


def _mask_ids(text: str, role: Role, failed: bool) -> str:
    if not _ANY_ID.search(text) or _PLACE.search(text):
        return text
    if role == "sends" or _RECEIPT.search(text) or says_failure(text, failed):
        return _ANY_ID.sub("#", text)
    masked = _LONG_ID.sub("#", text)
    is_the_answer = len(_WORD.findall(masked)) < 3  # there is hardly anything else
    return text if is_the_answer or _PIECE.search(text) else masked


def _mask(text: str) -> str:
    masked = _cut(_MINUTES, _cut(_SECONDS, _cut(_CLOCK, text), unit=" mnuµil"))
    if not text.isascii():
        masked = _OTHER_LABELLED.sub("#", _cut(_OTHER_UNITS, masked))
    labelled = ":" in masked or "=" in masked
    for pattern in _ANYWHERE + _LABELLED if labelled else _ANYWHERE:
        masked = pattern.sub("#", masked)
    if labelled and masked != text:
        # A cursor is progress even when it is a time or an id, so it is put back.
        masked += "".join([found for cursor in _CURSORS for found in cursor.findall(text)])
    return masked


def _cut(pattern: re.Pattern[str], text: str, unit: str = "") -> str:
    """Mask each match with the figure before it, such as `1m30`. `unit` may stand between."""
    *found, rest = pattern.split(text)
    if not found:
        return text
    pieces: Iterable[str] = map(str.rstrip, found, repeat(unit)) if unit else found
    return "#".join([*map(str.rstrip, pieces, repeat(_DIGITS + "hm" if unit else _DIGITS)), rest])


def _mask_footer(text: str) -> str:
    """A footer follows something else: a result that is only a count is progress."""
    start = text.find("\n", -FOOTER_CHARS)
    footer = text[start + 1 :]
    if start < 0 or not any(map(footer.__contains__, _FOOTER_CUES)):
        return text
    lines = footer.split("\n")
    for index, line in enumerate(lines):
        if _counts_allowance(line, set_apart=index > 0 and not lines[index - 1]):
            lines[index] = _FIGURE.sub("#", line)
    return text[: start + 1] + "\n".join(lines)


def _counts_allowance(line: str, *, set_apart: bool) -> bool:
    """Steps and iterations may be a job's own progress, unless something sets them apart."""
    if counter := _COUNTER.fullmatch(line):
        return set_apart or counter[1] in ("[", "(", "<") or counter[2] == "turn"
    noun = _ALLOWANCE.search(line)
    if noun is None or not any(word in line for word in _COUNTDOWN):
        return False
    return set_apart or "you " in line or not noun[0].startswith(("step", "iteration"))
