"""A real redis-server on loopback, which a test can kill and start again."""

import socket
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from redis import Redis

from tests.support import program
from tests.support.proxies import eventually


@dataclass
class RedisServer:
    folder: Path
    port: int
    options: list
    process: subprocess.Popen | None = None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def command(self, *words):
        with Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    async def start(self):
        log = self.folder / "redis.log"
        log.write_text("")
        settings = ["--bind", "127.0.0.1", "--dir", self.folder, "--logfile", log]
        command = [program("redis-server"), *settings, *map(str, self.options)]
        self.process = subprocess.Popen(command)  # noqa: ASYNC220
        await eventually(lambda: "Ready to accept" in log.read_text() or self.process.poll())
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


@asynccontextmanager
async def running_redis(folder, *options, tls=False):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ports = ["--port", 0, "--tls-port", port] if tls else ["--port", port]
    server = RedisServer(folder, port, [*ports, *options])
    try:
        await server.start()
        yield server
    finally:
        if server.process:
            server.kill()


@pytest.fixture
async def redis(tmp_path):
    async with running_redis(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
async def store_url(request, tmp_path):
    """Runs the test once on each store."""
    if request.param == "sqlite":
        yield str(tmp_path / "store.db")
    else:
        async with running_redis(tmp_path) as server:
            yield server.url
