"""The floor: the least that a guard in Python must do. It relays, parses and hashes 30 steps.

Run as `python -m benchmarks.floor PORT UPSTREAM`.
"""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import aiohttp
import orjson
import uvloop
from aiohttp import web

WINDOW = 30
HOP_BY_HOP = frozenset({"host", "connection", "content-length", "transfer-encoding"})


async def relay(client: aiohttp.ClientSession, request: web.Request) -> web.StreamResponse:
    body = await request.read()
    hash_results(orjson.loads(body))
    async with client.post(request.rel_url, data=body, headers=passing(request.headers)) as answer:
        status, headers = answer.status, passing(answer.headers)
        if answer.content_type != "text/event-stream":
            return web.Response(body=await answer.read(), status=status, headers=headers)
        response = web.StreamResponse(status=status, headers=headers)
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
        return response


def passing(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in HOP_BY_HOP}


def hash_results(body: dict[str, Any]) -> list[int]:
    if "input" in body:  # Responses, where a step is three items
        return [hash(item.get("output")) for item in body["input"][::-3][:WINDOW]]
    contents = [message["content"] for message in body["messages"][::-2][:WINDOW]]
    return [hash(each if isinstance(each, str) else each[0]["content"]) for each in contents]


async def build(upstream: str) -> web.Application:
    client = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))
    app = web.Application(client_max_size=64 * 2**20)
    app.router.add_post("/{path:.*}", partial(relay, client))
    app.on_cleanup.append(lambda _: client.close())
    return app


if __name__ == "__main__":
    _, port, upstream = sys.argv
    loop = uvloop.new_event_loop()
    web.run_app(build(upstream), host="127.0.0.1", port=int(port), access_log=None, loop=loop)
