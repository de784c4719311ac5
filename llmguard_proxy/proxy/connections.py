"""The pool of connections to providers, with the certificates and the proxy that each needs."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from functools import cache
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from llmguard_proxy.outbound import proxy_for, system_trust

# Servers close an idle connection after a minute or so, and one that is closing fails its call.
KEEP_SECONDS = 15


class Connections:
    def __init__(self) -> None:
        self.connector = TappingConnector()
        self.session = aiohttp.ClientSession(
            connector=self.connector,
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        )
        self.proxy_for = cache(proxy_for)  # It scans the whole environment.
        # Only requests with the same context object can share a connection.
        self.trusting = cache(lambda ca_file: ssl.create_default_context(cafile=ca_file))

    def forget_certificates(self) -> None:
        """Have each `ca_file` read again when it is next needed."""
        self.trusting.cache_clear()

    async def close(self) -> None:
        await self.session.close()


class Tap(asyncio.Protocol):
    """Stands between a connection and aiohttp, and calls `on_data` whenever bytes arrive.

    aiohttp does not report an interim answer such as `102 Processing`, which ends a silence.
    Its own `sock_read` limit sees those, but discards an answer that came during a pause.
    """

    def __init__(self, transport: asyncio.Transport, inner: asyncio.Protocol) -> None:
        self.on_data: Callable[[], None] = lambda: None
        self._transport: asyncio.Transport | None = transport
        self._inner = inner

    def abort_if_closing(self) -> None:
        """Drop unsent bytes, which would keep the socket open until the provider read them."""
        if self._transport and self._transport.is_closing():
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self.on_data()
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class TappingConnector(aiohttp.TCPConnector):
    """Gives the tap on a request's connection to the function that its task put in `waiting`."""

    def __init__(self) -> None:
        super().__init__(
            limit=0,
            keepalive_timeout=KEEP_SECONDS,
            socket_factory=_socket,
            ssl=system_trust() or True,
        )
        self.waiting: dict[asyncio.Task[Any] | None, Callable[[Tap], None]] = {}

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        if (transport := connection.transport) is None:
            connection.close()
            raise aiohttp.ServerDisconnectedError
        tap: Any = transport.get_protocol()
        if not isinstance(tap, Tap):
            transport.set_protocol(tap := Tap(transport, tap))
        self.waiting[asyncio.current_task()](tap)
        return connection


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Make a socket with TCP keep-alive, so that a peer that has vanished is noticed."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return made
