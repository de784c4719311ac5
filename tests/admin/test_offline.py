"""The `sessions` commands when no proxy answers, as real processes."""

import asyncio
import json
import shlex
import signal
import socket
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

import pytest
import yaml

from llmguard_proxy.config import places
from llmguard_proxy.domain import Job
from tests.support.chats import chat, work
from tests.support.proxies import ADMIN_TOKEN
from tests.support.receivers import Receivers
from tests.support.redis import redis, store_url  # noqa: F401

# An agent that makes a call for each line that it reads, and prints the guard's header.
AGENT = """
import json, os, sys, urllib.request, urllib.error
for line in sys.stdin:
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": line}]})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
    try:
        answer = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        answer = error
    print(answer.headers["X-Agent-Guard"], flush=True)
"""


@pytest.fixture(autouse=True)
def no_proxy(own_folders, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LLMGUARD_LISTEN__PORT", str(closed.getsockname()[1]))
        yield


@asynccontextmanager
async def started(*words):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "llmguard_proxy", *words, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()


async def sessions(*words):
    async with started("sessions", *words) as process:
        out, err = await process.communicate()
    return process.returncode, (out + err).decode()


def own_settings(**settings):
    places.user_file().parent.mkdir(parents=True, exist_ok=True)
    places.user_file().write_text(yaml.safe_dump(settings))


@pytest.fixture
async def unseen(start, tmp_path):
    """A proxy that the commands cannot find, on the store of the user's own settings."""
    own_settings(store={"url": str(tmp_path / "store.db")}, admin={"token": ADMIN_TOKEN})
    proxy = await start()
    await proxy.post(chat(), session="job")
    return proxy


@pytest.mark.slow
async def test_a_run_is_stopped_and_resumed_from_another_shell(store_url, aiohttp_server):  # noqa: F811
    receivers = Receivers()
    receivers.url = f"http://127.0.0.1:{(await aiohttp_server(receivers.app())).port}"
    own_settings(store={"url": store_url}, notify=receivers.by_webhook)

    async with started("run", "--mock", "--", sys.executable, "-c", AGENT) as run:

        async def call():
            run.stdin.write(b"hello\n")
            return (await run.stdout.readline()).decode().strip()

        assert await call() == "ok"
        [session] = json.loads((await sessions("list", "--json"))[1])["sessions"]
        stopped = json.loads((await sessions("stop", session["id"], "--json"))[1])
        assert [got.json["type"] for got in receivers.webhook] == ["session.stopped"]
        assert await call() == "stopped"
        assert (await sessions(*shlex.split(stopped["way_on"].split("`")[1])[2:]))[0] == 0
        assert await call() == "ok"
        await run.communicate(b"")


@pytest.mark.parametrize("words", [["list"], ["stop", "job"], ["console"]])
@pytest.mark.slow
async def test_no_store_is_said_and_none_is_made(tmp_path, words):
    code, said = await sessions(*words)

    assert code == 2 and f"there is no store at {places.state_path()}" in said
    assert [*tmp_path.iterdir()] == []


@pytest.mark.slow
async def test_an_empty_file_or_redis_stays_empty(tmp_path, redis):  # noqa: F811
    (file := tmp_path / "empty.db").touch()
    for url in (str(file), redis.url):
        own_settings(store={"url": url})
        code, said = await sessions("list")
        assert code == 2 and "there is no store in" in said

    assert (file.read_bytes(), redis.command("DBSIZE")) == (b"", 0)


@pytest.mark.slow
async def test_reading_changes_no_byte_of_a_file(serve, tmp_path):
    (folder := tmp_path / "odd ?#% name").mkdir()
    served = await serve(store={"url": str(folder / "store.db")})
    await served.post(chat(), session="job")
    served.process.terminate()
    await asyncio.to_thread(served.process.wait)
    before = {file: file.read_bytes() for file in folder.iterdir()}

    code, shown = await sessions("show", "job", "--config", served.config)

    assert code == 0 and "gpt-4o" in shown
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.slow
async def test_reading_writes_nothing_to_redis(redis):  # noqa: F811
    own_settings(store={"url": redis.url})
    for name in ("active", "expiry"):
        redis.command("ZADD", f"llmguard:list:{name}", 1, "expired")
    before = redis.command("INFO")["rdb_changes_since_last_save"]

    assert await sessions("list") == (0, "No sessions found.\n")
    assert redis.command("INFO")["rdb_changes_since_last_save"] == before


@pytest.mark.slow
async def test_a_wrong_token_changes_nothing(unseen):
    code, said = await sessions("stop", "job", "--token", "wrong")

    assert code == 2 and "refused the admin token" in said
    assert (await unseen.session("job"))["state"] == "active"
    assert (await sessions("stop", "job", "--token", ADMIN_TOKEN))[0] == 0


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.slow
async def test_inside_a_run_commands_only_read(unseen, monkeypatch, online):
    await unseen.admin("POST", "/sessions/job/stop")
    monkeypatch.setenv("LLMGUARD_RUN", "run-1")
    flags = ["--url", unseen.url, "--token", ADMIN_TOKEN] * online

    for words in (["resume", "job"], ["stop", "job"], ["unlimited", "job", "on"], ["console"]):
        code, said = await sessions(*words, *flags)
        assert code == 2 and "refused inside" in said and ADMIN_TOKEN not in said

    assert "stopped: operator" in (await sessions("list", *flags))[1]


@pytest.mark.parametrize("local", ["database: postgres", "store: {url: other.db}"])
@pytest.mark.slow
async def test_a_local_file_does_not_hide_the_store_of_run(unseen, start, tmp_path, local):
    await start(store={"url": str(tmp_path / "other.db")})
    (tmp_path / "config.yaml").write_text(local)

    assert (await sessions("stop", "job"))[0] == 0
    assert (await unseen.session("job"))["state"] == "stopped"


@pytest.mark.slow
async def test_a_notice_that_cannot_be_sent_is_said(unseen, monkeypatch):
    monkeypatch.setenv("LLMGUARD_NOTIFY__WEBHOOK__URL", unseen.url + "/admin/nowhere")

    code, said = await sessions("stop", "job")

    assert code == 0 and "was not sent" in said


@pytest.mark.slow
async def test_the_console_is_served_until_interrupted(unseen, http):
    async with started("sessions", "console") as console:
        url, token = (await console.stdout.readline()).decode().strip().split("/admin/#token=")
        signed = {"Authorization": f"Bearer {token}"}
        for method, path, headers, status in [
            ("GET", "/admin/", {}, 200),
            ("POST", "/admin/api/sessions/job/stop", {}, 401),
            ("POST", "/admin/api/sessions/job/stop", signed, 200),
            ("POST", "/v1/chat/completions", signed, 404),
        ]:
            async with http.request(method, url + path, headers=headers) as response:
                assert response.status == status, path
        console.send_signal(signal.SIGINT)
        _, said = await console.communicate()

    assert url.startswith("http://127.0.0.1:")
    assert console.returncode == 130 and b"Traceback" not in said


@pytest.mark.slow
async def test_a_job_is_shown_with_its_name_and_its_own_limit(unseen, start):
    run, name = await start(limits={"session_tokens": 10}), "[/b] \x1b[2J"
    run.app.proxy.job = Job(name, "shop", 0, settings=run.app.settings.of_guards())
    for steps in range(2):
        await run.post(chat(*work(steps)), session="night")

    night, plain = json.loads((await sessions("list", "--json"))[1])["sessions"]

    assert (night["name"], night["project"], night["stops"]) == (name, "shop", 1)
    assert (plain["name"], plain["project"], plain["stops"]) == (None, None, 0)
    for words in (["list"], ["show", "night"]):
        _, shown = await sessions(*words)
        assert r"[/b] \x1b[2J" in shown and "stopped: token_budget" in shown
