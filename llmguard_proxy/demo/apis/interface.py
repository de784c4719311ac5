"""What the mock asks of an API. Each API is a module with these names."""

from collections.abc import Iterator
from secrets import token_hex
from typing import Any, Protocol

import orjson

from llmguard_proxy.demo.script import Ask, Move
from llmguard_proxy.domain import Json, Usage

PIECE_CHARS = 16  # about four tokens, which is what a real stream's event carries


class Api(Protocol):
    def read(self, body: Json, path: str) -> Ask: ...

    def write(self, body: Json, ask: Ask, move: Move, usage: Usage) -> Json:
        """The whole answer, as a request that does not stream gets it."""

    def stream(self, body: Json, answer: Json) -> Iterator[bytes]:
        """The same answer as server-sent events."""

    def error(self, status: int, message: str) -> Json: ...


def new_id(prefix: str) -> str:
    return prefix + token_hex(12)


def texts(content: Any) -> list[str]:
    """The text in a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if "text" in part]


def pieces(text: str) -> list[str]:
    return [text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS)]


def data(event: Json) -> bytes:
    return b"data: %s\n\n" % orjson.dumps(event)


def named(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + data(event)
