"""Hours, days and months, for everyone, a client and a user; and clients as things to act on."""

import asyncio
import time
from datetime import datetime

import pytest

from llmguard_proxy.events import Noticed
from llmguard_proxy.reporting.webhook import payload
from llmguard_proxy.sessions.standing import Resume
from tests.support import outages
from tests.support.calls import THOUSAND, Gate, in_flight, shows
from tests.support.chats import chat
from tests.support.redis import store_url  # noqa: F401
from tests.support.sequences import StillClock


@pytest.fixture(autouse=True)
def thousands(provider):
    provider.default = THOUSAND


def clients(**own):
    return {"bot": {"key": "bot-key", **own}, "other": {"key": "other-key"}}


def call(proxy, client="bot", user=None, session=None):
    headers = {"X-Agent-Key": f"{client}-key"} | ({"X-Agent-User": user} if user else {})
    return asyncio.create_task(proxy.post(chat(), session=session, headers=headers))


def go_to(clock, moment):
    clock.skip(datetime.fromisoformat(moment).timestamp() - clock())


@pytest.mark.parametrize(
    ("period", "zone", "first", "last", "after"),
    [
        ("hourly", "UTC", "2031-05-01T10:00Z", "2031-05-01T10:59:59Z", "2031-05-01T11:00Z"),
        (
            "hourly",
            "Asia/Kolkata",
            "2031-05-01T10:30Z",
            "2031-05-01T11:29:59Z",
            "2031-05-01T11:30Z",
        ),
        # The hour from 2 to 3 comes twice on this night, and this day has 25.
        (
            "hourly",
            "Europe/Berlin",
            "2031-10-26T00:00Z",
            "2031-10-26T00:59:59Z",
            "2031-10-26T01:00Z",
        ),
        (
            "daily",
            "Europe/Berlin",
            "2031-10-25T22:00Z",
            "2031-10-26T22:59:59Z",
            "2031-10-26T23:00Z",
        ),
        (
            "daily",
            "america/new_york",
            "2031-03-09T05:00Z",
            "2031-03-10T03:59:59Z",
            "2031-03-10T04:00Z",
        ),
        ("monthly", "Asia/Tokyo", "2031-11-30T15:00Z", "2031-12-31T14:59:59Z", "2031-12-31T15:00Z"),
    ],
)
@pytest.mark.parametrize("whose", ["everyone's", "a client's"])
async def test_a_cap_lasts_from_the_first_second_of_its_period_to_the_last(
    start, whose, period, zone, first, last, after
):
    cap = {period: {"tokens": 1000}}
    settings = (
        {"clients": clients(**cap)} if whose == "a client's" else {"clients": clients(), **cap}
    )
    proxy, replies = await start(clock := StillClock(), timezone=zone, **settings), []

    for moment in (first, last, after):
        go_to(clock, moment)
        replies.append(await call(proxy))

    assert [reply.reason for reply in replies] == [None, f"{period}_budget", None]
    assert (await call(proxy, "other")).status == (200 if whose == "a client's" else 402)


@pytest.mark.parametrize("own", [{"hourly": 1}, {"monthly": 1}, {"each_user": 1}])
async def test_each_holds_under_parallel_calls_on_two_replicas(
    start,
    provider,
    store_url,  # noqa: F811
    own,
):
    [name], cap = own, {"tokens": 15_000}
    own = clients(**{name: {"daily": cap} if name == "each_user" else cap})
    clock = StillClock()
    pair = [await start(clock, clients=own, store={"url": store_url}) for _ in range(2)]

    await asyncio.gather(*(call(pair[n % 2], user="ann") for n in range(40)))

    assert len(provider.received) == 15
    told = [e for proxy in pair for e in proxy.events if isinstance(e, Noticed)]
    assert sorted(notice.kind for notice in told) == ["share_reached", "stopped"]


async def test_each_user_has_an_account_and_calls_with_none_share_one(start):
    proxy = await start(clients=clients(each_user={"monthly": {"tokens": 1000}}))

    replies = [await call(proxy, user=user, session="one") for user in ["ann", "bob", None] * 2]

    assert [reply.status for reply in replies] == [200] * 3 + [402] * 3
    assert "clients.bot.each_user.monthly.tokens" in replies[-1].json["error"]["message"]
    assert (await call(proxy, user="cy", session="one")).status == 200


