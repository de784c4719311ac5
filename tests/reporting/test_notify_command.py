import asyncio

import pytest
import yaml

from llmguard_proxy.cli.main import main


@pytest.fixture
def notify_test(tmp_path, capsys):
    async def run(notify, *flags):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"notify": notify}))
        code = await asyncio.to_thread(main, ["notify", "test", *flags])
        return code, "".join(capsys.readouterr())

    return run


async def test_a_sample_reaches_every_sink(receivers, notify_test):
    result = await notify_test(receivers.by_bot | receivers.by_webhook)
    assert result == (0, "slack: sent.\nwebhook: sent.\n")
    assert "no real session was stopped" in receivers.slack[0].json["text"]
    assert receivers.webhook[0].json["data"]["session"] == "notify-test"


async def test_one_failure_is_explained_and_the_rest_still_sent(receivers, notify_test):
    wrong = ["--set", "notify.slack.bot_token=xoxb-wrong"]
    code, said = await notify_test(receivers.by_bot | receivers.by_webhook, *wrong)
    assert code == 1
    assert said.splitlines() == [
        "slack: not sent, because it answered 200 with invalid_auth; check notify.slack.bot_token.",
        "webhook: sent.",
    ]


async def test_a_secret_that_cannot_sign_is_named(receivers, notify_test):
    code, said = await notify_test(receivers.by_webhook, "--set", "notify.webhook.secret=whsec_a")
    assert code != 0
    assert "notify.webhook.secret" in said
    assert receivers.attempts == []


async def test_with_no_sink_it_names_the_settings(notify_test):
    code, said = await notify_test({})
    assert code == 2
    assert "notify.slack.webhook_url" in said
