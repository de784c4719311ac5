import gc
import os
import time
from contextlib import AsyncExitStack
from itertools import count

import aiohttp
import pytest
import yaml
from aiohttp import web
from hypothesis import settings as hypothesis

from llmguard_proxy.config.models import Settings
from llmguard_proxy.config.trees import merge
from tests.support.provider import Provider
from tests.support.proxies import ADMIN_TOKEN, Proxy, start_process

hypothesis.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.load_profile("seeded")

# With the SDKs loaded, the garbage collector would take a fifth of the tests' time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's settings or state, or goes through their proxy."""
    for name in list(os.environ):
        if name.startswith(("LLMGUARD_", "OTEL_")) or name.upper().endswith(
            ("_PROXY", "_BASE_URL")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def provider(aiohttp_server):
    scripted = Provider()
    app = web.Application(client_max_size=2**28)
    app.router.add_route("*", "/{path:.*}", scripted.handle)
    server = await aiohttp_server(app, max_field_size=2**17)
    scripted.url = f"http://127.0.0.1:{server.port}"
    return scripted


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield session


@pytest.fixture
def settings_for(provider, tmp_path):
    """Settings as plain data, with every upstream on loopback and a store of the test's own."""

    def build(upstream=None, **overrides):
        target = {"base_url": upstream or provider.url}
        base = {
            "listen": {"port": 0},
            "upstreams": {name: dict(target) for name in ("openai", "anthropic", "gemini")},
            "retry": {"base_delay": 0.01},
            "store": {"url": str(tmp_path / "store.db")},
            "admin": {"token": ADMIN_TOKEN},
        }
        return merge(base, overrides)

    return build


@pytest.fixture
async def start(settings_for, http):
    """`await start(limits={...})` runs a proxy in this process, on a real socket."""
    from llmguard_proxy.app import running

    async with AsyncExitStack() as stack:

        async def start_one(clock=lambda: time.time(), **overrides):
            events = []
            settings = Settings.model_validate(settings_for(**overrides))
            app = await stack.enter_async_context(running(settings, events.append, clock=clock))
            return Proxy(app.url, http, app, events)

        yield start_one


@pytest.fixture
async def serve(settings_for, http, tmp_path):
    """`await serve("--flag", limits={...})` runs a real `serve` process."""
    started, numbers = [], count()

    async def serve_one(*flags, popen=None, **overrides):
        number = next(numbers)
        config, log = tmp_path / f"serve-{number}.yaml", tmp_path / f"serve-{number}.log"
        config.write_text(yaml.safe_dump(settings_for(**overrides)))
        process, url = await start_process(["--config", config, *flags], log, **(popen or {}))
        started.append(process)
        return Proxy(url, http, process=process, config=config, log=log)

    yield serve_one
    for process in started:
        process.kill()
        process.wait()
