"""Changing the settings of a real `serve` process."""

import asyncio
import signal

from llmguard_proxy.cli.main import main
from tests.support.chats import chat, work
from tests.support.provider import completion
from tests.support.proxies import Proxy, eventually, start_process


def config_set(proxy, key, value):
    assert main(["config", "set", "--config", str(proxy.config), key, value]) == 0


async def logged(proxy, text):
    await eventually(lambda: text in proxy.log.read_text())


async def test_a_raised_limit_frees_a_stopped_session_and_no_call_is_dropped(serve, provider):
    proxy = await serve(limits={"session_tokens": 15, "nudge_at": []})
    await proxy.post(chat(), session="spent")
    assert (await proxy.post(chat(*work(1)), session="spent")).guard == "stopped"

    finish = asyncio.Event()

    async def slowly(request):
        await finish.wait()
        return completion("late")

    provider.script.append(slowly)
    in_flight = asyncio.create_task(proxy.post(chat(), session="slow"))
    await eventually(lambda: len(provider.received) == 2)

    config_set(proxy, "limits.session_tokens", "1,000,000")
    await logged(proxy, "Applied new settings: limits.session_tokens")
    assert (await proxy.session("spent"))["state"] == "active"
    assert (await proxy.post(chat(*work(1)), session="spent")).guard == "ok"
    finish.set()
    assert (await in_flight).json == completion("late")


async def test_a_bad_edit_and_sighup_leave_the_proxy_serving_as_before(serve):
    proxy = await serve(unlimited={"default": True})
    proxy.config.write_text(proxy.config.read_text().replace("default: true", "defualt: false"))
    proxy.process.send_signal(signal.SIGHUP)
    await logged(proxy, "unlimited.defualt is not a setting")
    assert (await proxy.post(chat(), session="a")).guard == "unlimited"


async def test_config_set_reaches_a_proxy_that_started_with_no_file(provider, http, tmp_path):
    log = tmp_path / "serve.log"
    process, url = await start_process(["--upstream", provider.url], log)
    try:
        proxy = Proxy(url, http, log=log)
        assert main(["config", "set", "unlimited.default", "true"]) == 0
        await logged(proxy, "Applied new settings: unlimited.default")
        assert (await proxy.post(chat(), session="a")).guard == "unlimited"
    finally:
        process.kill()
        process.wait()


async def test_a_file_that_appears_later_does_not_replace_the_one_in_use(provider, tmp_path):
    assert main(["config", "set", "limits.run_steps", "5"]) == 0
    log = tmp_path / "serve.log"
    process, _ = await start_process(["--upstream", provider.url], log)
    try:
        assert main(["config", "set", "limits.session_calls", "7"]) == 0
        (tmp_path / "config.yaml").write_text("on_limit: observe")
        process.send_signal(signal.SIGHUP)
        await eventually(lambda: "Applied new settings" in log.read_text())
        assert "Applied new settings: limits.session_calls." in log.read_text()
    finally:
        process.kill()
        process.wait()
