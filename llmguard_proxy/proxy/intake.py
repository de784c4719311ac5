"""Takes a request's body in, within the limits on size, time and memory."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext

from aiohttp import web
from msgspec import Struct

from llmguard_proxy.config.models import Listen
from llmguard_proxy.domain import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MB = 2**20
JOINED_BYTES = 4 * MB


class Memory(Struct):
    """The bytes of all bodies that the process holds."""

    used: int = 0


class Allowance:
    """The part of `Memory` that one call holds."""

    def __init__(self, memory: Memory, listen: Listen) -> None:
        self._memory, self._listen = memory, listen
        self._taken = 0
        self.max_body = int(listen.max_body_mb * MB)

    def take(self, size: int) -> None:
        """Count a request's bytes, or refuse it if memory is full and other calls hold some."""
        used = self._memory.used
        if used > self._taken and used + size > self._listen.max_buffered_mb * MB:
            message = "The proxy holds as many bodies as listen.max_buffered_mb allows; try again."
            raise Refusal(503, "overloaded", message)
        self.count(size)

    def count(self, size: int) -> None:
        """Count bytes that cannot be refused, such as an answer that is already paid for."""
        self._taken += size
        self._memory.used += size

    def check(self, size: int) -> None:
        if size > self.max_body:
            message = (
                f"The body is larger than listen.max_body_mb ({self._listen.max_body_mb:g} MB)."
            )
            raise Refusal(413, "body_too_large", message)

    def give_back(self, size: int | None = None) -> None:
        """Stop counting `size` bytes, or all of this call's."""
        size = self._taken if size is None else size
        self._memory.used -= size
        self._taken -= size


async def receive(request: web.BaseRequest, allowance: Allowance, seconds: float | None) -> bytes:
    allowance.check(request.content_length or 0)
    try:
        async with nullcontext() if request.content.is_eof() else asyncio.timeout(seconds):
            return await _read_all(request, allowance)
    except TimeoutError:
        message = f"The body did not arrive within listen.body_seconds ({seconds:g} s)."
        raise Refusal(408, "body_too_slow", message) from None


async def decode(raw: bytes, encoding: str, allowance: Allowance) -> bytes | None:
    """Decompress a body. Return None if the encoding is unknown or the data is not in it."""
    body = _Gathered(allowance)
    try:
        for piece in _decoded(raw, encoding.strip().lower()):
            body.add(piece)
            await asyncio.sleep(0)
    except (LookupError, OSError, EOFError, zlib.error, zstd.ZstdError):
        return None
    return body.whole()


async def _read_all(request: web.BaseRequest, allowance: Allowance) -> bytes:
    body = _Gathered(allowance)
    while piece := await request.content.readany():
        body.add(piece)
    return body.whole()


class _Gathered:
    """A body's pieces so far.

    A buffer that grows is copied often while it is small, and joining takes twice the memory. So
    pieces wait in a list, and only a large body's are moved to a buffer.
    """

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._size = allowance, 0
        self._buffer = io.BytesIO()
        self._pieces: list[bytes] = []

    def add(self, piece: bytes) -> None:
        self._size += len(piece)
        self._allowance.check(self._size)
        self._allowance.take(len(piece))
        self._pieces.append(piece)
        if self._size > JOINED_BYTES:
            self._buffer.writelines(self._pieces)
            self._pieces.clear()

    def whole(self) -> bytes:
        return self._buffer.getvalue() or b"".join(self._pieces)


def _decoded(raw: bytes, encoding: str) -> Iterator[bytes]:
    """Decompress a megabyte at a time, so that a bomb is refused before it fills the memory."""
    if encoding == "identity":
        yield raw
    elif encoding == "deflate":
        inflater = zlib.decompressobj()
        while piece := inflater.decompress(raw, MB):
            raw = inflater.unconsumed_tail
            yield piece
    else:
        reader = {"gzip": gzip, "x-gzip": gzip, "zstd": zstd}[encoding]
        with reader.open(io.BytesIO(raw)) as stream:
            while piece := stream.read(MB):
                yield piece
