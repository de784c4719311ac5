"""The form that the guard's word lists take: rows of name, pattern and example."""

import re
from typing import NamedTuple


class Phrase(NamedTuple):
    name: str
    pattern: str
    example: str  # a text that only this row of its table matches


class Phrases:
    """A table of phrases, searched as one pattern."""

    def __init__(self, *rows: tuple[str, str, str]) -> None:
        self.rows = [Phrase(*row) for row in rows]
        self.pattern = re.compile("|".join(row.pattern for row in self.rows))

    def found_in(self, text: str) -> bool:
        return self.pattern.search(text) is not None


class Cued:
    """Patterns for long texts, each under its cue: a string without which it cannot match.

    Looking for a string is several times quicker than running a pattern.
    """

    def __init__(self, patterns: dict[str, str]) -> None:
        self.patterns = {cue: re.compile(pattern) for cue, pattern in patterns.items()}

    def worth_trying(self, text: str) -> list[re.Pattern[str]]:
        return [pattern for cue, pattern in self.patterns.items() if cue in text]
