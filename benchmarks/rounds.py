"""One round: one workload through one subject."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from benchmarks import audit
from benchmarks.agent import Agent, Style, Timing, connect
from benchmarks.processes import Server
from benchmarks.workloads import Workload

WARM_UP_STEPS = 10


class Load(Struct, frozen=True):
    workload: Workload
    requests: int  # on each connection
    connections: int


class Round(Struct, frozen=True):
    """In seconds."""

    cpu: float  # per request
    store_cpu: float  # Redis's part of that
    elapsed: float  # the round's length over its number of requests
    first_bytes: list[float]
    memory_mib: float


class Part(Struct, frozen=True):
    """An agent, and those of its steps that are measured."""

    agent: Agent
    steps: range


@asynccontextmanager
async def _connect_to_all(server: Server) -> AsyncIterator[list[aiohttp.ClientSession]]:
    async with AsyncExitStack() as stack:
        urls = (server.url, *server.other_urls)
        yield [await stack.enter_async_context(connect(url)) for url in urls]


async def warm_up(server: Server, style: Style) -> None:
    async with _connect_to_all(server) as replicas:
        agent = Agent(replicas, replace(style, gap=0))
        for _ in range(WARM_UP_STEPS):
            await agent.step()


async def play(load: Load, server: Server, mock: Server, *, guarded: bool) -> Round:
    style = load.workload.style
    async with _connect_to_all(server) as replicas, connect(mock.url) as provider:
        casts = [_cast(replicas, load, connection) for connection in range(load.connections)]
        parts = [part for cast in casts for part in cast]
        await asyncio.gather(*map(_lead_in, casts))
        await server.at_rest()
        noted = _with_a_note(load.workload, parts)
        async with audit.all_counted(replicas, provider, noted) if guarded else nullcontext():
            measured = await _measure(server, casts)
        if guarded:
            audit.one_session_each([part.agent for part in parts])
            await audit.stops_a_loop(replicas, style)
        if guarded and style.reply == "long":
            await audit.cuts_a_runaway(replicas, style)
        return measured


def _cast(replicas: Sequence[aiohttp.ClientSession], load: Load, connection: int) -> list[Part]:
    plan = load.workload.plan(load.requests, connection, load.connections)
    return [Part(Agent(replicas, load.workload.style), steps) for steps in plan]


async def _lead_in(cast: list[Part]) -> None:
    """A subject has seen the history before a stretch begins, as it would have in a whole run."""
    for part in cast:
        agent, first = part.agent, part.steps.start
        while agent.steps < min(first, agent.style.stuck_for + 1):
            await agent.step()
        if agent.steps < first:
            agent.skip_to(first - 1)
            if not agent.style.named:  # its content no longer continues the opening
                agent.sessions.clear()
            await agent.step()


def _with_a_note(workload: Workload, parts: list[Part]) -> int:
    stuck_for = workload.style.stuck_for
    return sum(0 < stuck_for <= step for part in parts for step in part.steps)


async def _measure(server: Server, casts: list[list[Part]]) -> Round:
    await server.at_rest()
    before, store_before = server.cpu_seconds(), server.store_cpu_seconds()
    began = time.perf_counter()
    timings = [each for own in await asyncio.gather(*map(_perform, casts)) for each in own]
    elapsed = time.perf_counter() - began
    await server.at_rest()
    return Round(
        cpu=(server.cpu_seconds() - before) / len(timings),
        store_cpu=(server.store_cpu_seconds() - store_before) / len(timings),
        elapsed=elapsed / len(timings),
        first_bytes=[timing.arrivals[0] - timing.sent for timing in timings],
        memory_mib=server.memory_mib(),
    )


async def _perform(cast: list[Part]) -> list[Timing]:
    return [await part.agent.step() for part in cast for _ in part.steps]
