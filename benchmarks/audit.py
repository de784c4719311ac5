"""Proof that the proxy guarded what it relayed. A fast proxy that skipped its work would lie."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import aiohttp
import msgspec
from msgspec.structs import asdict, replace
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.agent import Agent, Stopped, Style, Wrong
from benchmarks.mock import Bill
from benchmarks.script import TOOL
from llmguard_proxy.domain import SIGNATURE

REPEATS_FOR_A_STOP = 8
MUST_NOT_RISE = ("unread_bodies", "guard_faults", "store_errors", "estimated_calls", "retries")


async def bills(mock: aiohttp.ClientSession) -> dict[str, Bill]:
    async with mock.get("/bills", raise_for_status=True) as response:
        return msgspec.json.decode(await response.read(), type=dict[str, Bill])


async def counters(proxy: aiohttp.ClientSession) -> Counter[str]:
    """Each counter by its short name, and again by its `kind`. Dollars are in millionths."""
    async with proxy.get("/metrics", raise_for_status=True) as response:
        families = text_string_to_metric_families(await response.text())
    totals: Counter[str] = Counter()
    for family in (family for family in families if family.type == "counter"):
        name = family.name.removeprefix("llmguard_")
        for sample in family.samples:
            key = f"{name}.{sample.labels['kind']}" if "kind" in sample.labels else name
            totals[key] += round(sample.value * (10**6 if name.endswith("usd") else 1))
    return totals


@asynccontextmanager
async def all_counted(
    replicas: Sequence[aiohttp.ClientSession], mock: aiohttp.ClientSession, noted: int
) -> AsyncIterator[None]:
    """Every call within is read, metered and priced, and `noted` of them carry a note."""

    async def totals() -> Counter[str]:
        billed = Counter(asdict((await bills(mock)).get("whole", Bill())))
        return sum([await counters(proxy) for proxy in replicas], billed)

    before = await totals()
    yield
    rise = await totals() - before
    billed = {"requests": "calls", "tokens.input": "input", "tokens.output": "output"}
    wanted = {ours: rise[theirs] for ours, theirs in billed.items()}
    wanted |= dict.fromkeys((*MUST_NOT_RISE, "unpriced_calls"), 0) | {"noted": noted}
    for name, value in wanted.items():
        if rise[name] != value:
            raise Wrong(f"the count of {name} rose by {rise[name]:,}, not by {value:,}")


def one_session_each(agents: list[Agent]) -> None:
    sessions = [agent.sessions for agent in agents]
    if any(len(own) != 1 for own in sessions) or len(set().union(*sessions)) != len(agents):
        raise Wrong("the proxy did not keep each agent in one session of its own")


async def stops_a_loop(replicas: Sequence[aiohttp.ClientSession], style: Style) -> None:
    agent = Agent(replicas, replace(style, stuck_for=REPEATS_FOR_A_STOP, gap=0, reply="usual"))
    for _ in range(REPEATS_FOR_A_STOP):
        await agent.step()
    try:
        await agent.step()
    except Stopped:
        return
    raise Wrong("the proxy did not stop a loop")


async def cuts_a_runaway(replicas: Sequence[aiohttp.ClientSession], style: Style) -> None:
    agent = Agent(replicas, replace(style, reply="runaway"))
    async with await agent.send(agent.cue, agent.body()) as response:
        body = await response.read()
    # The mock's call of the tool follows all of its text.
    if SIGNATURE.encode() not in body or TOOL.encode() in body:
        raise Wrong("the proxy did not cut a runaway reply")
