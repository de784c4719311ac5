"""The store as one SQLite file, which any number of processes on a machine can share.

Statements run on the event loop: each takes less time than handing it to a thread would.
"""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import State, UserError
from llmguard_proxy.store import format_1, sqlite_ledger
from llmguard_proxy.store.interface import (
    COUNTER_SECONDS,
    DEADLINE_SECONDS,
    FORMAT,
    LARGEST,
    UNREADABLE,
    Change,
    Damaged,
    Listing,
    NoStore,
    StoreError,
)
from llmguard_proxy.store.ledger import Batches

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"LLMG")

# A sweep lets other calls run after this many rows.
BATCH = 300

# Older versions of SQLite take 999 values in a statement.
KEYS_PER_QUERY = 500

# The most seconds between tries at a locked file. Most locks last well under a millisecond.
LONGEST_PAUSE = 0.05

# Opening waits this long for a lock, since another process may be creating the same file.
OPENING_SECONDS = 5

# The write-ahead log may grow to this, so that few pages are copied twice. On a disk that is nearly
# full it gets only a share of what is free, since emptying it takes room in the main file.
PAGE_BYTES = 2048  # a commit writes whole pages, and most records fit in one
MAX_LOG_BYTES = 8000 * PAGE_BYTES
LOG_SHARE = 1 / 4
COMMITS_BETWEEN_FITS = 50

# Records have no index on `expires`: every commit would pay for it, to speed up a rare sweep.
# They have a rowid because without one a record over a quarter of a page spills onto another.
SCHEMA = (
    "CREATE TABLE records (key TEXT PRIMARY KEY, expires REAL, value)",
    "CREATE TABLE listings (key TEXT PRIMARY KEY, expires REAL, state, seen) WITHOUT ROWID",
    "CREATE INDEX listings_by_time ON listings (seen)",
    "CREATE INDEX listings_by_state ON listings (state, seen, expires)",
    sqlite_ledger.CREATE,
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

READ = """SELECT key, CAST(value AS BLOB) FROM (VALUES {})
    CROSS JOIN records ON key = column1 AND expires > ?"""
PUT = """INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (key)
    DO UPDATE SET expires = ?2, value = ?3"""
LIST = "INSERT OR REPLACE INTO listings VALUES (?, ?, ?, ?)"
ADD = """INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (key)
    DO UPDATE SET expires = ?2, value = CAST(value * (expires > ?4) + ?3 AS INTEGER)"""


async def open_sqlite(path: Path, settings: Settings) -> "SqliteStore":
    return await _open(path, _connect, partial(_prepare, settings))


async def open_existing_sqlite(path: Path, *, read_only: bool) -> "SqliteStore":
    def check(db: sqlite3.Connection, path: Path) -> None:
        if _is_blank(db, path):
            raise NoStore(f"there is no store in {path}")
        db.execute(f"PRAGMA query_only = {read_only}")

    return await _open(path, _connect_existing, check)


async def _open(
    path: Path,
    connect: Callable[[Path], sqlite3.Connection],
    prepare: Callable[[sqlite3.Connection, Path], None],
) -> "SqliteStore":
    try:
        db = connect(path)
        try:
            await _when_unlocked(OPENING_SECONDS, prepare, db, path)
        except BaseException:
            db.close()
            raise
    except (OSError, RuntimeError, sqlite3.Error, StoreError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.__cause__ or error
        raise UserError(f"Cannot open the store {path}: {cause}. Check store.url.") from error
    return SqliteStore(db, path)


class SqliteStore:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._folder, self._commits = db, path.expanduser().resolve().parent, 0

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return await _when_unlocked(DEADLINE_SECONDS, _read, self._db, keys)

    async def commit(self, change: Change) -> bool:
        if self._commits % COMMITS_BETWEEN_FITS == 0:
            _fit_log(self._db, self._folder)
        self._commits += 1
        try:
            return await _when_unlocked(DEADLINE_SECONDS, _commit, self._db, change)
        except StoreError as error:
            # SQLite empties its log only after a commit, which a log with no room never allows.
            if _is(error.__cause__, "SQLITE_FULL", "SQLITE_IOERR"):
                with suppress(sqlite3.Error):
                    self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            raise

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

    def ledger(self, start: int, end: int) -> Batches:
        return sqlite_ledger.read(self._run, start, end)

    async def sweep(self) -> None:
        await self._sweep("records")
        await self._sweep("listings")
        await self._sweep("ledger")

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
    """Do the work, and try again for up to `seconds` while another process holds the lock."""
    pause = 0.001
    while True:
        try:
            return work(*arguments)
        except (sqlite3.Error, OverflowError) as error:
            if _is(error, "SQLITE_CORRUPT"):
                raise Damaged(f"SQLite: {error}") from error
            if not _is(error, "SQLITE_BUSY") or seconds < pause:
                raise StoreError(f"SQLite: {error}") from error
        await asyncio.sleep(pause)
        # Only our own pauses count, so that a stall of this process is not blamed on the store.
        seconds, pause = seconds - pause, min(pause * 1.5, LONGEST_PAUSE)


def _is(error: BaseException | None, *codes: str) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(codes)


def _connect(path: Path) -> sqlite3.Connection:
    path = path.expanduser().absolute()
    with suppress(FileExistsError):
        path.parent.mkdir(mode=0o700, parents=True)
    # Never open a file that exists: closing it would drop every lock that this process has on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return sqlite3.connect(path, timeout=0, isolation_level=None)


def _connect_existing(path: Path) -> sqlite3.Connection:
    path = path.expanduser().absolute()
    if not path.exists():
        raise NoStore(f"there is no store at {path}")
    # Even a reader opens it as `rw`: with `ro`, SQLite leaves its -wal and -shm files behind.
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)


def _prepare(settings: Settings, db: sqlite3.Connection, path: Path) -> None:
    if _is_blank(db, path):
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _is_blank(db, path):  # Another process may have filled it before we got the lock.
                for statement in SCHEMA:
                    db.execute(statement)
    # A commit then survives the death of the process without waiting for the disk.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    if _format(db) == 1:
        _migrate(db, settings)


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: sqlite3.Connection, settings: Settings) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if _format(db) == 1:  # Another process may have migrated it before we got the lock.
            now = time.time()
            keys = [*format_1.counters(settings, now)]
            values = dict(zip(keys, _values(db, keys, now), strict=True))
            db.execute(sqlite_ledger.CREATE)
            _write(db, format_1.migration(values, settings, now), now)
            db.execute(f"PRAGMA user_version = {FORMAT}")


