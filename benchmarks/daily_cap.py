"""How long far caps make many sessions wait on a distant Redis: `python -m benchmarks.daily_cap`.

The main benchmark gives the caps' CPU time, in which a further round trip hardly shows. Here two
proxies, one with the caps and one without, take turns. Each reaches its own database of one Redis
through a relay that delays every command.
"""

import asyncio
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp
from yarl import URL

from benchmarks import subjects
from benchmarks.agent import Wrong
from benchmarks.subjects import FAR_CAPS
from llmguard_proxy.demo.provider import mock_provider

SESSIONS, CALLS, ROUNDS = 100, 5, 7
DELAY_SECONDS = 0.002


async def carry(reader, writer, delay=0.0):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(2**20):
            await asyncio.sleep(delay)
            writer.write(data)


async def relay(port, from_proxy, to_proxy):
    from_redis, to_redis = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(carry(from_proxy, to_redis, DELAY_SECONDS), carry(from_redis, to_proxy))


async def play(http, url, session):
    for number in range(CALLS):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"task {number}"}]}
        async with http.post(f"{url}/s/{session}/v1/chat/completions", json=body) as response:
            if "X-Agent-Tokens-Used" not in response.headers or not response.ok:
                raise Wrong(f"a call was not guarded and answered: {await response.text()}")


async def timed(http, url, round):
    began = time.perf_counter()
    await asyncio.gather(*(play(http, url, f"{round}-{n}") for n in range(SESSIONS)))
    return time.perf_counter() - began


async def main(folder):
    async with subjects.redis(folder) as redis, mock_provider() as mock:
        slow = await asyncio.start_server(partial(relay, URL(redis.url).port), "127.0.0.1", 0)
        store = f"redis://127.0.0.1:{slow.sockets[0].getsockname()[1]}"
        async with (
            subjects.proxy(mock.url, folder, {"store": {"url": f"{store}/0"}}) as free,
            subjects.proxy(mock.url, folder, {"store": {"url": f"{store}/1"}} | FAR_CAPS) as capped,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
        ):
            rounds = [
                (await timed(http, free.url, n), await timed(http, capped.url, n))
                for n in range(ROUNDS + 1)
            ][1:]  # the first only warms up
    without, with_cap = (median(seconds) for seconds in zip(*rounds, strict=True))
    ratio = median(capped / free for free, capped in rounds)
    print(f"{SESSIONS} sessions: {without:.2f} s with no cap, {with_cap:.2f} s with: {ratio:.2f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
