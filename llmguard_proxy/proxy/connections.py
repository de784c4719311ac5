"""Connections to providers, from aiohttp's pool: DNS, TLS and the environment's proxy."""

import asyncio
import ssl
import urllib.request
from functools import lru_cache
from pathlib import Path

import aiohttp
from aiohttp.connector import Connection
from msgspec import Struct
from yarl import URL


class Address(Struct, frozen=True):
    """What all requests for one URL share."""

    request: aiohttp.ClientRequest  # never sent; its headers are Host and any credentials
    target: str  # for the request line


class Connections:
    def __init__(self) -> None:
        self._pool = aiohttp.TCPConnector(limit=0)
        self.address = lru_cache(maxsize=256)(_address)

    async def open(self, address: Address, seconds: float | None) -> Connection:
        """An idle one, if there is one."""
        try:
            return await self._pool.connect(address.request, [], _connect_timeout(seconds))
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error

    async def close(self) -> None:
        await self._pool.close()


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
    # A proxy tunnels TLS, but reads anything else, and needs the whole URL for that.
    is_read_by_proxy = proxy and not request.is_ssl()
    return Address(request, str(url.with_user(None)) if is_read_by_proxy else url.raw_path_qs)


@lru_cache(maxsize=64)
def _connect_timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=seconds)


@lru_cache(maxsize=64)
def _proxy_for(scheme: str, authority: str) -> URL | None:
    """As the SDKs read HTTPS_PROXY and NO_PROXY. aiohttp's `trust_env` would also send .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(authority):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


@lru_cache(maxsize=16)
def _trusting(ca_file: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)
