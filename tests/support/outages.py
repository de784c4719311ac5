"""Ways for a store to fail. Each is a context manager; the store works again when it ends."""

import asyncio
import signal
import sqlite3
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

# What marks the commit that admits a call, and the one that settles it.
ADMITTING, SETTLING = b"leases", b"\r\nINCRBY\r\n"


@asynccontextmanager
async def locked(file):
    with closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@asynccontextmanager
async def absent(redis):
    """Gone, and then back with its data."""
    redis.process.terminate()
    redis.process.wait()
    yield
    await redis.start()


@asynccontextmanager
async def hanging(redis):
    """Connections are taken and nothing is answered. What was sent is done afterwards."""
    redis.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        redis.process.send_signal(signal.SIGCONT)


@asynccontextmanager
async def full(redis):
    redis.command("CONFIG", "SET", "maxmemory", 1)
    yield
    redis.command("CONFIG", "SET", "maxmemory", 0)


@dataclass
class Cable:
    """A relay to Redis. The next command that holds `cut_at` arrives, and its answer does not."""

    port: int
    url: str = ""
    cut_at: bytes | None = None
    cuts: int = 0

    @asynccontextmanager
    async def cut(self):
        self.cut_at = SETTLING
        yield

    async def carry(self, from_proxy, to_proxy):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self.port)
        doomed = False

        async def answer():
            with closing(to_proxy), suppress(ConnectionError):
                while (data := await from_redis.read(2**16)) and not doomed:
                    to_proxy.write(data)

        answers = asyncio.create_task(answer())
        with closing(to_redis), suppress(ConnectionError):
            while data := await from_proxy.read(2**16):
                if self.cut_at and self.cut_at in data:
                    doomed, self.cut_at, self.cuts = True, None, self.cuts + 1
                to_redis.write(data)
        await answers


@asynccontextmanager
async def cable_to(redis):
    cable = Cable(redis.port)
    with closing(await asyncio.start_server(cable.carry, "127.0.0.1", 0)) as server:
        cable.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield cable
