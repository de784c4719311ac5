"""Two replicas are restarted in turn behind a real nginx, which runs deploy/nginx.conf."""

import asyncio
import socket
from collections import Counter
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from yarl import URL

from tests.support.calls import THOUSAND, begin, shows
from tests.support.nginx import nginx_before
from tests.support.proxies import eventually

AGENTS = 8


@pytest.fixture
async def nginx(tmp_path, unused_tcp_port):
    async with AsyncExitStack() as stack:
        yield lambda replicas: stack.enter_async_context(
            nginx_before(replicas, tmp_path, unused_tcp_port)
        )


async def statuses_of_a_rolling_restart(serve, nginx, provider, listen):
    async def slowly(request):
        await asyncio.sleep(0.3)
        return THOUSAND

    async def work(number):
        await asyncio.sleep(0.3 * number / AGENTS)
        while not done.is_set():
            statuses[(await begin(front)).status] += 1

    provider.default, statuses, done = slowly, Counter(), asyncio.Event()
    settings = {"listen": listen, "loops": {"enabled": False}}
    replicas = [await serve(**settings) for _ in range(2)]
    front = await nginx(replicas)
    agents = asyncio.gather(*map(work, range(AGENTS)))
    await eventually(lambda: statuses[200] > AGENTS)
    for old in replicas:
        old.process.terminate()
        await eventually(lambda old=old: old.process.poll() is not None)
        await serve("--port", str(URL(old.url).port), **settings)
    done.set()
    await agents
    print(statuses)
    await shows(front, calls=statuses[200])
    return statuses


async def test_no_call_is_lost_or_sent_twice(serve, nginx, provider):
    statuses = await statuses_of_a_rolling_restart(serve, nginx, provider, {"unready_seconds": 1})

    assert statuses == {200: len(provider.received)}


async def test_a_replica_that_takes_no_connection_is_passed_over(serve, nginx, provider):
    provider.default = THOUSAND
    # Linux ignores new connections to a full backlog, as a host that is down does.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, socket.socket() as filler:
        filler.setblocking(False)
        filler.connect_ex(address := deaf.getsockname())
        gone = SimpleNamespace(url=f"http://127.0.0.1:{address[1]}")
        front = await nginx([await serve(loops={"enabled": False}), gone])

        async with asyncio.timeout(20):
            assert [(await begin(front)).status for _ in range(2)] == [200, 200]


async def test_without_unready_seconds_some_calls_get_503(serve, nginx, provider):
    assert (await statuses_of_a_rolling_restart(serve, nginx, provider, {}))[503]


async def test_it_is_not_ready_but_serves_and_keeps_no_connection(serve):
    async def is_unready():
        return (await proxy.send("GET", "/readyz")).status == 503

    proxy = await serve(listen={"unready_seconds": 60})
    proxy.process.terminate()
    await eventually(is_unready)

    reply = await begin(proxy)
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
