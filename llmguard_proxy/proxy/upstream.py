"""One attempt at the provider. aiohttp's exceptions end here."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp
from aiohttp.http import HttpProcessingError
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from llmguard_proxy.proxy.bodies import body_of
from llmguard_proxy.proxy.connections import Connections, Tap
from llmguard_proxy.proxy.retry import Unanswered
from llmguard_proxy.proxy.silence import SilenceLimit

# For one header, both ways. aiohttp's own 8 kB is less than some bearer tokens.
MAX_HEADER_BYTES = 64 * 1024

# A body goes out in pieces, since what the socket cannot take at once is copied.
PIECE_BYTES = 2**18

# A connection that drops sooner than this after the request was most likely closing already.
BILLED_AFTER_SECONDS = 1.0

FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)

NO_HEADERS: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())

THE_PROXY = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY"
NEEDS_LOGIN = f"{THE_PROXY} answered 407; its URL needs a valid user and password"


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

    def __init__(self, connections: Connections, idle_seconds: float | None) -> None:
        self._connections, self._silence = connections, SilenceLimit(idle_seconds)
        self._response: aiohttp.ClientResponse | None = None
        self._tap: Tap | None = None
        self.sent_at: float | None = None  # when the whole request had gone out
        self.headers = NO_HEADERS  # of the answer, once it has begun

    async def begin(
        self, outgoing: Outgoing, connect_seconds: float | None, on_sent: Callable[[], None]
    ) -> None:
        """Send the request, and wait for the answer's headers.

        `on_sent` is called when the provider has the whole request, and so may bill for it.
        """
        url, body = URL(outgoing.url, encoded=True), outgoing.body
        proxy = usable_proxy(self._connections.proxy_for(url.origin()))
        restart_clock = self._silence.restart

        def sent() -> None:
            self.sent_at = time.monotonic()
            on_sent()

        def connected(tap: Tap) -> None:
            self._tap, tap.on_data = tap, restart_clock
            restart_clock()
            if not body:
                sent()

        headers, waiting = _headers(outgoing, url), self._connections.connector.waiting
        waiting[task := asyncio.current_task()] = connected
        try:
            with self._silence:
                response = self._response = await self._connections.session.request(
                    outgoing.method,
                    url.with_user(None) if url.user or url.password else url,
                    headers=headers,
                    data=_pieces(body, restart_clock, sent) if body else None,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(total=None, connect=connect_seconds),
                    proxy=proxy,
                    ssl=self._trust(outgoing.ca_file),
                    max_field_size=MAX_HEADER_BYTES,
                    max_line_size=MAX_HEADER_BYTES,
                )
        except FAULTS as error:
            self.close()
            waited = time.monotonic() - self.sent_at if self.sent_at else 0.0
            raise translated(error, accepted=waited >= BILLED_AFTER_SECONDS) from None
        finally:
            del waiting[task]
        if proxy and response.status == 407:
            self.close()
            raise NoAnswer("setup", NEEDS_LOGIN)
        self.status, self.headers = response.status, response.headers
        self.content = body_of(response)

    async def read_some(self) -> bytes:
        """Return the next bytes, or none at the end. Only waiting here counts as silence."""
        try:
            with self._silence:
                self._silence.restart()
                return await self.content.readany()
        except FAULTS as error:
            self.close()
            raise translated(error, accepted=self.status < 300) from None

    def close(self) -> None:
        self._silence.close()
        if self._response:
            self._response.close()
        if self._tap:
            self._tap.abort_if_closing()

    def _trust(self, ca_file: Path | None) -> ssl.SSLContext | bool:
        try:
            return self._connections.trusting(ca_file) if ca_file else True
        except OSError:
            raise NoAnswer("setup", "its ca_file cannot be read as PEM certificates") from None


def _headers(outgoing: Outgoing, url: URL) -> CIMultiDict[str]:
    headers = outgoing.headers.copy()
    if outgoing.body:
        headers["Content-Length"] = str(len(outgoing.body))
    if url.user or url.password:
        login = aiohttp.encode_basic_auth(url.user or "", url.password or "")
        headers.setdefault("Authorization", login)
    return headers


async def _pieces(
    body: bytes, on_progress: Callable[[], None], on_sent: Callable[[], None]
) -> AsyncIterator[memoryview]:
    for start in range(0, len(body), PIECE_BYTES):
        yield memoryview(body)[start : start + PIECE_BYTES]
        on_progress()  # A provider that reads is not silent.
    on_sent()


def usable_proxy(proxy: str | None) -> URL | None:
    try:
        url = URL(proxy) if proxy else None
    except ValueError:
        raise NoAnswer("setup", f"{THE_PROXY} is not a URL") from None
    if url and url.scheme not in ("http", "https"):
        kind = "SOCKS" if url.scheme.startswith("socks") else url.scheme
        raise NoAnswer("setup", f"{THE_PROXY} is a {kind} proxy, and only HTTP proxies work")
    return url


def translated(error: Exception, *, accepted: bool = False) -> NoAnswer:
    """Name a fault. `accepted` says that the provider may have begun to work on the request."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            return NoAnswer("connect_timeout", "no connection within timeouts.connect")
        case TimeoutError():
            return NoAnswer("timeout", "silence for longer than timeouts.idle")
        case aiohttp.ClientSSLError() if not isinstance(error.__cause__, ssl.SSLEOFError):
            return NoAnswer("tls", "TLS failed; a private certificate needs ca_file")
        case aiohttp.ClientHttpProxyError(status=407):
            return NoAnswer("setup", NEEDS_LOGIN)
        case aiohttp.ClientHttpProxyError(status=status):
            return NoAnswer("connection", f"{THE_PROXY} answered {status}")
        case aiohttp.ClientProxyConnectionError():
            return NoAnswer("connection", f"could not connect to {THE_PROXY}")
        case aiohttp.ClientConnectorError():
            return NoAnswer("connection", "could not connect")
    if accepted:
        return NoAnswer("cut", "its answer broke off")
    return NoAnswer("connection", "the connection broke")
