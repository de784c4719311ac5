"""The store as one SQLite file, which any number of processes on a machine can share.

Statements run on the event loop: each takes less time than handing it to a thread would.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, compress
from pathlib import Path
from typing import Any, TypeVar

from llmguard_proxy.domain import State, UserError
from llmguard_proxy.store.interface import (
    COUNTER_SECONDS,
    DEADLINE_SECONDS,
    FORMAT,
    LARGEST,
    Change,
    Listing,
    StoreError,
)

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"LLMG")

# Rows that one statement names or sweeps. Old builds of SQLite allow 999 parameters.
BATCH = 300

# Between tries at a locked file. Most locks last well under a millisecond.
LONGEST_PAUSE = 0.05

# While the event loop has other work, changes wait up to this long to share a transaction.
GATHER_SECONDS = 0.005
# On a slow machine every turn of the loop looks busy, so the turns are counted too.
GATHER_TURNS = 12
# A turn shorter than this had no work.
EMPTY_TURN_SECONDS = 30e-6

# Another process may be creating the same file, and no call is waiting yet.
OPENING_SECONDS = 5

# Records have no index on `expires`: every commit would pay for it, to speed up a rare sweep.
# They have a rowid because without one a record over a quarter of a page spills onto another.
SCHEMA = (
    "CREATE TABLE records (key TEXT PRIMARY KEY, expires REAL, value)",
    "CREATE TABLE listings (key TEXT PRIMARY KEY, expires REAL, state, seen) WITHOUT ROWID",
    "CREATE INDEX listings_by_time ON listings (seen)",
    "CREATE INDEX listings_by_state ON listings (state, seen, expires)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

LIST = "INSERT OR REPLACE INTO listings VALUES (?, ?, ?, ?)"
ADD = """INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (key)
    DO UPDATE SET expires = ?2, value = CAST(value * (expires > ?4) + ?3 AS INTEGER)"""


async def open_sqlite(path: Path) -> "SqliteStore":
    try:
        db = _connect(path)
        try:
            await _when_unlocked(OPENING_SECONDS, _prepare, db, path)
        except BaseException:
            db.close()
            raise
    except (OSError, RuntimeError, sqlite3.Error, StoreError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.__cause__ or error
        raise UserError(f"Cannot open the store {path}: {cause}. Check store.url.") from error
    return SqliteStore(db)


class SqliteStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._queued: list[tuple[Change, asyncio.Future[bool | None]]] = []

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        work = _read if len(keys) <= BATCH else _read_many
        return await _when_unlocked(DEADLINE_SECONDS, work, self._db, keys)

    async def commit(self, change: Change) -> bool:
        loop = asyncio.get_running_loop()
        if not self._queued:
            began = time.perf_counter()
            loop.call_soon(self._gather, began, began, 1)
        outcome: asyncio.Future[bool | None] = loop.create_future()
        self._queued.append((change, outcome))
        if (written := await outcome) is not None:
            return written
        return (await _when_unlocked(DEADLINE_SECONDS, _commit, self._db, [change]))[0]

    def _gather(self, began: float, last_turn: float, turns: int) -> None:
        now = time.perf_counter()
        is_busy = now - last_turn > EMPTY_TURN_SECONDS
        if is_busy and turns < GATHER_TURNS and now - began < GATHER_SECONDS:
            asyncio.get_running_loop().call_soon(self._gather, began, now, turns + 1)
        else:
            self._commit_queued()

    def _commit_queued(self) -> None:
        """After a failure each change is tried alone, to wait for a lock or meet its own error."""
        queued = [each for each in self._queued if not each[1].cancelled()]
        self._queued = []
        results: Sequence[bool | None] = [None] * len(queued)
        with suppress(Exception):
            results = _commit(self._db, [change for change, _ in queued])
        for (_, outcome), written in zip(queued, results, strict=True):
            outcome.set_result(written)

    async def recent(self, state: State | None, before: int | None, limit: int) -> list[Listing]:
        rows = await self._run(
            f"""SELECT key, state, seen FROM listings
            WHERE {"state = ?1 AND" if state else ""} seen < coalesce(?2, 1e999) AND expires > ?3
            ORDER BY seen DESC LIMIT ?4""",
            *(state, before, time.time(), limit),
        )
        return [Listing(*row) for row in rows]

    async def count(self) -> dict[State, int]:
        query = "SELECT state, count(*) FROM listings WHERE expires > ? GROUP BY state"
        return {"active": 0, "stopped": 0, **dict(await self._run(query, time.time()))}

    async def sweep(self) -> None:
        await self._sweep("records")
        await self._sweep("listings")

    async def close(self) -> None:
        self._db.close()

    async def _sweep(self, table: str) -> None:
        batch = f"SELECT key, expires FROM {table} WHERE key > ? ORDER BY key LIMIT {BATCH}"
        survey = f"SELECT max(key), min(expires) FROM ({batch})"
        delete = f"DELETE FROM {table} WHERE key > ? AND key <= ? AND expires <= ?"
        after, now = "", time.time()
        while True:
            [(last, soonest)] = await self._run(survey, after)
            if last is None:
                return
            if soonest <= now:
                await self._run(delete, after, last, now)
            after = last
            await asyncio.sleep(0)

    async def _run(self, statement: str, *values: object) -> list[Any]:
        return await _when_unlocked(
            DEADLINE_SECONDS, lambda: self._db.execute(statement, values).fetchall()
        )


async def _when_unlocked(seconds: float, work: Callable[..., T], *arguments: object) -> T:
    """Do the work, waiting for another process's lock here, where other calls can go on."""
    pause = 0.001
    while True:
        try:
            return work(*arguments)
        except (sqlite3.Error, OverflowError) as error:
            if not _is_lock(error) or seconds < pause:
                raise StoreError(f"SQLite: {error}") from error
        await asyncio.sleep(pause)
        # Pauses are counted, not the clock: a stall in this process is no fault of the store's.
        seconds, pause = seconds - pause, min(pause * 1.5, LONGEST_PAUSE)


