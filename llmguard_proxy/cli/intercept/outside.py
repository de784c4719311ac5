"""Sends on everything but model calls, unchanged and through the user's own proxy."""

import asyncio
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from llmguard_proxy.outbound import proxy_for
from llmguard_proxy.proxy.headers import end_to_end
from llmguard_proxy.proxy.upstream import FAULTS, MAX_HEADER_BYTES, translated, usable_proxy

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

CONNECT_SECONDS = 30


class Outside:
    def __init__(self, own_url: str, roots: Path) -> None:
        self._own_origin, self._roots = URL(own_url).origin(), roots
        self._trusting = cache(lambda ca_file: ssl.create_default_context(cafile=ca_file))
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            max_field_size=MAX_HEADER_BYTES,
            max_line_size=MAX_HEADER_BYTES,
        )

    async def close(self) -> None:
        await self._session.close()

    async def connect(self, origin: URL) -> Stream:
        """Open a connection that carries bytes to `origin`."""
        proxy = self._proxy(origin)
        first = proxy or origin
        tls = self._trusting(self._roots) if proxy and proxy.scheme == "https" else None
        async with asyncio.timeout(CONNECT_SECONDS):
            stream = await asyncio.open_connection(first.raw_host, first.port, ssl=tls)
            try:
                if proxy:
                    await _ask_for_tunnel(stream, proxy, origin)
            except BaseException:
                stream[1].close()
                raise
        return stream

    async def pass_on(
        self, request: web.Request, url: URL, ca_file: Path | None
    ) -> web.StreamResponse:
        """Send a request to `url` and its answer back, each as it arrives."""
        send = self._websocket if is_websocket(request) else self._http
        try:
            return await send(request, url, self._trusting(ca_file or self._roots))
        except aiohttp.WSServerHandshakeError as refusal:
            headers = _without(CIMultiDictProxy(CIMultiDict(refusal.headers or {})), "content-")
            return web.Response(status=max(refusal.status, 200), headers=headers)
        except FAULTS as error:
            text = f"llmguard-proxy: no answer from {url.host}: {translated(error).detail}.\n"
            return web.Response(status=502, text=text)

    async def _http(
        self, request: web.Request, url: URL, tls: ssl.SSLContext
    ) -> web.StreamResponse:
        async with self._session.request(
            request.method,
            url,
            headers=_without(request.headers, "expect"),
            data=request.content if request.body_exists else None,
            allow_redirects=False,
            proxy=self._proxy(url),
            ssl=tls,
        ) as answer:
            response = web.StreamResponse(status=answer.status, headers=end_to_end(answer.headers))
            await response.prepare(request)
            try:
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            except FAULTS:
                if request.transport:  # An answer that broke off must not look complete.
                    request.transport.close()
            return response

    async def _websocket(
        self, request: web.Request, url: URL, tls: ssl.SSLContext
    ) -> web.StreamResponse:
        offered = ",".join(request.headers.getall("Sec-WebSocket-Protocol", ()))
        async with self._session.ws_connect(
            url,
            headers=_without(request.headers, "sec-websocket-"),
            protocols=offered.replace(",", " ").split(),
            autoping=False,
            max_msg_size=0,
            proxy=self._proxy(url),
            ssl=tls,
        ) as far:
            chosen = [far.protocol] if far.protocol else []
            near = web.WebSocketResponse(protocols=chosen, autoping=False, max_msg_size=0)
            await near.prepare(request)
            await asyncio.gather(_copy_messages(near, far), _copy_messages(far, near))
            return near

    def _proxy(self, url: URL) -> URL | None:
        is_own = (url.host, url.port) == (self._own_origin.host, self._own_origin.port)
        return None if is_own else usable_proxy(proxy_for(url.origin()))


def is_websocket(request: web.Request) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


async def _ask_for_tunnel(stream: Stream, proxy: URL, origin: URL) -> None:
    reader, writer = stream
    target = f"{origin.host_subcomponent}:{origin.port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.user or proxy.password:
        login = aiohttp.encode_basic_auth(proxy.user or "", proxy.password or "")
        lines.append(f"Proxy-Authorization: {login}")
    writer.write("\r\n".join([*lines, "", ""]).encode())
    status = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3].decode("latin-1")
    if not status.startswith("2"):
        raise ConnectionError(f"the proxy in HTTPS_PROXY answered {status}")


async def _copy_messages(source: Socket, sink: Socket) -> None:
    kinds = aiohttp.WSMsgType
    with suppress(*FAULTS):
        while (message := await source.receive()).type <= kinds.PONG:
            if message.type == kinds.CLOSE:
                await sink.close(code=message.data or 1000, message=(message.extra or "").encode())
                return
            is_text = message.type == kinds.TEXT
            await sink.send_frame(message.data.encode() if is_text else message.data, message.type)
    await sink.close(code=aiohttp.WSCloseCode.GOING_AWAY)


def _without(received: CIMultiDictProxy[str], prefix: str) -> CIMultiDict[str]:
    passing = end_to_end(received).items()
    return CIMultiDict((key, value) for key, value in passing if not key.lower().startswith(prefix))
