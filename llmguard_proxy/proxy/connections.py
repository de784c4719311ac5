"""Connections to providers. aiohttp dials them: DNS, TLS and the environment's proxy.

One that lies idle, or whose answer is awaited, has a deadline, and one timer watches them all.
aiohttp's own pool would set a new timer for every request and every chunk of a stream.
"""

import asyncio
import ssl
import time
import urllib.request
from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache
from math import inf
from pathlib import Path

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from msgspec import Struct
from yarl import URL

# Servers close an idle connection after a minute or so, and one that is closing fails its call.
KEEP_SECONDS = 15
WATCH_SECONDS = 0.1


class Address(Struct, frozen=True):
    """What all requests for one URL share."""

    request: aiohttp.ClientRequest  # never sent; its headers are Host and any credentials
    target: str  # for the request line
    origin: Hashable  # addresses that share it can share a connection


class Link(Struct, eq=False):
    """One connection."""

    origin: Hashable
    connection: Connection
    protocol: ResponseHandler
    deadline: float = inf
    method: str = ""  # that its parser was set up for
    content: aiohttp.StreamReader | None = None  # of the answer that is coming in

    def wait_at_most(self, seconds: float | None) -> None:
        self.deadline = time.monotonic() + seconds if seconds else inf

    def is_reusable(self) -> bool:
        transport = self.protocol.transport
        if transport is None or transport.is_closing():
            return False
        return not (self.protocol.should_close or transport.get_write_buffer_size())


class Connections:
    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0)
        self._open: set[Link] = set()
        self._idle: defaultdict[Hashable, dict[Link, None]] = defaultdict(dict)  # newest last
        self._timer: asyncio.TimerHandle | None = None
        self.address = lru_cache(maxsize=256)(_address)

    def take_idle(self, address: Address) -> Link | None:
        idle = self._idle[address.origin]
        while idle:
            link, _ = idle.popitem()
            if link.is_reusable():
                return link
            self.drop(link)
        return None

    async def dial(self, address: Address, seconds: float | None) -> Link:
        timeout = aiohttp.ClientTimeout(total=None, connect=seconds)
        try:
            connection = await self._connector.connect(address.request, [], timeout)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        assert connection.protocol is not None
        self._open.add(link := Link(address.origin, connection, connection.protocol))
        if not self._timer:
            self._watch()
        return link

    def keep(self, link: Link) -> None:
        link.content = None
        link.wait_at_most(KEEP_SECONDS)
        self._idle[link.origin][link] = None

    def drop(self, link: Link) -> None:
        self._open.discard(link)
        self._idle[link.origin].pop(link, None)
        if transport := link.connection.transport:
            transport.abort()  # closing would wait for the provider to read what is unsent
        link.connection.close()

    async def close(self) -> None:
        for link in list(self._open):
            self.drop(link)
        await self._connector.close()

    def _watch(self) -> None:
        now, loop = time.monotonic(), asyncio.get_running_loop()
        for link in [link for link in self._open if link.deadline <= now]:
            if link in self._idle[link.origin]:
                self.drop(link)
            else:  # its call drops it, unless what it waits for has come in this very turn
                (link.content or link.protocol).set_exception(TimeoutError())
        self._timer = loop.call_later(WATCH_SECONDS, self._watch) if self._open else None


def _address(encoded_url: str, ca_file: Path | None) -> Address:
    url = URL(encoded_url, encoded=True)
    proxy = _proxy_for(url.scheme, url.host_port_subcomponent or "")
    request = aiohttp.ClientRequest(
        "GET",
        url,
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        proxy=proxy,
        ssl=_trusting(ca_file) if ca_file else True,
        loop=asyncio.get_running_loop(),
    )
    if not proxy or request.is_ssl():
        return Address(request, url.raw_path_qs, request.connection_key)
    # With no TLS there is no tunnel: the proxy reads each request, and needs more in it.
    if proxy.user or proxy.password:
        credentials = aiohttp.encode_basic_auth(proxy.user or "", proxy.password or "")
        request.headers["Proxy-Authorization"] = credentials
    return Address(request, str(url.with_user(None)), request.connection_key)


@lru_cache(maxsize=64)
def _proxy_for(scheme: str, authority: str) -> URL | None:
    """As the SDKs read HTTPS_PROXY and NO_PROXY. aiohttp's `trust_env` would also send .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(authority):
        return None
    try:
        return URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        raise aiohttp.InvalidURL("the environment's proxy") from None


@lru_cache(maxsize=16)
def _trusting(ca_file: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)
