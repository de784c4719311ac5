"""Transactions: records are read, changed in memory, and written back whole or not at all."""

import asyncio
import random
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from msgspec import DecodeError
from msgspec.json import decode, encode

from llmguard_proxy.config.models import Settings
from llmguard_proxy.events import Event, Report
from llmguard_proxy.sessions.state.health import Health
from llmguard_proxy.sessions.state.records import (
    Entry,
    Session,
    entry_key,
    receipt_key,
    session_key,
)
from llmguard_proxy.store.interface import UNREADABLE, Change, Damaged, Listing, Store, StoreError
from llmguard_proxy.store.ledger import Figures, Row, total

T = TypeVar("T")

# Moving a session in the list costs an index update, so a busy one is moved only this often.
RELIST_SECONDS = 5

# Several stopped threads may ask in turn, so a refusal's like is looked for this far back.
FOLD_BACK = 16

# A transaction that loses to other processes this often is given up, after about two seconds.
MAX_TRIES = 100
LONGEST_PAUSE = 0.05

# A store that is locked or full can still be read, so only a write shows that it works again.
PROBE = Change(keep_seconds=60, put={"probe": b"1"})


class Contended(StoreError):
    """The store works, but other processes keep changing the same records first."""


class Database:
    """The store as sessions use it. After a failure it fails at once, until `heal` succeeds."""

    def __init__(
        self,
        store: Store,
        settings: Callable[[], Settings],
        report: Report,
        clock: Callable[[], float],
    ) -> None:
        self.store, self.settings, self.report, self.clock = store, settings, report, clock
        self.fault: str | None = None
        self.health = Health(report, clock)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # The events of commits that may or may not have been written, by their receipts' keys.
        self._in_doubt: dict[str, list[Event]] = {}

    def lock(self, key: str) -> asyncio.Lock:
        """Writers of one record take turns, so that only different processes ever clash.

        Pass a session's key, not its name: callers choose names, and could match another lock's.
        """
        return self._locks.setdefault(key, asyncio.Lock())

    def begin(self) -> "Transaction":
        """Begin a transaction that only reads."""
        return Transaction(self)

    async def transact(self, work: Callable[["Transaction"], Awaitable[T]]) -> T:
        """Do the work and commit it. If another process was first, do it again from the start."""
        for lost in range(MAX_TRIES):
            tx = Transaction(self)
            try:
                result = await work(tx)
                if await self._commit(tx):
                    tx.undo.clear()
                    return result
            finally:
                while tx.undo:
                    tx.undo.pop()()
            await asyncio.sleep(random.uniform(0, min(lost / 1000, LONGEST_PAUSE)))
        raise Contended(f"other processes changed the same records first, {MAX_TRIES} times")

    async def heal(self) -> None:
        """Try the store again, and report the events whose commits turn out to have been made."""
        if self.fault is not None:
            with suppress(Damaged):  # which is no outage
                await self.store.commit(PROBE)
            self.fault = None
        self.health.works()
        for receipt in list(self._in_doubt):
            made = False
            with suppress(Damaged):
                made = await self.transact(partial(_was_made, receipt))
            for event in self._in_doubt.pop(receipt, ()):
                if made:
                    self.report(event)

    async def use(
        self, operation: Callable[[Any], Awaitable[T]], argument: Change | list[str]
    ) -> T:
        if self.fault is not None:
            raise StoreError(self.fault)
        try:
            return await operation(argument)
        except Damaged:
            keys = argument.put if isinstance(argument, Change) else argument
            self.health.damaged(_session_of(keys))
            raise
        except StoreError as error:
            self.fault = str(error)
            self.health.failed(self.fault, self.settings().store.on_failure)
            raise

    async def _commit(self, tx: "Transaction") -> bool:
        receipt = receipt_key(secrets.token_hex(8)) if tx.events else ""
        if receipt:
            tx.create(receipt, 1)
        try:
            change = tx.as_change()
            written = not change.put or await self.use(self.store.commit, change)
        except (StoreError, asyncio.CancelledError):
            if receipt:
                self._in_doubt[receipt] = tx.events
            raise
        for event in tx.events if written else ():
            self.report(event)
        return written


