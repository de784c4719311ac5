"""`serve` as a user meets it."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys

import pytest
from aiohttp import web

from tests.support.chats import chat
from tests.support.provider import completion
from tests.support.proxies import eventually


def refusal(*flags):
    command = [sys.executable, "-m", "llmguard_proxy", "serve", "--mock", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    return done.stderr


def test_a_port_in_use_gets_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already in use" in refusal("--port", str(port))


@pytest.mark.parametrize(
    ("flags", "named"),
    [(["--port", "eighty"], "listen.port"), (["--port", "0", "--set", "store.url=."], "store")],
)
def test_a_bad_flag_or_store_gets_one_sentence(flags, named):
    assert named in refusal(*flags)


async def test_it_prints_the_base_url_and_the_limits_and_is_ready(serve):
    proxy = await serve("--profile", "strict")

    assert f"OPENAI_BASE_URL={proxy.url}/v1" in proxy.log.read_text()
    assert "15,000 tokens a session; 60 steps a run" in proxy.log.read_text()
    assert [(await proxy.send("GET", path)).status for path in ("/healthz", "/readyz")] == [200] * 2


async def test_sessions_outlive_a_restart(serve):
    first = await serve(limits={"session_tokens": 15})
    await first.post(chat(), session="s")
    first.process.kill()

    second = await serve(limits={"session_tokens": 15})

    assert (await second.post(chat(), session="s")).reason == "token_budget"


async def test_no_key_or_content_reaches_a_log_a_metric_or_the_store(serve, provider, tmp_path):
    def drop(request):
        request.transport.close()
        return web.Response()

    provider.script = [drop] * 4 + [lambda _: web.Response(status=400, text="PLANTED")]
    provider.default = completion("PLANTED answer")
    proxy = await serve()
    step = ("read", {"path": "PLANTED argument"}, "PLANTED result")
    keys = {"Authorization": "Bearer PLANTED", "Cookie": "PLANTED"}
    for times in (1, 2, 5, 8):
        body = chat(*[step] * times, prompt="PLANTED prompt")
        await proxy.post(body, "/v1/chat/completions?key=PLANTED", headers=keys)
    await proxy.post(b"PLANTED", headers=keys)
    reader, writer = await asyncio.open_connection(*proxy.url[7:].split(":"))
    writer.write(b"GET /?key=PLANTED HTTP/1.1\r\nAuthorization PLANTED\r\n\r\n")
    await reader.read()
    writer.close()

    metrics = await proxy.metrics()
    await eventually(lambda: len(re.findall(r'"status"', proxy.log.read_text())) >= 5)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert b"read" in stored
    assert "PLANTED" not in metrics + proxy.log.read_text() + stored.decode("latin-1")
    assert all(json.loads(line) for line in proxy.log.read_text().splitlines() if line[:1] == "{")


async def test_a_second_signal_of_either_kind_ends_the_drain(serve, provider):
    provider.default = lambda _: asyncio.sleep(60)
    proxy = await serve(listen={"drain_seconds": 60})
    call = asyncio.create_task(proxy.post(chat()))
    await eventually(lambda: provider.received)

    proxy.process.terminate()
    await eventually(lambda: "in flight" in proxy.log.read_text())
    proxy.process.send_signal(signal.SIGINT)

    assert await eventually(proxy.process.poll) == -signal.SIGINT
    await asyncio.gather(call, return_exceptions=True)
