"""A provider's answer that goes to the client in one piece."""

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict


def whole_answer(
    request: web.BaseRequest, status: int, headers: CIMultiDict[str], body: bytes
) -> web.StreamResponse:
    keeps_connection = request.version == HttpVersion11 and request.keep_alive
    if status == 200 and request.method == "POST" and keeps_connection:
        return _Usual(headers, body)
    return web.Response(body=body, status=status, headers=headers)


class _Usual(web.StreamResponse):
    """Only what the server asks of a response. This one needs no default header or special case."""

    keep_alive = True

    def __init__(self, headers: CIMultiDict[str], body: bytes) -> None:
        headers["Content-Length"] = str(len(body))
        self._head, self._rest = headers, body

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.write_headers("HTTP/1.1 200 OK", self._head)
        await request.writer.write_eof(self._rest)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent it all."""
