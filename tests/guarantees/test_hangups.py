"""A client leaves at each phase of its call."""

import asyncio
import json
from contextlib import asynccontextmanager

import psutil
import pytest
from aiohttp import web
from yarl import URL

from tests.support.calls import STREAM, Gate, begin, in_flight, send_head, shows
from tests.support.chats import chat
from tests.support.proxies import eventually

# One call in flight keeps the next waiting, and a pause before a retry outlasts the test.
SETTINGS = {"limits": {"session_tokens": 4000}, "retry": {"base_delay": 100, "max_delay": 100}}


@asynccontextmanager
async def calling(proxy, session, body, part=None):
    """A call on a connection of its own, which is closed when the block ends."""
    data = json.dumps(body).encode()
    reader, writer = await send_head(proxy, len(data), session)
    writer.write(data[:part])
    yield reader
    writer.close()


async def sending(proxy, provider, session):
    async with calling(proxy, session, chat(), part=10):
        await in_flight(proxy, 1)


async def waiting_for_a_hold(proxy, provider, session):
    provider.script = [gate := Gate()]
    async with calling(proxy, session, chat()):
        await gate.has(1)
        async with calling(proxy, session, chat()):
            await in_flight(proxy, 2)
        await in_flight(proxy, 1)
    await gate.has(0)


async def backing_off(proxy, provider, session):
    busy = web.json_response({}, status=503)
    busy.force_close()
    provider.script = [busy]
    async with calling(proxy, session, chat()):
        await eventually(lambda: busy.prepared)
        await in_flight(proxy, 1)
        await asyncio.sleep(0.05)  # nothing outside shows that the pause has begun


async def before_the_first_byte(proxy, provider, session):
    provider.script = [gate := Gate()]
    async with calling(proxy, session, chat()):
        await gate.has(1)
    await gate.has(0)


async def in_mid_stream(proxy, provider, session):
    provider.script = [gate := Gate()]
    async with calling(proxy, session, STREAM) as reader:
        await reader.readuntil(b"some words")
    await gate.has(0)


# For each phase: the calls that reach the provider, and those that are charged an estimate.
PHASES = {
    sending: (0, 0),
    waiting_for_a_hold: (1, 1),  # the call that it waited for
    backing_off: (1, 0),
    before_the_first_byte: (1, 1),
    in_mid_stream: (1, 1),
}


async def hang_up(phase, proxy, provider):
    sent, estimated = PHASES[phase]
    provider.received.clear()
    await phase(proxy, provider, phase.__name__)
    await in_flight(proxy, 0)

    assert len(provider.received) == sent
    if sent:
        session = await shows(proxy, phase.__name__, calls_in_flight=0, estimated_calls=estimated)
        assert (session["tokens"]["input"] > 0) == bool(estimated)
        assert (session["tokens"]["output"] > 0) == (phase is in_mid_stream)


async def test_a_hang_up_at_each_phase_leaves_no_hold_or_connection(serve, provider, redis):
    proxy = await serve(store={"url": redis.url}, **SETTINGS)
    process, port = psutil.Process(proxy.process.pid), URL(provider.url).port
    await in_flight(proxy, 0)
    before = len(process.net_connections())

    for phase in PHASES:
        await hang_up(phase, proxy, provider)
        await eventually(lambda: len(process.net_connections()) == before)
        assert not [c for c in process.net_connections() if c.raddr and c.raddr.port == port]

    for phase in PHASES:  # a hold left in memory would keep these waiting
        assert (await begin(proxy, session=phase.__name__)).status == 200


@pytest.mark.parametrize("phase", PHASES)
async def test_a_hang_up_leaves_no_task(start, provider, phase):
    proxy = await start(**SETTINGS)
    await in_flight(proxy, 0)
    before = asyncio.all_tasks()

    await hang_up(phase, proxy, provider)

    await eventually(lambda: asyncio.all_tasks() <= before)