def _fit_log(db: sqlite3.Connection, folder: Path) -> None:
    """Limit the write-ahead log to what the disk has room for."""
    with suppress(OSError, sqlite3.Error):  # the commit that follows reports any real trouble
        size = min(MAX_LOG_BYTES, int(shutil.disk_usage(folder).free * LOG_SHARE))
        db.execute(f"PRAGMA wal_autocheckpoint = {max(1, size // PAGE_BYTES)}")
        # The log always runs a little past its checkpoint, and is cut back only if well past it.
        db.execute(f"PRAGMA journal_size_limit = {size * 2}")


def _is_blank(db: sqlite3.Connection, path: Path) -> bool:
    """Tell whether the file is empty. Refuse another program's database, or a newer format."""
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
    if len(keys) > KEYS_PER_QUERY:  # Several queries see one instant only inside a transaction.
        db.execute("BEGIN")
    try:
        return _values_if_whole(db, keys, time.time())
    finally:
        db.rollback()  # SQLite refuses to commit a transaction that has met a damaged page


def _values_if_whole(db: sqlite3.Connection, keys: Sequence[str], now: float) -> list[bytes | None]:
    try:
        return _values(db, keys, now)
    except sqlite3.DatabaseError as error:
        if not _is(error, "SQLITE_CORRUPT"):
            raise
    if len(keys) == 1:
        return [UNREADABLE]
    return [value for key in keys for value in _values_if_whole(db, [key], now)]


def _values(db: sqlite3.Connection, keys: Sequence[str], now: float) -> list[bytes | None]:
    found: dict[str, bytes] = {}
    for start in range(0, len(keys), KEYS_PER_QUERY):
        some = keys[start : start + KEYS_PER_QUERY]
        found.update(db.execute(_read_query(len(some)), (*some, now)))
    return list(map(found.get, keys))


@cache
def _read_query(keys: int) -> str:
    return READ.format(", ".join(["(?)"] * keys))


def _commit(db: sqlite3.Connection, change: Change) -> bool:
    with db:
        db.execute("BEGIN IMMEDIATE")
        now = time.time()
        if _values(db, [*change.expect], now) != [*change.expect.values()]:
            return False
        _write(db, change, now)
    return True


def _write(db: sqlite3.Connection, change: Change, now: float) -> None:
    expires = now + change.keep_seconds
    for key, value in change.put.items():
        if value is None:
            db.execute("DELETE FROM records WHERE key = ?", (key,))
        else:
            db.execute(PUT, (key, expires, value))
    for key, amount in change.add.items():
        until = now + change.keep_counters.get(key, COUNTER_SECONDS)
        db.execute(ADD, (key, until, min(amount, LARGEST), now))
    if listing := change.listing:
        db.execute(LIST, (listing.id, expires, listing.state, listing.seen))
    if change.ledger:
        sqlite_ledger.write(db, change, now)