@pytest.mark.parametrize("is_users", [True, False])
async def test_a_notice_names_the_user_only_for_that_users_cap(start, is_users):
    cap = {"monthly": {"tokens": 2100}}
    proxy = await start(clients=clients(**{"each_user": cap} if is_users else cap))

    for _ in range(4):
        refused = await call(proxy, user="ann", session="one")

    told = [payload(e)["data"] for e in proxy.events if isinstance(e, Noticed)]
    assert [each.get("user") for each in told] == ["ann" if is_users else None] * 2
    assert ["(client bot, user ann)" in each["text"] for each in told] == [is_users] * 2
    assert (refused.status, b"ann" in refused.body) == (402, False)


async def test_a_months_total_outlives_a_quiet_week(start, tmp_path, monkeypatch):
    proxy, now = await start(StillClock(), monthly={"tokens": 1000}), time.time
    await proxy.post(chat())
    monkeypatch.setattr(time, "time", lambda: now() + 7 * 86_400)  # for the store alone

    assert (await proxy.post(chat())).reason == "monthly_budget"


async def test_a_clients_stop_cuts_and_refuses_its_calls_on_every_replica(start, provider):
    settings = {"clients": clients(), "sessions": {"expire_after_days": 1e-5}}
    proxy, other = await start(**settings), await start(**settings)
    await other.app.clients.stop("bot")
    await asyncio.sleep(1)  # longer than anything else is kept

    refused = await call(proxy)
    assert (refused.status, refused.reason) == (402, "operator")
    assert "llmguard-proxy clients resume bot" in refused.json["error"]["message"]
    assert (await call(proxy, "other")).status == 200


async def test_a_resume_lets_a_stopped_clients_sessions_go_on(start, provider):
    proxy, other = await start(clients=clients()), await start(clients=clients())
    provider.script = [gate := Gate()]
    running = call(proxy, session="job")
    await gate.has(1)

    await other.app.clients.stop("bot")
    assert ((await running).reason, (await call(proxy, session="job")).status) == ("operator", 402)
    await shows(proxy, state="stopped", reason="operator")
    await other.app.clients.resume("bot", Resume())

    await shows(proxy, state="active")
    assert (await call(proxy, session="job")).status == 200


async def test_a_clients_stop_holds_while_the_store_is_down(start, tmp_path):
    proxy = await start(clients=clients())
    await proxy.app.clients.stop("bot")

    async with outages.locked(tmp_path / "store.db"):
        assert [(await call(proxy, name)).status for name in ("bot", "other")] == [402, 200]


async def test_added_budget_goes_to_the_period_that_is_spent_and_ends_with_it(start):
    caps = clients(daily={"tokens": 1000}, monthly={"tokens": 50_000})
    proxy = await start(clock := StillClock(), clients=caps)
    go_to(clock, "2031-05-01T10:00Z")
    await call(proxy)

    standing = await proxy.app.clients.resume("bot", Resume(tokens=1000))

    assert [account.caps.tokens for account in standing.balances] == [50_000, 2000, None]
    assert [(await call(proxy)).status for _ in range(2)] == [200, 402]
    clock.skip(86_400)
    assert [(await call(proxy)).status for _ in range(2)] == [200, 402]


async def test_a_call_that_waits_at_a_clients_cap_goes_on_with_added_budget(start):
    proxy = await start(clients=clients(daily={"tokens": 1000}), on_limit="ask")
    await call(proxy, session="job")
    waiting = call(proxy, session="job")
    await shows(proxy, waiting=True)

    await proxy.app.clients.resume("bot", Resume(tokens=1000))

    assert (await waiting).status == 200


async def test_calls_beyond_max_calls_wait_and_other_clients_do_not(start, provider):
    pair = [await start(clients=clients(max_calls=3)) for _ in range(2)]
    provider.default = gate = Gate()
    calls = [call(pair[n % 2]) for n in range(10)]
    for proxy in pair:
        await in_flight(proxy, 5)
    calls.append(call(pair[0], "other"))
    await gate.has(4)
    await asyncio.sleep(0.3)

    assert len(provider.received) == 4
    gate.open()
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}


async def test_a_stop_names_the_setting_that_applies(start):
    own = {"thrifty": {"limits": {"session_tokens": 1000}}, "plain": {"limits": {"run_steps": 9}}}
    proxy, ways = await start(profiles=own, limits={"session_tokens": 1000}), []

    for name in own:
        for _ in range(2):
            reply = await proxy.post(chat(), session=name, headers={"X-Agent-Profile": name})
        way = (await proxy.session(name))["way_on"]
        assert way in reply.json["error"]["message"]
        ways.append(way.split()[4])

    assert ways == ["profiles.thrifty.limits.session_tokens", "limits.session_tokens"]
