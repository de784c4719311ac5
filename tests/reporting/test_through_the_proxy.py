"""The sinks as a running proxy feeds them."""

import json

from standardwebhooks import Webhook

from tests.support.chats import assistant, chat, repeats, user
from tests.support.metrics import total
from tests.support.provider import completion
from tests.support.proxies import eventually
from tests.support.receivers import SECRET

LOOP = chat(*repeats(8))


async def test_two_replicas_tell_of_one_stop_once(start, receivers):
    replicas = [await start(notify=receivers.by_bot | receivers.by_webhook) for _ in range(2)]
    for proxy in replicas * 2:
        reply = await proxy.post(LOOP, session="job", headers={"X-Agent-Slack-Reply-To": "C2/1.5"})
        assert reply.guard == "stopped"
    await eventually(lambda: receivers.slack and receivers.webhook)
    [message], [hook] = receivers.slack, receivers.webhook
    assert (message.json["channel"], message.json["thread_ts"]) == ("C2", "1.5")
    assert "Session job was stopped by the loop guard." in message.json["text"]
    assert Webhook(SECRET).verify(hook.raw, hook.headers)["data"]["reason"] == "loop"
    assert total(await replicas[0].metrics(), "stops_total", reason="loop") == 2


async def test_a_notice_gives_the_part_of_the_cost_that_is_known(start, receivers, provider):
    prices = {"gpt-4o": {"input": 100_000, "output": 0}}
    proxy = await start(notify=receivers.by_webhook, prices=prices, limits={"session_calls": 2})
    provider.script = [completion(), completion(model="unlisted")]
    for model in "gpt-4o", "unlisted", "gpt-4o":
        await proxy.post(chat(model=model), session="job")
    await eventually(
        lambda: any(got.json["type"] == "session.stopped" for got in receivers.webhook)
    )
    data = receivers.webhook[-1].json["data"]
    assert "tokens, $1.00 (partial), 2 calls." in data["text"]
    assert data["cost_usd"] is None


async def test_observe_shows_what_would_have_happened(start, receivers):
    proxy = await start(on_limit="observe", notify=receivers.by_incoming_webhook)
    await proxy.post(LOOP, session="job")
    [message] = await eventually(lambda: receivers.slack)
    assert "would have been stopped" in message.json["text"]
    page = await proxy.metrics()
    assert (total(page, "over_limit_total", reason="loop"), total(page, "stops_total")) == (1, 0)


async def test_shutdown_sends_a_held_notice_and_the_log_keeps_no_secret(serve, receivers):
    proxy = await serve(notify=receivers.by_webhook)
    key = {"Authorization": "Bearer planted-key"}
    second_run = [*repeats(8), assistant("Stopped."), user("try again"), *repeats(8)]
    for session, history in [("job", repeats(8)), ("job", second_run), ("other", repeats(8))]:
        await proxy.post(chat(*history, prompt="planted"), session=session, headers=key)

    def told():
        return [got.json["data"]["session"] for got in receivers.webhook]

    await eventually(lambda: "other" in told())
    assert told() == ["job", "other"]  # the second stop of "job" is not due for a minute
    proxy.process.terminate()
    await eventually(lambda: proxy.process.poll() is not None)
    assert told() == ["job", "other", "job"]

    log = proxy.log.read_text()
    records = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    calls = [record for record in records if record["event"] == "call"]
    assert ["loops.stop_at" in call["setting"] for call in calls] == [True] * 3
    assert "planted" not in log
