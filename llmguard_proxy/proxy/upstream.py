"""One attempt at the provider. aiohttp's exceptions end here.

This uses aiohttp's writer and parser directly. Its ClientSession prepares every request for
cookies, redirects, forms and default headers, which a relay must switch off and would still pay
for. The layer below is not a stable interface, so pyproject.toml caps aiohttp's version.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from llmguard_proxy.proxy.connections import Address, Connections
from llmguard_proxy.proxy.retry import Unanswered

# For one header, both ways. aiohttp's own 8 kB is less than some bearer tokens.
MAX_HEADER_BYTES = 64 * 1024

# A larger body goes out in pieces, since what the socket cannot take at once is copied.
PIECE_BYTES = 2**20

FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)


class Outgoing(Struct):
    method: str
    url: str
    headers: CIMultiDict[str]
    body: bytes
    ca_file: Path | None


class NoAnswer(Exception):
    """`detail` names the kind of fault and never the URL, which may hold a key."""

    def __init__(self, cause: Unanswered, detail: str) -> None:
        super().__init__(detail)
        self.cause, self.detail = cause, detail


class Exchange:
    """A request and its answer. It has a connection until the answer ends or `close` is called."""

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._upload: asyncio.Task[None] | None = None

    async def begin(
        self, address: Address, outgoing: Outgoing, idle: float | None, on_sent: Callable[[], None]
    ) -> None:
        """Send the request, and wait for the answer's headers."""
        protocol, loop = self._connection.protocol, asyncio.get_running_loop()
        assert protocol is not None
        protocol.set_response_params(
            skip_payload=outgoing.method == "HEAD",
            read_until_eof=True,
            read_timeout=idle,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        writer, line = StreamWriter(protocol, loop), f"{outgoing.method} {address.target} HTTP/1.1"
        await writer.write_headers(line, _headers(address, outgoing))
        protocol.start_timeout()
        if len(outgoing.body) <= PIECE_BYTES:
            await writer.write(outgoing.body, drain=False)
            on_sent()
        else:  # on the side, since the provider may refuse it without reading on
            self._upload = loop.create_task(_upload(protocol, writer, outgoing.body, on_sent))
        head, self.content = await protocol.read()
        while head.code < 200:  # such as 103 Early Hints, at which aiohttp stops its own clock
            head, self.content = await asyncio.wait_for(protocol.read(), idle)
        self.status, self.headers = head.code, head.headers
        self.content.on_eof(self._release)

    async def read_some(self) -> bytes:
        """Empty at the end."""
        try:
            return await self.content.readany()
        except FAULTS as error:
            self.close()
            raise _translated(error) from None

    def close(self) -> None:
        """Does nothing once the connection is back in the pool."""
        if self._upload:
            self._upload.cancel()
        if transport := self._connection.transport:
            transport.abort()  # closing would wait for the provider to read what is unsent
        self._connection.close()

    def _release(self) -> None:
        if self._upload and not self._upload.done():
            self.close()  # the provider would take the next request for the rest of this one
        else:
            self._connection.release()


async def send(
    connections: Connections,
    outgoing: Outgoing,
    connect: float | None,
    idle: float | None,
    on_sent: Callable[[], None],
) -> Exchange:
    """`on_sent` is called when the provider has the whole request, and so may bill for it."""
    address = connections.address(outgoing.url, outgoing.ca_file)
    try:
        exchange = Exchange(await connections.open(address, connect))
        try:
            await exchange.begin(address, outgoing, idle, on_sent)
        except BaseException:
            exchange.close()
            raise
    except FAULTS as error:
        raise _translated(error) from None
    return exchange


def _headers(address: Address, outgoing: Outgoing) -> CIMultiDict[str]:
    headers = address.request.headers.copy()
    headers.update(outgoing.headers)
    if outgoing.body or outgoing.method not in aiohttp.ClientRequest.GET_METHODS:
        headers["Content-Length"] = str(len(outgoing.body))
    return headers


async def _upload(
    protocol: ResponseHandler, writer: StreamWriter, body: bytes, on_sent: Callable[[], None]
) -> None:
    with suppress(ConnectionError):  # whoever waits for the answer hears of it too
        for start in range(0, len(body), PIECE_BYTES):
            await writer.write(memoryview(body)[start : start + PIECE_BYTES])
            protocol.start_timeout()  # a provider that reads is not silent
        on_sent()


def _translated(error: Exception) -> NoAnswer:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return NoAnswer("connect_timeout", "no connection within timeouts.connect")
    if isinstance(error, TimeoutError):
        return NoAnswer("timeout", "silence for longer than timeouts.idle")
    if isinstance(error, aiohttp.ClientSSLError) and not isinstance(
        error.__cause__, ssl.SSLEOFError
    ):
        return NoAnswer("tls", "TLS failed; a private certificate needs ca_file")
    if isinstance(error, aiohttp.ClientConnectorError):
        return NoAnswer("connection", "could not connect")
    return NoAnswer("connection", "the connection broke")
