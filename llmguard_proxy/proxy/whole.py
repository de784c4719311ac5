"""A provider's answer that goes to the client in one piece."""

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict


def whole_answer(
    request: web.BaseRequest, status: int, headers: CIMultiDict[str], body: bytes
) -> web.StreamResponse:
    keeps_connection = request.version == HttpVersion11 and request.keep_alive
    needs_no_default = "Date" in headers and "Content-Type" in headers
    if status == 200 and request.method == "POST" and keeps_connection and needs_no_default:
        return _Usual(headers, body)
    return web.Response(body=body, status=status, headers=headers)


class _Usual(web.StreamResponse):
    """Does only what aiohttp's server asks of a response, which is far less than its own do."""

    keep_alive = True

    def __init__(self, headers: CIMultiDict[str], body: bytes) -> None:
        headers["Content-Length"] = str(len(body))
        self._head, self._rest = headers, body

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.write_headers("HTTP/1.1 200 OK", self._head)
        await request.writer.write_eof(self._rest)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent it all."""
