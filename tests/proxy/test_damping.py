"""The proxy does not multiply an upstream's outage."""

import asyncio
import time

import pytest
from aiohttp import web

from llmguard_proxy.events import Noticed
from llmguard_proxy.proxy.outages import Health, Result
from tests.support.calls import THOUSAND, begin, in_flight
from tests.support.limits import outage
from tests.support.proxies import eventually

AGENTS = 200


def told(proxy):
    return [(e.kind, e.upstream) for e in proxy.events if isinstance(e, Noticed) and e.upstream]


async def crowd(proxy, agents, calls):
    async def agent(name):
        return [(await begin(proxy, session=name)).status for _ in range(calls)]

    return {s for each in await asyncio.gather(*map(agent, map(str, range(agents)))) for s in each}


@pytest.mark.slow
async def test_600_calls_against_a_503_stay_under_900_and_people_hear_once(start, provider):
    provider.default = outage
    proxy = await start()

    assert await crowd(proxy, AGENTS, 3) == {503}
    assert 600 < len(provider.received) <= 900
    assert told(proxy) == [("upstream.failing", "openai")]

    provider.default = THOUSAND
    assert await crowd(proxy, 100, 1) == {200}
    assert told(proxy)[1:] == [("upstream.recovered", "openai")]
    provider.script = [outage] * 3
    assert (await begin(proxy)).status == 200


async def test_waiting_calls_send_a_few_probes_and_return_spread_out(start, provider):
    provider.default, returns = outage, []
    proxy = await start(retry={"patience": 600, "max_delay": 1})
    calls = asyncio.create_task(crowd(proxy, AGENTS, 1))
    await in_flight(proxy, AGENTS)
    await eventually(lambda: told(proxy))

    await asyncio.sleep(3)
    assert len(provider.received) <= 1.5 * AGENTS
    provider.default = lambda request: returns.append(time.monotonic()) or THOUSAND

    assert await calls == {200}
    assert returns[-20] - returns[20] > 0.25
    assert [kind for kind, _ in told(proxy)] == ["upstream.failing", "upstream.recovered"]


@pytest.mark.parametrize(("status", "sends"), [(429, 4), (401, 1)])
async def test_callers_own_errors_say_nothing_about_the_upstream(start, provider, status, sends):
    provider.default = lambda request: web.json_response({}, status=status)
    proxy = await start()

    assert await crowd(proxy, 30, 1) == {status}
    assert (len(provider.received), told(proxy)) == (30 * sends, [])


def notices(results):
    health = Health("openai")
    found = (health.record(object(), Result(*result)) for result in results)
    return [notice.kind for notice in found if notice]


@pytest.mark.parametrize(
    ("results", "kinds"),
    [
        ([(0, str(n), True) for n in range(19)], []),
        ([(0, str(n), True) for n in range(20)], ["upstream.failing"]),
        ([(0, str(n % 2), True) for n in range(99)], []),
        ([(0, str(n), n % 2 == 1) for n in range(500)], []),
        ([(0, str(n), n % 5 < 3) for n in range(500)], ["upstream.failing"]),
        ([(60 * n, str(n), True) for n in range(99)], []),
    ],
    ids=["too few", "enough", "two sessions", "half", "most, for long", "far apart"],
)
def test_an_outage_is_most_of_twenty_recent_calls_from_several_sessions(results, kinds):
    assert notices(results) == kinds
