"""One attempt at the provider. aiohttp's exceptions end here.

This uses aiohttp's writer and parser directly. Its ClientSession prepares every request for
cookies, redirects, forms and default headers, which a relay must switch off and would still pay
for. The layer below is not a stable interface, so pyproject.toml caps aiohttp's version.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path

import aiohttp
from aiohttp.http import HttpProcessingError, StreamWriter
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from llmguard_proxy.proxy.connections import Address, Connections, Link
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
    """A request and its answer. It has its link until the answer ends or `close` is called."""

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader

    def __init__(self, connections: Connections, timeout: float | None) -> None:
        self._connections, self._timeout = connections, timeout
        self._link: Link | None = None
        self._upload: asyncio.Task[None] | None = None

    async def begin(
        self, outgoing: Outgoing, connect: float | None, on_sent: Callable[[], None]
    ) -> None:
        """Send the request, and wait for the answer's headers.

        `on_sent` is called when the provider has the whole request, and so may bill for it.
        """
        connections = self._connections
        try:
            address = connections.address(outgoing.url, outgoing.ca_file)
            link = connections.take_idle(address) or await connections.dial(address, connect)
            self._link = link
            link.wait_at_most(self._timeout)
            await self._send(link, address, outgoing, on_sent)
            head, self.content = await link.protocol.read()
            while head.code < 200:  # such as 102 Processing
                link.wait_at_most(self._timeout)
                head, self.content = await link.protocol.read()
        except FAULTS as error:
            self.close()
            raise _translated(error) from None
        self.status, self.headers = head.code, head.headers
        link.content, link.deadline = self.content, inf
        self.content.on_eof(self._release)

    async def read_some(self) -> bytes:
        """Empty at the end. Only time spent waiting here counts as the provider's silence."""
        if self._link:
            self._link.wait_at_most(self._timeout)
        try:
            chunk = await self.content.readany()
        except FAULTS as error:
            self.close()
            raise _translated(error) from None
        if self._link:
            self._link.deadline = inf
        return chunk

    def close(self) -> None:
        if self._upload:
            self._upload.cancel()
        if self._link:
            self._connections.drop(self._link)
            self._link = None

    async def _send(
        self, link: Link, address: Address, outgoing: Outgoing, on_sent: Callable[[], None]
    ) -> None:
        if link.method != outgoing.method:
            _set_parser(link, outgoing.method)
        loop, line = asyncio.get_running_loop(), f"{outgoing.method} {address.target} HTTP/1.1"
        writer = StreamWriter(link.protocol, loop)
        await writer.write_headers(line, _headers(address, outgoing))
        await writer.write(outgoing.body[:PIECE_BYTES], drain=False)
        if len(outgoing.body) > PIECE_BYTES or link.protocol.writing_paused:
            # On the side, since the provider may refuse it without reading on.
            self._upload = loop.create_task(self._send_rest(link, writer, outgoing.body, on_sent))
        else:
            on_sent()

    async def _send_rest(
        self, link: Link, writer: StreamWriter, body: bytes, on_sent: Callable[[], None]
    ) -> None:
        with suppress(ConnectionError):  # whoever waits for the answer hears of it too
            await writer.drain()
            for start in range(PIECE_BYTES, len(body), PIECE_BYTES):
                await writer.write(memoryview(body)[start : start + PIECE_BYTES])
                if not link.content:
                    link.wait_at_most(self._timeout)  # a provider that reads is not silent
            on_sent()

    def _release(self) -> None:
        # After half an upload, the provider would take the next request for the rest of it.
        link, all_written = self._link, not self._upload or self._upload.done()
        if link and all_written and link.is_reusable():
            self._connections.keep(link)
            self._link = None
        else:
            self.close()


def _set_parser(link: Link, method: str) -> None:
    link.method = method
    link.protocol.set_response_params(
        skip_payload=method == "HEAD",
        read_until_eof=True,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )


def _headers(address: Address, outgoing: Outgoing) -> CIMultiDict[str]:
    headers = address.request.headers.copy()
    headers.update(outgoing.headers)
    if outgoing.body or outgoing.method not in aiohttp.ClientRequest.GET_METHODS:
        headers["Content-Length"] = str(len(outgoing.body))
    return headers


def _translated(error: Exception) -> NoAnswer:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return NoAnswer("connect_timeout", "no connection within timeouts.connect")
    if isinstance(error, TimeoutError):
        return NoAnswer("timeout", "silence for longer than timeouts.idle")
    if isinstance(error, aiohttp.ClientSSLError) and not isinstance(
        error.__cause__, ssl.SSLEOFError
    ):
        return NoAnswer("tls", "TLS failed; a private certificate needs ca_file")
    if isinstance(error, aiohttp.InvalidURL):
        return NoAnswer("connection", "HTTPS_PROXY, or a variable like it, is not a URL")
    if isinstance(error, aiohttp.ClientConnectorError):
        return NoAnswer("connection", "could not connect")
    return NoAnswer("connection", "the connection broke")