class Transaction:
    """One try. It sees one moment and one version of the settings."""

    def __init__(self, db: Database) -> None:
        self._db, self.now, self.settings = db, db.clock(), db.settings()
        self.events: list[Event] = []  # reported once the commit is known to have been made
        self.undo: list[Callable[[], object]] = []  # called, last first, unless it is
        self._stored: dict[str, bytes | None] = {}
        self._records: dict[str, Any] = {}
        days = self.settings.sessions.expire_after_days
        self._change = Change(float("inf") if days is None else days * 86_400)

    async def load(self, keys: Iterable[str]) -> None:
        if missing := [*filterfalse(self._stored.__contains__, keys)]:
            values = await self._db.use(self._db.store.read, missing)
            self._stored.update(zip(missing, values, strict=True))

    def get(self, key: str, kind: type[T]) -> T | None:
        """Give a loaded record; the same object each time."""
        if key not in self._records:
            raw = self._stored[key]
            self._records[key] = None if raw is None else self._decode(key, raw, kind)
        return self._records[key]  # type: ignore[no-any-return]

    async def read(self, key: str, kind: type[T]) -> T | None:
        if key not in self._stored:
            await self.load([key])
        return self.get(key, kind)

    def put(self, key: str, record: object) -> None:
        """Write the record as it is by the time of the commit. None deletes it."""
        self._records[key] = record
        self._change.put[key] = None

    def swap(self, key: str, record: object) -> None:
        """Like `put`, but the commit fails if someone has changed the key since it was loaded."""
        self.put(key, record)
        self._change.expect[key] = self._stored[key]

    def create(self, key: str, record: object) -> None:
        """Like `put`, but the commit fails if the key exists."""
        self.put(key, record)
        self._change.expect[key] = None

    def keep_for_ever(self) -> None:
        self._change.keep_seconds = float("inf")

    def add(self, key: str, amount: int, keep_seconds: float) -> None:
        if amount:
            self._change.keep_counters[key] = keep_seconds
            self._change.add[key] = self._change.add.get(key, 0) + amount

    def add_to_ledger(self, row: Row, figures: Figures) -> None:
        self._change.keep_ledger = self.settings.spend.keep_seconds
        earlier = self._change.ledger.get(row)
        self._change.ledger[row] = total([earlier, figures]) if earlier else figures

    def swap_session(self, session: Session, *, relist: bool = False) -> None:
        """A session's other records are written only with it, so this one swap guards them all."""
        if relist or session.seen - session.listed >= RELIST_SECONDS:
            session.listed, seen = session.seen, round(session.seen * 1_000_000)
            self._change.listing = Listing(
                session.id, "stopped" if session.stop else "active", seen
            )
        self.swap(session_key(session.id), session)

    def add_entry(self, session: Session, entry: Entry) -> None:
        """Add a line to the session's timeline, with its totals as they now stand."""
        entry.tokens, entry.cost = session.tokens, session.cost
        self.put(entry_key(session.id, session.entries), entry)
        session.entries += 1

    async def add_refusal(self, session: Session, entry: Entry) -> None:
        """Like `add_entry`, but one that repeats a refusal at the timeline's end is folded in."""
        if entry.status == 402:
            numbers = range(session.entries - 1, max(0, session.entries - FOLD_BACK) - 1, -1)
            await self.load(keys := [entry_key(session.id, number) for number in numbers])
            for key in keys:
                if (last := self.get(key, Entry)) is None or last.status != 402:
                    break
                if (last.thread, last.reason) == (entry.thread, entry.reason):
                    last.times, last.last_at = last.times + 1, entry.at
                    return self.put(key, last)
        return self.add_entry(session, entry)

    def as_change(self) -> Change:
        for key in self._change.put:
            if (record := self._records[key]) is not None:
                self._change.put[key] = encode(record)
        return self._change

    def _decode(self, key: str, raw: bytes, kind: type[T]) -> T:
        try:
            return decode(raw, type=kind)
        except (DecodeError, UnicodeDecodeError) as error:
            self._db.health.damaged(_session_of([key]))
            # Budgets can judge a call without its other records, but never without its session's.
            if kind is Session or raw == UNREADABLE:
                raise Damaged("a record is damaged") from None
            raise DecodeError("a record is damaged") from error


def _session_of(keys: Iterable[str]) -> str:
    """Give the first session that one of these keys belongs to, or an empty string."""
    for key in keys:
        if found := re.match(r"s:(\d+):", key):
            return key[found.end() :][: int(found[1])]
    return ""


async def _was_made(receipt: str, tx: Transaction) -> bool:
    """Say whether a commit was made. If not, take its receipt's key, so that it never can be."""
    if (made := await tx.read(receipt, int)) is None:
        tx.create(receipt, 0)
    return bool(made)
