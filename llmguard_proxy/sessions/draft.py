"""Records read from the store and changed in memory, to be written back as one change."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from llmguard_proxy.sessions.outage import Breaker
from llmguard_proxy.sessions.records import Entry, Session, entry_key, session_key
from llmguard_proxy.store.interface import Change, Listing

Record = TypeVar("Record")
Loaded = dict[str, bytes | None]

# Moving a session in the list costs an index update, so a busy one is moved only this often.
RELIST_SECONDS = 5


class Draft:
    def __init__(self, store: Breaker, keep_seconds: float) -> None:
        self._store = store
        self._keep_seconds = keep_seconds
        self.forget()

    def forget(self) -> None:
        self._stored: Loaded = {}
        self._records: dict[str, Any] = {}
        self._dirty: set[str] = set()
        self._change = Change(self._keep_seconds)

    async def load(self, keys: Iterable[str]) -> None:
        if missing := [key for key in keys if key not in self._stored]:
            self._stored.update(zip(missing, await self._store.read(missing), strict=True))

    def hand_over(self, *keys: str) -> Loaded:
        """As stored, for a later draft to start from. Empty unless all of them are loaded."""
        return {key: self._stored[key] for key in keys} if self._stored.keys() >= {*keys} else {}

    def take_over(self, loaded: Loaded) -> None:
        self._stored.update(loaded)

    def get(self, key: str, kind: type[Record]) -> Record | None:
        """The loaded record; the same object each time."""
        if key not in self._records:
            raw = self._stored[key]
            self._records[key] = None if raw is None else msgspec.json.decode(raw, type=kind)
        record: Record | None = self._records[key]
        return record

    def put(self, key: str, record: object) -> None:
        """Write the record as it is by the time of the commit. None deletes it."""
        self._records[key] = record
        self._dirty.add(key)

    def swap(self, key: str, record: object) -> None:
        """Like `put`, but the commit fails if someone has changed the key since it was loaded."""
        self.put(key, record)
        self._change.expect[key] = self._stored[key]

    def add(self, key: str, amount: int) -> None:
        if amount:
            self._change.add[key] = self._change.add.get(key, 0) + amount

    def swap_session(self, session: Session, *, relist: bool = False) -> None:
        """A session's other records are written only with it, so this one swap guards them all."""
        if relist or session.seen - session.listed >= RELIST_SECONDS:
            session.listed = session.seen
            seen = round(session.seen * 1_000_000)
            self._change.listing = Listing(
                session.id, "stopped" if session.stop else "active", seen
            )
        self.swap(session_key(session.id), session)

    def add_entry(self, session: Session, entry: Entry) -> None:
        self.put(entry_key(session.id, session.entries), entry)
        session.entries += 1

    async def commit(self) -> bool:
        """False if another writer came first. The draft is then empty, to be loaded again."""
        change = self._change
        for key in self._dirty:
            record = self._records[key]
            change.put[key] = None if record is None else msgspec.json.encode(record)
        written = False
        try:
            written = await self._store.commit(change)
        finally:
            if not written:
                self.forget()
        if written:
            self._stored.update(change.put)
            self._dirty, self._change = set(), Change(self._keep_seconds)
        return written
