"""Which long replies only repeat themselves."""

import base64
import json
import random
from pathlib import Path

import pytest

from llmguard_proxy.guards.replies import BLOCK_CHARS, Repetition

LIMIT = 48_000
dice = random.Random(1)
CODE = "".join(path.read_text() for path in sorted(Path(json.__file__).parent.glob("*.py"))) * 2
ROWS = range(4000)
HEALTHY = {
    "code": CODE,
    "table": "".join(f"| {n:>6} | item {n:<20} | in stock   |\n" for n in ROWS),
    "sql": "".join(f"INSERT INTO users (id, name, admin) VALUES ({n}, 'u{n}', 1);\n" for n in ROWS),
    "json": json.dumps([{"id": n, "tags": [], "done": False} for n in ROWS], indent=8),
    "base64": base64.b64encode(dice.randbytes(100_000)).decode(),
    "two loops that end": "Let me see. " * 2500 + CODE[:3000] + "Let me see. " * 2500 + "Done.",
}
RUNAWAYS = {
    "one character": "!" * 60_000,
    "short period": CODE[:146] * 400,
    "long period": CODE[:920] * 70,
    "chinese": "让我再检查一下这个问题，然后回答。" * 4000,
    "white space": "".join(dice.choices([" ", "\n", "\t", "\\n", "\\t", "\r\n"], k=60_000)),
}


def longest_stretch(text, piece=BLOCK_CHARS):
    repetition, longest = Repetition(), 0
    for start in range(0, len(text), piece):
        repetition.add(text[start : start + piece])
        longest = max(longest, repetition.stale_chars())
    return longest


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_a_long_healthy_reply_stays_under_the_limit(text):
    assert len(text) > LIMIT > longest_stretch(text)


@pytest.mark.parametrize("text", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_reaches_the_limit_however_it_is_split(text):
    assert longest_stretch(text) == longest_stretch(text, piece=7) >= LIMIT


@pytest.mark.parametrize("text", (HEALTHY | RUNAWAYS).values(), ids=HEALTHY | RUNAWAYS)
def test_the_count_is_the_same_however_seldom_it_is_asked_for(text):
    often, once = Repetition(), Repetition()
    text = CODE[:5000] + text[:55_000]
    for start in range(0, len(text), 700):
        often.add(text[start : start + 700])
        often.stale_chars()
    once.add(text)
    assert once.stale_chars() == often.stale_chars()
