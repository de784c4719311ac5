"""One round: one workload through one subject."""

import asyncio
from contextlib import nullcontext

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
    latencies: list[float]
    first_bytes: list[float]
    memory_mib: float


class Part(Struct, frozen=True):
    """An agent, and those of its steps that are measured."""

    agent: Agent
    steps: range


async def warm_up(server: Server, style: Style) -> None:
    async with connect(server.url) as http:
        agent = Agent(http, replace(style, gap=0))
        for _ in range(WARM_UP_STEPS):
            await agent.step()


async def play(load: Load, server: Server, mock: Server, *, guarded: bool) -> Round:
    async with connect(server.url) as http, connect(mock.url) as provider:
        casts = [_cast(http, load, connection) for connection in range(load.connections)]
        parts = [part for cast in casts for part in cast]
        await asyncio.gather(*map(_lead_in, casts))
        await server.at_rest()
        noted = _with_a_note(load.workload, parts)
        async with audit.all_counted(http, provider, noted) if guarded else nullcontext():
            measured = await _measure(server, casts)
        if guarded:
            audit.one_session_each([part.agent for part in parts])
            await audit.stops_a_loop(http, load.workload.style)
        return measured


def _cast(http: aiohttp.ClientSession, load: Load, connection: int) -> list[Part]:
    plan = load.workload.plan(load.requests, connection, load.connections)
    return [Part(Agent(http, load.workload.style), steps) for steps in plan]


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
    before = server.cpu_seconds()
    timings = [each for own in await asyncio.gather(*map(_perform, casts)) for each in own]
    await server.at_rest()
    return Round(
        cpu=(server.cpu_seconds() - before) / len(timings),
        latencies=[timing.arrivals[-1] - timing.sent for timing in timings],
        first_bytes=[timing.arrivals[0] - timing.sent for timing in timings],
        memory_mib=server.memory_mib(),
    )


async def _perform(cast: list[Part]) -> list[Timing]:
    return [await part.agent.step() for part in cast for _ in part.steps]
