"""The short lines at either end of a result, where a harness writes, and what is masked there.

The masks here work from a run's first step. `stamps` learns the rest. All read lower case.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct

from llmguard_proxy.guards.loops import signs
from llmguard_proxy.guards.loops.phrases import Phrases

HEAD_LINES = 3
TAIL_LINES = 8
MARGIN_CHARS = 600
LINE_CHARS = 240

# A random id: a UUID, hexadecimal digits, or a long word with digits among its letters.
RANDOM_ID = re.compile(
    r"(?<![a-z0-9])(?=[a-z0-9]{6})(?:[0-9a-f]{8}-[0-9a-f-]{27}"
    r"|(?=[a-f]{0,63}\d)(?=\d{0,63}[a-f])[0-9a-f]{6,64}"
    r"|(?=[a-z0-9]{0,62}\d[a-z]{1,20}\d|[a-z]{1,20}\d{1,4}[a-z])[a-z0-9]{8,64})(?![a-z0-9])"
)
# Words that masks of several kinds must leave alone, since they name the work or a place in it.
UNITS_OF_WORK = "job|task|record|item|order"
WORK_DONE = "creat|delet|migrat|处理"
PLACES = "cursor|next|page|commit"
REVISIONS = "sha|hash|head"
# A margin that holds one of these is about the work, so it is never taken for the harness's.
PROGRESS = Phrases(
    ("a percentage", r"%|percent|progress", "at 40%"),
    ("a count towards a total", r"\d ?(?:/|of|out of|von|de|sur|из) ?\d", "3 of 40"),
    ("a backlog", rf"{signs.LEFT}|pending|queue|backlog|剩|残", "12 to go"),
    ("work done", rf"{WORK_DONE}|done|complet|finish|process|pass|fail|writ", "7 done"),
    (
        "an item of work",
        rf"(?<![a-z])(?:{UNITS_OF_WORK}|row|file|line|byte|block|batch|epoch|message|event|score)"
        r"s?(?![a-z])",
        "rows: 500",
    ),
    (
        "a position",
        rf"{PLACES}|offset|version|revision|etag|\b(?:{REVISIONS})\b",
        "cursor: c9",
    ),
)
_SAME = ("same", "identical", "this", "repeated", "duplicate")
_SAME_CALL = (
    rf"\b(?:{'|'.join(_SAME)}) (?:\w+ )?(?:call|input|tool|argument|command|action|query)s?\b"
)
REPEAT_WARNING = Phrases(
    (
        "addressed to the model",
        r"\byou\b[^.]{0,80}\b\d+(?: times|[a-z]{2} time)|\d[a-z]{2} time (?:you|this)",
        "you have read this 3 times",
    ),
    (
        "a count of calls",
        rf"{_SAME_CALL}[^.]{{0,80}}(?:\b\d+(?: times|x\b|×)|(?:count|[#x×(])\W{{0,2}}\d)"
        rf"|\d\w{{0,2}} (?:(?:time|call)[^.]{{0,30}}{_SAME_CALL}|(?!this){_SAME_CALL})",
        "this call was made 3 times",
    ),
    ("a loop detector", r"\bloop (?:warning|detect)", "[tool loop warning: count=3]"),
)

# A figure, a figure already masked, or more consonants in a row than words have.
_VARIABLE = re.compile(r"[\d#]|[b-df-hj-np-tv-z]{5}")
_BRACKET = (
    r"(?:\[[^\[\]\n]{1,160}\]|\([^()\n]{1,160}\)|<[^<>\n]{1,160}>(?:[^<>\n]{1,160}</[\w-]+>)?)"
)
_OPENING = re.compile(rf'({_BRACKET}(?= ?\S)|\{{"\w{{1,30}}": ?[^,\n]{{1,80}}(?=,))')
_CLOSING_BRACKET = re.compile(rf"({_BRACKET})\Z")
_CLOSING_FIELD = re.compile(r'[ ,]("?[\w-]{1,30}+"?(?:: ?|=)"?[\w$.#-]{1,64}+"?\}?)\Z')
_SPENDING = re.compile(r"cost|spen[dt]|budget|usage|used|meter|so far|session")
_CURRENCIES = ("usd", "eur", "credit", "cent", "dollar")
_CURRENCY = f"(?:{'|'.join(_CURRENCIES)})s?"
_AMOUNT = re.compile(
    rf"(?:[$€£¥]|\b{_CURRENCY}(?: used| spent)?\W{{1,4}})\d[\d.,]*+"
    rf"|(?<![\d.,])\d[\d.,]*+k? ?(?:[$€£¥]|{_CURRENCY}\b)"
)
_TOKENS = re.compile(r"(?<![\d.,])\d[\d.,]*+k? ?tokens|tokens\W{1,4}\d[\d.,]*+")
_ABOUT_REPEATS = (*_SAME, "loop")
# A cost or a warning has one of these, so most results need no closer look.
_HINTS = (*"$€£¥", *_CURRENCIES, " time", *_ABOUT_REPEATS)
_NAMES_WORK = re.compile(rf"(?<![a-z])(?:{UNITS_OF_WORK}|commit|batch|run)(?![a-z])")
_FENCE_END = re.compile(
    r"(?:end(?<![a-z]end)(?![a-z])|</|\[/|---|\n--(?=\w)|===|<<<|###|~~~|\*\*\*)[^\n]{0,100}"
)

# An id may happen to have no digit. So in a ruled line that says "end", any long word may be one.
_SAYS_END = re.compile(r"(?<![a-z])end(?![a-z]).*[-=>*#~]{3}$")
_FENCE_ID = re.compile(rf"{RANDOM_ID.pattern}|(?<![a-z0-9])[a-z0-9]{{10,64}}(?![a-z0-9])")


class Margin(Struct, frozen=True, order=True):
    start: int
    text: str
    inline: bool  # it shares its line with the result
    set_apart: bool  # by brackets, a tag or an empty line


def inline_margins(text: str) -> list[Margin]:
    """Return the brackets and fields that open or close the text and hold a figure or an id."""
    pattern = _CLOSING_BRACKET if text.endswith((")", "]", ">")) else _CLOSING_FIELD
    closing = pattern.search(text, max(text.rfind("\n"), len(text) - LINE_CHARS))
    return [
        Margin(match.start(1), match[1], True, match[1][0] in "[(<")
        for match in (_OPENING.match(text), closing)
        if match and not _is_line(text, *match.span(1)) and _VARIABLE.search(match[1])
    ]


def first_lines(text: str) -> Iterator[Margin]:
    """Yield the first lines that hold a figure or an id. A result's only line is no margin."""
    start = 0
    for number in range(HEAD_LINES):
        if (end := text.find("\n", start, MARGIN_CHARS)) < 0:
            return
        line = text[start:end]
        if len(line) <= LINE_CHARS and _VARIABLE.search(line):
            apart = number + 1 < HEAD_LINES and text.startswith("\n\n", end)
            yield Margin(start, line, False, apart or line[0] in "[(<")
        start = end + 1


