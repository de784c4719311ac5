"""What the rest of the proxy asks of a dialect. Each dialect is a module with these names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from llmguard_proxy.domain import Answer, Conversation, Json, Kind, Provider, Usage


class UnknownShape(Exception):
    """The body is not a request of this dialect; the provider will judge it."""


class EventTooLarge(Exception):
    """One event of a stream is past the limit."""


class Endpoint(Struct, frozen=True):
    """One path of an API. Clients may call it, so it must be free, metered or counted."""

    method: str
    # A pattern for all that follows the API's version. A poll's has a group `id`, and that of a
    # stored conversation has a group `history`.
    ending: str
    kind: Kind


class Outline(Struct, frozen=True):
    """All that is read of a request to an API that is only metered."""

    model: str
    streamed: bool


class OwnAnswer(Struct):
    """A final answer that the proxy wrote."""

    content_type: str
    body: bytes
    id: str  # what a later request would give as `previous`


class KeepAlive(Struct, frozen=True):
    """What can go into a stream of events before its answer has begun."""

    event: bytes  # keeps the client waiting, and adds nothing to the answer
    fail: Callable[[Json], bytes]  # ends the stream with the `error` object of an error's body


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


class Transcript(Protocol):
    """Follows a stream closely enough to end it after any event that has output."""

    # An id of ours that leads a follow-up past this answer, for an API that goes on from ids.
    # The stream itself must keep the provider's id: OpenAI's SDK raises if that changes.
    stand_in: str

    @property
    def can_finish(self) -> bool:
        """It is safe to end as an answer. It never is once a tool call has begun."""

    def may_end_event(self, chunk: bytes) -> bool:
        """A quick test that spares `split` the middle of a large event."""

    def split(self, data: bytes, size: int) -> Iterator[tuple[int, list[Any]]]:
        """Yield the whole events at the start of `data` in batches, each after its end's position.

        A batch is one event, or several that have at most `size` bytes in all.
        """

    def take(self, events: list[Any]) -> dict[str, str]:
        """Take the next batch. Give its text, thinking and arguments, for each open choice."""

    def finish(self, text: str, usage: Usage) -> bytes:
        """Close what is open, add this text, and end as a final answer does."""

    def fail(self, text: str) -> bytes:
        """End with the API's error, and close nothing."""


class Dialect(Protocol):
    NAME: str
    PROVIDER: Provider  # whose upstream gets a call that names no other
    ENDPOINTS: Sequence[Endpoint]
    KEY_HEADER: str  # where the provider expects its key
    STREAMS_JSON: bool  # a stream may come with a JSON content type, and not as events
    HISTORY_FIELDS: Sequence[str]  # the dotted fields in which a request can name a stored answer

    def read(self, body: Json, path: str, headers: Mapping[str, str]) -> Conversation:
        """Read a request, or raise UnknownShape. Read all turns before changing `body`.

        Here and below, the items of the history in a request's `body` may be closed: see `lazy`.
        """

    def outline(self, body: Json, path: str) -> Outline | None:
        """Outline a request if the API is only metered. `read` is then not called."""

    def add_notes(self, body: Json, notes: Mapping[int, str]) -> None:
        """Put each note at the end of the turn with that index, where the provider accepts it."""

    def ask_for_usage(self, body: Json) -> bool:
        """Make a stream report its usage. True if that changed the body."""

    def drop_own_ids(self, body: Json) -> bool:
        """Take out what our stops and cuts left that no provider knows. True if the body changed.

        Raises Refusal where the client should send its history again.
        """

    def recover(
        self, body: Json, headers: Mapping[str, str], error: bytes
    ) -> dict[str, str] | None:
        """If this 400 blames a lost note, change `body` for one more try; give headers to set."""

    def read_answer(self, body: Json) -> Answer: ...

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage | None:
        """Read the usage from an unstreamed answer's headers. It outweighs the body's."""

    def meter(self, *, text_chars: int, hide_usage: bool) -> Meter:
        """Make a meter that keeps `text_chars` of the text, and may hide the usage event."""

    def transcript(self, body: Json) -> Transcript | None:
        """Make a transcript for this request's answer, or None if a hang-up would not end it."""

    def keep_alive(self, path: str, headers: Mapping[str, str]) -> KeepAlive | None:
        """Say how to keep this streamed request's client waiting, or None if there is no way."""

    def write_answer(self, body: Json, path: str, text: str) -> OwnAnswer:
        """A final answer to this request, streamed if it asks, with zero usage."""

    def write_error(self, status: int, code: str, message: str) -> bytes: ...