def _is_lock(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _connect(path: Path) -> sqlite3.Connection:
    path = path.expanduser().absolute()
    with suppress(FileExistsError):
        path.parent.mkdir(mode=0o700, parents=True)
    # Never open a file that exists: closing it would drop every lock that this process has on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return sqlite3.connect(path, timeout=0, isolation_level=None)


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    if _is_blank(db, path):
        db.execute("PRAGMA page_size = 2048")  # a commit writes whole pages, and most records fit
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _is_blank(db, path):  # still, now that no other process can fill it
                for statement in SCHEMA:
                    db.execute(statement)
    # A commit then survives the death of the process without waiting for the disk.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA wal_autocheckpoint = 8000")  # pages: 16 MB, so few are copied twice


def _is_blank(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is yet to be made a store. One that cannot be used is refused."""
    [(application, version, tables)] = db.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    )
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise UserError(f"{path} is another program's database. Set store.url to a new file.")
    if version > FORMAT:
        raise UserError(
            f"{path} was written by a newer llmguard-proxy (format {version}; this one reads "
            f"{FORMAT}). Upgrade, or set store.url to a new file."
        )
    return False


def _read(db: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    found = dict(db.execute(_select(len(keys)), (*keys, time.time()))) if keys else {}
    return list(map(found.get, keys))


@cache
def _select(count: int) -> str:
    """A join, since `key IN (…)` builds a temporary table each time."""
    return f"""SELECT key, CAST(value AS BLOB) FROM (VALUES {",".join(["(?)"] * count)})
        CROSS JOIN records ON key = column1 WHERE expires > ?"""


@cache
def _upsert(count: int) -> str:
    """OR FAIL spares it a journal of its own: an error undoes the whole transaction anyway."""
    return f"""INSERT OR FAIL INTO records VALUES {",".join(["(?, ?, ?)"] * count)}
        ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, value = excluded.value"""


def _read_many(db: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    with db:
        db.execute("BEGIN")
        return _read_batches(db, keys)


def _read_batches(db: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    values = []
    for at in range(0, len(keys), BATCH):
        values += _read(db, keys[at : at + BATCH])
    return values


def _commit(db: sqlite3.Connection, changes: Sequence[Change]) -> list[bool]:
    results = []
    with db:
        db.execute("BEGIN IMMEDIATE")
        keys = [key for change in changes for key in change.expect]
        values = dict(zip(keys, _read_batches(db, keys), strict=True))
        for change in changes:
            results.append(unmoved := change.expect.items() <= values.items())
            if unmoved:
                values.update(change.put)
        _write(db, compress(changes, results), time.time())
    return results


def _write(db: sqlite3.Connection, changes: Iterable[Change], now: float) -> None:
    rows: dict[str, tuple[str, float, bytes]] = {}
    adds: dict[str, int] = {}
    for change in changes:
        expires = now + change.keep_seconds
        for key, value in change.put.items():
            if value is None:
                rows.pop(key, None)
                db.execute("DELETE FROM records WHERE key = ?", (key,))
            else:
                rows[key] = key, expires, value
        for key, amount in change.add.items():
            adds[key] = adds.get(key, 0) + amount
        if listing := change.listing:
            db.execute(LIST, (listing.id, expires, listing.state, listing.seen))
    values = list(chain.from_iterable(rows.values()))
    for at in range(0, len(values), 3 * BATCH):
        some = values[at : at + 3 * BATCH]
        db.execute(_upsert(len(some) // 3), some)
    for key, amount in adds.items():
        db.execute(ADD, (key, now + COUNTER_SECONDS, min(amount, LARGEST), now))
