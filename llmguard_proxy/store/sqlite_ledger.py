"""The ledger as a SQLite table. A row's key is its hour, and then its labels as JSON."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.json import Decoder, encode

from llmguard_proxy.store.interface import LARGEST, Change, StoreError
from llmguard_proxy.store.ledger import (
    MAX_ROWS,
    NO_LEDGER,
    ROWS_PER_READ,
    Batches,
    Figures,
    Labels,
)

HOUR_DIGITS = 12
LABELS = Decoder(Labels)
COLUMNS = ", ".join(Figures._fields)

CREATE = f"CREATE TABLE ledger (key TEXT PRIMARY KEY, expires REAL, {COLUMNS}) WITHOUT ROWID"
# A sum that overflows becomes a float, which the cast turns into the largest integer.
SUMS = ", ".join(f"{name} = CAST({name} + ? AS INTEGER)" for name in Figures._fields)
ADD = f"UPDATE ledger SET {SUMS}, expires = ? WHERE key = ?"
BEGIN_ROW = f"INSERT OR IGNORE INTO ledger VALUES (?, 0{', 0' * len(Figures._fields)})"
COUNT = "SELECT count(*) FROM ledger WHERE key > ?1 AND key < ?1 || '~'"
READ = f"""SELECT key, {COLUMNS} FROM ledger WHERE key > ? AND key < ? AND expires > ?
    ORDER BY key LIMIT {ROWS_PER_READ}"""


def write(db: sqlite3.Connection, change: Change, now: float) -> None:
    for (hour, labels), figures in change.ledger.items():
        amounts: Sequence[int] = figures
        if max(map(abs, figures)) > LARGEST:
            amounts = [max(-LARGEST, min(figure, LARGEST)) for figure in figures]
        values = *amounts, now + change.keep_ledger
        if not db.execute(ADD, (*values, _prefix(hour) + labels.as_json())).rowcount:
            db.execute(ADD, (*values, _begin_row(db, hour, labels)))


def _begin_row(db: sqlite3.Connection, hour: int, labels: Labels) -> str:
    """Make the row for these labels, or the one for its client's excess, and give its key."""
    [(rows,)] = db.execute(COUNT, (f"{_prefix(hour)}[{encode(labels.client).decode()},",))
    key = _prefix(hour) + (labels if rows < MAX_ROWS else labels.as_excess()).as_json()
    db.execute(BEGIN_ROW, (key,))
    return key


async def read(run: Callable[..., Awaitable[list[Any]]], start: int, end: int) -> Batches:
    if await run("PRAGMA user_version") == [(1,)]:
        raise StoreError(NO_LEDGER)
    after = _prefix(start)
    while rows := await run(READ, after, _prefix(end), time.time()):
        yield [
            (int(key[:HOUR_DIGITS]), LABELS.decode(key[HOUR_DIGITS:]), Figures._make(figures))
            for key, *figures in rows
        ]
        after = rows[-1][0]
        await asyncio.sleep(0)


def _prefix(hour: int) -> str:
    return f"{hour:0{HOUR_DIGITS}}"
