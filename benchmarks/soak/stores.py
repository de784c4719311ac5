"""The stores that the soak runs on, each with a way to take it down."""

import os
import signal
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path

from msgspec import Struct

from benchmarks import subjects


class Store(Struct, frozen=True):
    url: str
    outage: Callable[[], AbstractContextManager[None]]


@asynccontextmanager
async def sqlite(folder: Path) -> AsyncIterator[Store]:
    file = folder / "store.db"
    yield Store(str(file), partial(_locked, file))


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    with closing(sqlite3.connect(file, timeout=30)) as db:
        db.execute("BEGIN EXCLUSIVE")
        yield


@asynccontextmanager
async def redis(folder: Path) -> AsyncIterator[Store]:
    async with subjects.redis(folder) as server:
        yield Store(subjects.redis_url(server), partial(_frozen, server.pids[0]))


@contextmanager
def _frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


STORES = {"sqlite": sqlite, "redis": redis}
