"""What the agents and the mock agree on: each request carries a cue that fixes its answer.

So the mock need not parse a history, and an agent knows what a right answer is.
"""

import random
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from llmguard_proxy.domain import Json

CUE_HEADER = "X-Cue"

SYSTEM = "You are a coding agent. Read files with your tool, and report what you find. " * 8
TOOL = "read_file"
SCHEMA: Json = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}

SHORT_TEXT = "I will read the next file."
# An event carries 16 characters. With the call and the usage, this makes 200 in Chat Completions.
LONG_TEXT = "".join(f"Line {n:03} is ok. " for n in range(193))

LONG_REPLY_CHARS, LETTERS = 100_000, "eeetttaaooiinnsshhrrdlcumwfgypb"

# A long reply is healthy, and a runaway is as long but says one thing over and over.
Reply = Literal["usual", "long", "runaway"]

# "refuse" and "drop" hit the first attempt only, so a retry gets through.
Fault = Literal["refuse", "limit", "drop", "bad_request", "break"]


class Cue(Struct, frozen=True, omit_defaults=True):
    call_id: str
    file: int
    streamed: bool = False
    gap: float = 0  # seconds between events; 0 sends them all at once
    fault: Fault | None = None
    reply: Reply = "usual"
    account: str = "whole"  # the line of the mock's bill


class Said(Struct, frozen=True):
    """An answer: some text, then one call of the tool."""

    text: str
    call_id: str
    arguments: str


def said_for(cue: Cue) -> Said:
    return Said(_text_for(cue), cue.call_id, f'{{"path":"src/module_{cue.file:05}.py"}}')


def _text_for(cue: Cue) -> str:
    if cue.reply == "long":
        return _long_reply(cue.file)
    if cue.reply == "runaway":
        return f"{SHORT_TEXT} " * (LONG_REPLY_CHARS // len(SHORT_TEXT))
    return LONG_TEXT if cue.streamed else SHORT_TEXT


@lru_cache(maxsize=16)
def _long_reply(seed: int) -> str:
    """Write paragraphs of made-up words, the common ones as common as in prose."""
    dice = random.Random(seed)
    words = ["".join(dice.choices(LETTERS, k=dice.randint(2, 8))) for _ in range(2000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    text = ""
    while len(text) < LONG_REPLY_CHARS:
        first, second = (" ".join(dice.choices(words, weights, k=20)) for _ in range(2))
        text += f'{first.capitalize()}, and "{dice.choice(words)}" — {second}.\n\n'
    return text[:LONG_REPLY_CHARS]


RESULT_LINES, LINE_CHARS = 17, 75  # with its timestamp and line break, a line has 100 characters
VERBS = ("loaded", "parsed", "linked", "checked", "wrote", "indexed", "skipped", "merged")
NOUNS = ("orders", "users", "billing", "search", "cache", "mailer", "schema", "router", "audit")


def _log_line(dice: random.Random) -> str:
    verb, (folder, name, table) = dice.choice(VERBS), dice.choices(NOUNS, k=3)
    place = f"src/{folder}/{name}.py:{dice.randrange(900)}"
    line = f' INFO {verb} {place} table="{table}" rows={dice.randrange(10**5)}'
    return " ".join([line, *dice.choices(NOUNS, k=6)])[:LINE_CHARS]


LINES = tuple(_log_line(random.Random(seed)) for seed in range(4096))


def new_result() -> str:
    """1.7 kB of log that differs from every other in its words, and not only in its times."""
    at = datetime.now(UTC) - timedelta(seconds=random.randrange(3600))
    second, first = f"{at:%Y-%m-%dT%H:%M:%S}", random.randrange(500)
    lines = enumerate(random.choices(LINES, k=RESULT_LINES))
    return "".join([f"{second}.{first + 29 * n:03}Z{line}\n" for n, line in lines])
