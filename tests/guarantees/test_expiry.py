"""Idle sessions are forgotten."""

from tests.support.calls import THOUSAND, begin
from tests.support.proxies import eventually

BRIEF = {"expire_after_days": 0.2 / 86_400}


async def expired(proxy):
    async def is_gone():
        return (await proxy.admin("GET", "/sessions/job")).status == 404

    await eventually(is_gone)


async def test_an_idle_session_expires(start, provider, store_url):
    provider.default = THOUSAND
    proxy = await start(sessions=BRIEF, limits={"session_tokens": 1000}, store={"url": store_url})
    assert (await begin(proxy)).headers["X-Agent-Tokens-Remaining"] == "0"

    await expired(proxy)

    assert (await proxy.admin("GET", "/sessions")).json["sessions"] == []
    assert (await begin(proxy)).status == 200


async def test_the_days_spend_outlives_the_sessions_that_made_it(start, provider, store_url):
    provider.default = THOUSAND
    proxy = await start(sessions=BRIEF, daily={"tokens": 1000}, store={"url": store_url})
    await begin(proxy)

    await expired(proxy)

    assert (await begin(proxy)).reason == "daily_budget"
