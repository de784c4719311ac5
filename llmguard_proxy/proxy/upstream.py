"""One attempt at the provider. aiohttp's exceptions end here."""

import asyncio
import ssl
import urllib.request
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from llmguard_proxy.proxy.retry import Unanswered

# For one header, both ways. aiohttp's own 8 kB is less than some bearer tokens.
MAX_HEADER_BYTES = 64 * 1024

# Past this a body no longer fits the socket's buffer, and sending it can stall.
STALLS_ABOVE_BYTES = 2**20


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


def open_client() -> aiohttp.ClientSession:
    """aiohttp's defaults suit a program that fetches pages; nearly each is wrong for a relay."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        max_field_size=MAX_HEADER_BYTES,
        max_line_size=MAX_HEADER_BYTES,
    )


async def send(
    client: aiohttp.ClientSession,
    outgoing: Outgoing,
    connect: float | None,
    idle: float | None,
    on_sent: Callable[[], None],
) -> aiohttp.ClientResponse:
    url = URL(outgoing.url, encoded=True)
    request = client.request(
        outgoing.method,
        url,
        headers=outgoing.headers,
        data=_Body(outgoing.body, on_sent) if outgoing.body else None,
        allow_redirects=False,
        timeout=_timeouts(connect, idle),
        proxy=_proxy_for(url.scheme, url.raw_authority),
        ssl=_trusting(outgoing.ca_file) if outgoing.ca_file else True,
    )
    try:
        if len(outgoing.body) <= STALLS_ABOVE_BYTES:
            return await request
        async with asyncio.timeout(idle and idle + (connect or 0)):
            return await request
    except (aiohttp.ClientError, OSError) as error:
        raise _translated(error) from None


async def read_some(response: aiohttp.ClientResponse) -> bytes:
    """Empty at the end."""
    try:
        return await response.content.readany()
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise _translated(error) from None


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


class _Body(aiohttp.Payload):
    """Says when the provider has the whole request, and so may bill for it."""

    _autoclose = True

    def __init__(self, body: bytes, on_sent: Callable[[], None]) -> None:
        super().__init__(body, content_type="application/octet-stream")
        self._size, self._on_sent = len(body), on_sent

    async def write(self, writer: AbstractStreamWriter) -> None:
        # In pieces, since what the socket cannot take at once is copied.
        body = memoryview(self._value)
        for start in range(0, len(body), STALLS_ABOVE_BYTES):
            await writer.write(body[start : start + STALLS_ABOVE_BYTES])
        self._on_sent()

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)


@lru_cache(maxsize=64)
def _timeouts(connect: float | None, idle: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=connect, sock_read=idle)


@lru_cache(maxsize=64)
def _proxy_for(scheme: str, authority: str) -> str | None:
    """As the SDKs read HTTPS_PROXY and NO_PROXY. aiohttp's `trust_env` would also send .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@lru_cache(maxsize=16)
def _trusting(ca_file: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)
