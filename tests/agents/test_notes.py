"""The agent never sees a note, so the proxy must put each one back, unchanged and in its place."""

import json
from itertools import pairwise

import pytest

from llmguard_proxy.app import running
from llmguard_proxy.config.models import Settings
from tests.support.agents import CARRYING, KEEPING, LOOP, Gemini, Messages, Responses, guards
from tests.support.proxies import Proxy
from tests.support.strict import RECOVERY_BETA, without_cache_control

carrying = pytest.mark.parametrize("agent", CARRYING)
named_or_not = pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "job"}], ids=str)


def history(asked):
    [items] = [asked.body[key] for key in ("messages", "input", "contents") if key in asked.body]
    return without_cache_control(items)


def notes(asked):
    return json.dumps(asked.body).count("[llmguard]")


def assert_only_grew(requests):
    """Which is what a prompt cache and signed thinking need."""
    for earlier, later in pairwise(map(history, requests)):
        assert later[: len(earlier)] == earlier


@carrying
@named_or_not
async def test_the_history_that_the_provider_sees_only_grows(proxy, strict, agent, headers):
    worker = agent(proxy, "test loop", headers=headers, stream=True)
    await worker.run()

    await worker.say("test healthy 2").run()

    # From the ninth request on, the stop's own text is in the history too.
    assert [notes(asked) for asked in strict.asked] == [0, 0, 0, 0, 0, 1, 2, 3, 4, 4, 4]
    assert_only_grew(strict.asked)


@pytest.mark.parametrize("agent", KEEPING)
async def test_a_note_that_the_provider_keeps_is_sent_once(proxy, strict, agent):
    await agent(proxy, "test loop").run()

    assert [notes(asked) for asked in strict.asked][-4:] == [0, 1, 1, 1]


@carrying
@named_or_not
async def test_a_request_sent_again_gets_the_same_note(proxy, strict, agent, headers):
    worker = agent(proxy, "test loop", headers=headers)
    await worker.run(5)

    await worker.fork().step()
    rest = await worker.run()

    assert history(strict.asked[5]) == history(strict.asked[6])
    assert guards(rest)[1:] == LOOP[6:]
    assert_only_grew(strict.asked)


@pytest.mark.parametrize("agent", [Responses, Messages, Gemini])
@named_or_not
async def test_token_counts_get_the_notes_and_are_no_step(proxy, strict, agent, headers):
    worker = agent(proxy, "test loop", headers=headers)
    steps = await worker.run(7)

    counted = await worker.send(worker.count_path, worker.body())

    assert (counted.status, notes(strict.asked[-1])) == (200, 2)
    assert_only_grew(strict.asked)
    assert guards([*steps, *await worker.run()]) == LOOP


@pytest.mark.parametrize("agent", CARRYING + KEEPING)
@named_or_not
async def test_notes_and_evidence_outlive_a_restart(settings_for, http, strict, agent, headers):
    settings = Settings.model_validate(settings_for(upstream=strict.url))
    worker, steps = agent(None, "test loop", headers=headers), []
    for count in (6, 3):
        async with running(settings) as app:
            worker.proxy = Proxy(app.url, http)
            steps += await worker.run(count)

    assert guards(steps) == LOOP
    assert len({step.session for step in steps}) == 1
    assert notes(strict.asked[-1]) == (3 if agent in CARRYING else 1)
    assert strict.refused == []


@carrying
async def test_a_conversation_resumed_under_another_id_gets_its_notes(proxy, strict, agent):
    worker = agent(proxy, "test loop", headers={"X-Agent-Session": "monday"})
    await worker.run()
    worker.headers = {"X-Agent-Session": "tuesday"}

    steps = await worker.say("test healthy 1").run()

    assert guards(steps) == ["ok", "ok"]
    assert_only_grew(strict.asked)


@carrying
async def test_a_history_that_went_on_without_the_note_does_not_get_it(proxy, strict, http, agent):
    worker = agent(proxy, "test loop", headers={"X-Agent-Session": "noted"})
    await worker.run(5)
    other = worker.fork()
    assert (await worker.step()).guard == "warned"
    other.proxy = Proxy(strict.url, http)
    await other.step()
    other.proxy, other.headers = proxy, {"X-Agent-Session": "other", "X-Agent-Unlimited": "true"}

    await other.step()

    assert notes(strict.asked[-1]) == 0


@carrying
async def test_notes_stay_when_the_session_becomes_unlimited(proxy, strict, agent):
    worker = agent(proxy, "test loop")
    await worker.run(7)
    worker.headers = {"X-Agent-Unlimited": "true"}

    assert guards(await worker.run(3)) == ["unlimited"] * 3
    assert notes(strict.asked[-1]) == 2
    assert_only_grew(strict.asked)


async def test_without_the_proxy_a_noted_conversation_is_refused(start, strict, http):
    worker = Messages(await start(upstream=strict.url), "test loop")
    await worker.run(6)
    worker.proxy = Proxy(strict.url, http)

    assert "bound to a different conversation" in (await worker.step()).text


@pytest.mark.parametrize("stream", [False, True])
async def test_thinking_whose_note_was_lost_is_recovered(start, strict, tmp_path, stream):
    headers = {"anthropic-beta": "its-own-beta"}
    worker = Messages(await start(upstream=strict.url), "test loop", headers=headers, stream=stream)
    await worker.run()
    worker.proxy = await start(upstream=strict.url, store={"url": str(tmp_path / "empty.db")})

    steps = await worker.say("test healthy 2").run()

    assert [step.reply.status for step in steps] == [200, 200, 200]
    assert 1 <= len(strict.refused) <= len(steps)
    assert strict.dropped_thinking > 0
    betas = strict.asked[-1].headers["anthropic-beta"].replace(" ", "").split(",")
    assert betas == ["its-own-beta", RECOVERY_BETA]
