"""What the rest of the proxy asks of a dialect. Each dialect is a module with these names."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from llmguard_proxy.domain import Answer, Conversation, Json, Provider


class UnknownShape(Exception):
    """The body is not a request of this dialect; the provider will judge it."""


class EventTooLarge(Exception):
    """One event of a stream is past the limit."""


class OwnAnswer(Struct):
    """A final answer that the proxy wrote."""

    content_type: str
    body: bytes
    id: str  # what a later request would give as `previous`


class Meter(Protocol):
    """Reads a streamed answer as it passes. Odd events never make it raise."""

    @property
    def closed(self) -> bool:
        """The stream's very last event has been fed, so the call can be settled."""

    @property
    def whole(self) -> bool:
        """The answer reached its end, or the provider said in the stream that it failed."""

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, and give those that the client should get now."""

    def flush(self) -> bytes:
        """At the end of the stream, give whatever was held back."""

    def answer(self) -> Answer: ...


class Dialect(Protocol):
    @property
    def NAME(self) -> str: ...

    @property
    def PROVIDER(self) -> Provider: ...

    def read(self, body: Json, path: str, headers: Mapping[str, str]) -> Conversation:
        """Raises UnknownShape. `path` includes the query. Read all turns before changing `body`."""

    def add_notes(self, body: Json, notes: Mapping[int, str]) -> None:
        """Put each note at the end of the turn with that index, where the provider accepts it."""

    def ask_for_usage(self, body: Json) -> bool:
        """Make a stream report its usage. True if that changed the body."""

    def drop_own_ids(self, body: Json) -> bool:
        """Take out the ids that `write_answer` invented. True if that changed the body.

        Raises Refusal where the client should send its history again.
        """

    def recover(
        self, body: Json, headers: Mapping[str, str], error: bytes
    ) -> dict[str, str] | None:
        """If this 400 blames a lost note, change `body` for one more try; give headers to set."""

    def read_answer(self, body: Json) -> Answer: ...

    def meter(self, *, text_chars: int, hide_usage: bool) -> Meter:
        """Reads that much of the text. `hide_usage` removes what only the proxy asked for."""

    def write_answer(self, body: Json, path: str, text: str) -> OwnAnswer:
        """A final answer to this request, streamed if it asks, with zero usage."""

    def write_error(self, status: int, code: str, message: str) -> bytes: ...
