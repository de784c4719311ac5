import asyncio
import time

import pytest

from tests.support.chats import chat
from tests.support.provider import completion


@pytest.mark.parametrize("mode", ["auto", "annotate", "observe"])
@pytest.mark.parametrize("daily", [{"tokens": 30}, {"cost_usd": 0.00015}])
async def test_neither_a_fresh_session_nor_unlimited_gets_around_it(start, provider, mode, daily):
    proxy = await start(daily=daily, on_limit=mode, unlimited={"default": True})

    replies = [await proxy.post(chat(), session=f"s{n}") for n in range(3)]

    assert [reply.status for reply in replies] == [200, 200, 402]
    assert (replies[-1].reason, len(provider.received)) == ("daily_budget", 2)


async def test_parallel_sessions_keep_to_it(start, provider):
    provider.default = lambda _: asyncio.sleep(0.02, completion(tokens=(900, 100)))
    proxy = await start(daily={"tokens": 15_000})

    await asyncio.gather(*(proxy.post(chat()) for _ in range(50)))

    assert len(provider.received) == 15


async def test_a_cap_set_at_noon_counts_the_morning_and_ends_at_midnight(start, monkeypatch):
    await (await start()).post(chat())
    proxy = await start(daily={"tokens": 15})

    today = await proxy.post(chat(), session="s")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 86_400)

    assert today.reason == "daily_budget"
    assert (await proxy.session("s"))["state"] == "active"
    assert (await proxy.post(chat(), session="s")).status == 200
