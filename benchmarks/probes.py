"""The figures that are not a cost per request. Each probe starts a proxy of its own."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

import aiohttp
from msgspec import Struct

from benchmarks import audit, subjects
from benchmarks.agent import Agent, Style, Timing, Wrong, connect
from benchmarks.processes import Server
from benchmarks.report import Target
from benchmarks.rounds import warm_up
from benchmarks.script import Cue, new_result, said_for

STREAMS, STREAM_HISTORY, STREAM_GAP, RAMP_SECONDS = 1000, 20, 0.1, 3
HUGE_BYTES, WITNESS_GAP = 30_000_000, 0.005


class Bench(Struct, frozen=True):
    mock: Server
    folder: Path
    rounds: int
    scale: float

    def proxy(self) -> subjects.Started:
        return subjects.proxy(self.mock.url, self.folder)


async def start(bench: Bench) -> list[Target]:
    ready = [await _seconds_to_ready(bench) for _ in range(bench.rounds)]
    helped = [await _seconds_to_help() for _ in range(bench.rounds)]
    return [
        Target("Start to ready", median(ready), " s", must=1.5, goal=0.75),
        Target("`--help`", median(helped), " s", must=0.3, goal=0.15),
    ]


async def _seconds_to_ready(bench: Bench) -> float:
    began = time.perf_counter()
    async with (
        bench.proxy() as server,
        connect(server.url) as http,
        http.get("/readyz", raise_for_status=True),
    ):
        return time.perf_counter() - began


async def _seconds_to_help() -> float:
    began, command = time.perf_counter(), [sys.executable, "-m", "llmguard_proxy", "--help"]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    if await process.wait():
        raise Wrong("--help failed")
    return time.perf_counter() - began


async def open_streams(bench: Bench) -> list[Target]:
    number = max(1, round(STREAMS * bench.scale))
    async with bench.proxy() as server, connect(server.url) as http:
        await warm_up(server, Style())
        await server.at_rest()
        delays = (RAMP_SECONDS * n / STREAMS for n in range(number))
        streams = asyncio.gather(*(_slow_stream(http, delay) for delay in delays))
        peak = server.memory_mib()
        while not streams.done():
            await asyncio.sleep(0.1)
            peak = max(peak, server.memory_mib())
    whole = [timing.arrivals for timing in streams.result() if timing]
    first_end = min((times[-1] for times in whole), default=0)
    late = sum(times[0] > first_end for times in whole)
    return [
        Target(f"{number:,} open streams: not begun when the first ended", late, "", must=0),
        Target(f"{number:,} open streams: broken", number - len(whole), "", must=0),
        Target(f"{number:,} open streams: memory", peak, " MiB", must=200, goal=120),
    ]


async def _slow_stream(http: aiohttp.ClientSession, delay: float) -> Timing | None:
    """None if it broke."""
    await asyncio.sleep(delay)
    agent = Agent([http], Style(streamed=True, gap=STREAM_GAP))
    while agent.steps < STREAM_HISTORY:
        agent.add(said_for(Cue(agent.cue.call_id, agent.steps)))
    try:
        return await agent.step()
    except (Wrong, aiohttp.ClientError, TimeoutError):
        return None


async def stall(bench: Bench) -> list[Target]:
    size, targets = round(HUGE_BYTES * bench.scale), []
    async with (
        bench.proxy() as server,
        connect(server.url) as http,
        connect(bench.mock.url) as provider,
    ):
        await warm_up(server, Style())
        await server.at_rest()
        for shape, grow in {"one message": _one_message, "a new history": _many_steps}.items():
            async with audit.all_counted([http], provider, noted=0):
                gaps = [await _longest_gap(http, grow, size) for _ in range(bench.rounds)]
            what = f"Longest stall of a stream beside {size / 10**6:g} MB in {shape}"
            targets.append(Target(what, max(gaps) * 1000, " ms", must=200, goal=50))
    return targets


def _one_message(agent: Agent, size: int) -> None:
    results = (new_result() for _ in range(size // len(new_result())))
    agent.add(said_for(agent.cue), "".join(results))


def _many_steps(agent: Agent, size: int) -> None:
    agent.skip_to(1000)
    agent.skip_to(agent.steps * size // len(agent.body()))


async def _longest_gap(
    http: aiohttp.ClientSession, grow: Callable[[Agent, int], None], size: int
) -> float:
    giant, witness = Agent([http], Style()), Agent([http], Style(streamed=True, gap=WITNESS_GAP))
    grow(giant, size)
    body = giant.body()

    async def interrupt() -> None:
        await asyncio.sleep(0.1)  # the stream is flowing by then
        await giant.step(body=body)

    huge, arrivals = asyncio.create_task(interrupt()), []
    while not huge.done():
        arrivals += (await witness.step()).arrivals
    await huge
    return max(later - earlier for earlier, later in pairwise(arrivals))


PROBES: dict[str, Callable[[Bench], Awaitable[list[Target]]]] = {
    "start": start,
    "open-streams": open_streams,
    "stall": stall,
}
