"""Both ends of an API, as far as the script needs them. Each API is a module with these names."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Protocol

from benchmarks.script import Said
from llmguard_proxy.domain import Json, Usage

# Made up for each run. LiteLLM takes it as its master key.
KEY = f"sk-{secrets.token_hex(32)}"


class Api(Protocol):
    MODEL: str
    HEADERS: dict[str, str]

    def path(self, streamed: bool) -> str: ...

    def request(self, task: str, history: Sequence[object], streamed: bool) -> Json: ...

    def step(self, said: Said, result: str) -> list[Json]:
        """What an answer and its tool's result add to the history."""

    def answer(self, said: Said, usage: Usage) -> Json: ...

    def stream(self, body: Json, answer: Json) -> Iterator[bytes]: ...

    def read(self, answer: Json) -> Said: ...

    def read_stream(self, events: list[Json]) -> Said: ...
