"""An agent: it sends its whole history, checks the answer, and adds a new result to it."""

import io
import secrets
import time
from collections.abc import Sequence

import aiohttp
import msgspec
import orjson
from msgspec import Struct

from benchmarks.apis import APIS
from benchmarks.script import CUE_HEADER, Cue, Reply, Said, new_result, said_for

LARGE_BYTES = 4 * 2**20


class Wrong(Exception):
    """Something did not do its work, so its figures would mean nothing."""


class Stopped(Wrong):
    """The proxy answered by itself."""


class Style(Struct, frozen=True, kw_only=True):
    api: str = "chat"
    streamed: bool = False
    gap: float = 0
    reply: Reply = "usual"
    named: bool = True
    asks_usage: bool = True
    stuck_for: int = 0  # the first steps repeat one call and one result


class Timing(Struct, frozen=True):
    """Readings of `perf_counter`."""

    sent: float
    arrivals: list[float]  # of each part of the answer's body


class Agent:
    def __init__(
        self, replicas: Sequence[aiohttp.ClientSession], style: Style, prefix: str = "job"
    ) -> None:
        """Each step goes to the next replica, as behind a balancer that keeps no affinity."""
        self._replicas, self.style, self._api = replicas, style, APIS[style.api]
        self._id = secrets.token_hex(8)
        self._history: list[orjson.Fragment] = []
        self._stuck_result = new_result()
        self.name = f"{prefix}-{self._id}"
        self.steps = 0
        self.sessions: set[str] = set()  # as the proxy named them

    @property
    def cue(self) -> Cue:
        """For the next step."""
        style = self.style
        file = self.steps if self.steps >= style.stuck_for else 0
        call_id = f"call_{self._id}_{self.steps}"
        return Cue(call_id, file, style.streamed, style.gap, reply=style.reply)

    def skip_to(self, steps: int) -> None:
        """Grow the history with no calls."""
        while self.steps < steps:
            self.add(said_for(self.cue))

    def add(self, said: Said, result: str = "") -> None:
        stuck = self.steps < self.style.stuck_for
        items = self._api.step(said, result or (self._stuck_result if stuck else new_result()))
        # orjson leaves room to spare in what it returns, which a long history cannot afford.
        self._history += [orjson.Fragment(msgspec.json.encode(item)) for item in items]
        self.steps += 1

    def body(self) -> bytes:
        task = f"Find out why build {self._id} is slow."
        body = self._api.request(task, self._history, self.style.streamed)
        if not self.style.asks_usage:
            del body["stream_options"]
        return orjson.dumps(body)

    async def send(self, cue: Cue, body: bytes) -> aiohttp.ClientResponse:
        headers = {
            **self._api.HEADERS,
            "Content-Type": "application/json",
            CUE_HEADER: msgspec.json.encode(cue).decode(),
            **({"X-Agent-Session": self.name} if self.style.named else {}),
        }
        data = io.BytesIO(body) if len(body) > LARGE_BYTES else aiohttp.BytesPayload(body)
        http = self._replicas[self.steps % len(self._replicas)]
        return await http.post(self._api.path(cue.streamed), data=data, headers=headers)

    async def step(self, cue: Cue | None = None, body: bytes | None = None) -> Timing:
        cue, body = cue or self.cue, body or self.body()
        timing, parts = Timing(time.perf_counter(), []), []
        async with await self.send(cue, body) as response:
            async for part in response.content.iter_any():
                timing.arrivals.append(time.perf_counter())
                parts.append(part)
        self.add(self._check(cue, response, b"".join(parts)))
        return timing

    def _check(self, cue: Cue, response: aiohttp.ClientResponse, body: bytes) -> Said:
        if session := response.headers.get("X-Agent-Session"):
            self.sessions.add(session)
        if response.headers.get("X-Agent-Guard") == "stopped":
            raise Stopped(f"stopped: {response.headers['X-Agent-Guard-Reason']}")
        try:
            said = self._read(body, cue.streamed)
        except (LookupError, TypeError, ValueError):
            said = None
        if response.status != 200 or said is None or said != said_for(cue):
            raise Wrong(
                f"step {self.steps} got {response.status} and an answer that ends {body[-300:]!r}"
            )
        return said

    def _read(self, body: bytes, streamed: bool) -> Said:
        if not streamed:
            return self._api.read(orjson.loads(body))
        lines = (line for line in body.split(b"\n") if line.startswith(b"data: {"))
        return self._api.read_stream([orjson.loads(line.removeprefix(b"data: ")) for line in lines])


def connect(url: str) -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=120)
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
