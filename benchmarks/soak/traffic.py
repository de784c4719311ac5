"""The sessions of the soak. Each kind knows what it should meet, and raises if it does not."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
from msgspec import Struct, field
from msgspec.structs import replace

from benchmarks.agent import Agent, Stopped, Style, Wrong
from benchmarks.apis import APIS

# Calls that end early are charged an estimate. They get sessions, and a line of the bill, apart.
CUT = "cut"

MAX_AT_ONCE = 512
STREAMED_SHARE, UNNAMED_SHARE = 0.25, 0.3
GAP = 0.005

# No loop is stopped while the store is down, so a stuck agent must outlast an outage.
STUCK_STEPS, STUCK_PAUSE = 80, 0.2


class Tally(Struct):
    played: Counter[str] = field(default_factory=Counter)  # by kind
    wrong: Counter[str] = field(default_factory=Counter)  # by what happened
    seconds: float = 0  # until the last session began


async def healthy(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], style)
    for _ in range(random.randint(1, 4)):
        await agent.step()


async def long(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], style)
    for _ in range(60):
        await agent.step()


async def paced(http: aiohttp.ClientSession, style: Style) -> None:
    await Agent([http], replace(style, streamed=True, gap=GAP)).step()


async def stuck(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], replace(style, stuck_for=STUCK_STEPS))
    with suppress(Stopped):
        for _ in range(STUCK_STEPS):
            await agent.step()
            await asyncio.sleep(STUCK_PAUSE)
        raise Wrong("a loop was not stopped")


async def retried(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], style)
    await agent.step(replace(agent.cue, fault=random.choice(("refuse", "drop"))))
    await agent.step()


async def waited(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], style)
    await agent.step(replace(agent.cue, fault="limit"))
    await agent.step()


async def rejected(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], style)
    async with await agent.send(replace(agent.cue, fault="bad_request"), agent.body()) as response:
        if response.status != 400:
            raise Wrong(f"the provider's 400 arrived as {response.status}")


async def broken(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], replace(style, streamed=True, named=True), prefix=CUT)
    with suppress(aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError):
        await agent.step(replace(agent.cue, fault="break", account=CUT))
        raise Wrong("a broken stream passed for a whole one")


async def hung_up(http: aiohttp.ClientSession, style: Style) -> None:
    agent = Agent([http], replace(style, streamed=True, named=True, gap=GAP), prefix=CUT)
    async with await agent.send(replace(agent.cue, account=CUT), agent.body()) as response:
        await response.content.readany()
        response.close()


Kind = Callable[[aiohttp.ClientSession, Style], Awaitable[None]]

PER_THOUSAND: dict[Kind, int] = {
    healthy: 878,
    long: 2,
    paced: 20,
    stuck: 10,
    retried: 40,
    waited: 10,
    rejected: 10,
    broken: 15,
    hung_up: 15,
}


async def play(http: aiohttp.ClientSession, sessions: int, seconds: float) -> Tally:
    """Sessions begin at an even rate, unless too many are still open."""
    tally, room = Tally(), asyncio.Semaphore(MAX_AT_ONCE)
    clock, kinds = asyncio.get_running_loop().time, list(PER_THOUSAND)
    began = clock()
    async with asyncio.TaskGroup() as group:
        for n, kind in enumerate(random.choices(kinds, list(PER_THOUSAND.values()), k=sessions)):
            await asyncio.sleep(began + seconds * n / sessions - clock())
            await room.acquire()
            session = group.create_task(_session(http, kind, tally))
            session.add_done_callback(lambda _: room.release())
        tally.seconds = clock() - began
    return tally


async def _session(http: aiohttp.ClientSession, kind: Kind, tally: Tally) -> None:
    style = Style(
        api=random.choice(list(APIS)),
        streamed=random.random() < STREAMED_SHARE,
        named=random.random() > UNNAMED_SHARE,
    )
    try:
        await kind(http, style)
    except (Wrong, aiohttp.ClientError, TimeoutError) as error:
        tally.wrong[f"{kind.__name__} on {style.api}: {error!r:.200}"] += 1
    tally.played[kind.__name__] += 1