def last_lines(text: str) -> Iterator[Margin]:
    """Yield the last lines that hold a figure or an id, from the end inwards."""
    above, *lines = text[-MARGIN_CHARS:].rsplit("\n", TAIL_LINES)
    start = len(text) + 1
    while lines:
        line = lines.pop()
        start -= len(line) + 1
        if len(line) <= LINE_CHARS and _VARIABLE.search(line):
            yield Margin(start, line, False, line[0] in "[(<" or _is_in_footer(above, lines))


def rewrite(text: str, margins: list[Margin], change: Callable[[Margin], str]) -> str:
    """Replace each margin by what `change` makes of it."""
    pieces, at = [], 0
    for margin in sorted(margins):
        if margin.start >= at and (changed := change(margin)) != margin.text:
            pieces += [text[at : margin.start], changed]
            at = margin.start + len(margin.text)
    return "".join([*pieces, text[at:]])


def mask_margins(text: str) -> str:
    """Mask a harness's running cost, and take out its warning that a call has been repeated."""

    def masked(margin: Margin) -> str:
        if REPEAT_WARNING.found_in(margin.text):
            is_named = any(word in margin.text for word in _ABOUT_REPEATS)
            return margin.text if not is_named and _is_the_works(margin, text) else ""
        # The amount may stand under a heading, and the label on the line above.
        above = text[max(0, margin.start - 30) : margin.start] if margin.text[0] in "$€£¥" else ""
        if not _SPENDING.search(above + margin.text) or _is_the_works(margin, text):
            return margin.text
        without_cost, amounts = _AMOUNT.subn("#", margin.text)
        return _TOKENS.sub("#", without_cost) if amounts else margin.text

    hints = [*filter(_ends(text).__contains__, _HINTS)]
    if not hints:
        return text
    margins = [*first_lines(text), *last_lines(text), *inline_margins(text)]
    hinted = [margin for margin in margins if any(map(margin.text.__contains__, hints))]
    return rewrite(text, hinted, masked).strip()


def _ends(text: str) -> str:
    """Return the part of the text that margins may lie in."""
    head = text[:MARGIN_CHARS].split("\n", HEAD_LINES)[:HEAD_LINES]
    return text if len(text) <= MARGIN_CHARS else "\n".join([*head, text[-MARGIN_CHARS:]])


def _is_the_works(margin: Margin, text: str) -> bool:
    """Tell whether a figure is the work's own: a total right under "Added to cart"."""
    return (
        not margin.set_apart and margin.start > 0 and signs.only_acknowledges(text[: margin.start])
    )


def mask_fences(text: str) -> str:
    """Mask a random id that both opens and closes a quoted text."""
    if not _fence_ids(text[-MARGIN_CHARS:]):
        return text
    counts = Counter(_FENCE_ID.findall(text))
    ids = {id for id in _fence_ids(text) if counts[id] > 1}
    return _FENCE_ID.sub(lambda id: "#" if id[0] in ids else id[0], text)


def _fence_ids(text: str) -> list[str]:
    ends = [end for end in _FENCE_END.findall(text) if not _NAMES_WORK.search(end)]
    return [
        id
        for end in ends
        for id in (_FENCE_ID if _SAYS_END.search(end) else RANDOM_ID).findall(end)
    ]


def _is_line(text: str, start: int, end: int) -> bool:
    return (not start or text[start - 1] == "\n") and text[end : end + 1] in ("", "\n")


def _is_in_footer(above: str, lines: list[str]) -> bool:
    """Tell whether an empty line or a tag comes among the last lines, or just above them."""
    return above.endswith("\n") or "" in lines or "\n<" in "\n".join(["", *lines])
