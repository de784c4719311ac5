"""Records read from the store and changed in memory, to be written back as one change."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import filterfalse
from typing import Any, TypeVar

from msgspec.json import Decoder, encode

from llmguard_proxy.sessions.outage import Breaker
from llmguard_proxy.sessions.records import Entry, Session, entry_key, session_key
from llmguard_proxy.store.interface import Change, Listing, StoreError

Record = TypeVar("Record")
Loaded = dict[str, bytes | None]

# Moving a session in the list costs an index update, so a busy one is moved only this often.
RELIST_SECONDS = 5

_decoder: Callable[..., Decoder[Any]] = cache(Decoder)


class Draft:
    def __init__(self, breaker: Breaker, keep_seconds: float) -> None:
        self._breaker = breaker
        self._keep_seconds = keep_seconds
        self.forget()

    def forget(self) -> None:
        self._stored: Loaded = {}
        self._records: dict[str, Any] = {}
        self._change = Change(self._keep_seconds)

    async def load(self, keys: Iterable[str]) -> None:
        if missing := [*filterfalse(self._stored.__contains__, keys)]:
            try:
                values = await self._breaker.working().read(missing)
            except StoreError as error:
                self._breaker.fault = str(error)
                raise
            self._stored.update(zip(missing, values, strict=True))

    def hand_over(self, session: str, thread: str) -> Loaded | None:
        """The records under these two keys as they are stored, for a later draft to start from."""
        stored = self._stored
        if session in stored and thread in stored:
            return {session: stored[session], thread: stored[thread]}
        return None

    def take_over(self, loaded: Loaded) -> None:
        self._stored |= loaded

    def get(self, key: str, kind: type[Record]) -> Record | None:
        """The loaded record; the same object each time."""
        if key not in self._records:
            raw = self._stored[key]
            self._records[key] = None if raw is None else _decoder(kind).decode(raw)
        record: Record | None = self._records[key]
        return record

    def put(self, key: str, record: object) -> None:
        """Write the record as it is by the time of the commit. None deletes it."""
        self._records[key] = record
        self._change.put[key] = None  # until `commit` encodes it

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
        change, self._change = self._change, Change(self._keep_seconds)
        put, records = change.put, self._records
        for key in put:
            if (record := records[key]) is not None:
                put[key] = encode(record)
        written = False
        try:
            written = await self._breaker.working().commit(change)
        except StoreError as error:
            self._breaker.fault = str(error)
            raise
        finally:
            if written:
                self._stored |= put
            else:
                self.forget()
        return written
