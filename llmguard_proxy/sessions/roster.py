"""Finds, sorts and counts sessions. It only reads. Every method may raise StoreError."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import DecodeError, Struct

from llmguard_proxy.domain import State
from llmguard_proxy.sessions.gate import Gate
from llmguard_proxy.sessions.standing import Standing, read_listed, standing_of
from llmguard_proxy.sessions.state.records import Wait, session_key
from llmguard_proxy.sessions.state.transaction import RELIST_SECONDS, Transaction
from llmguard_proxy.store.interface import Damaged, Listing

# Sessions are read this many at a time, and calls get their turn in between.
BATCH = 200

# A count that took longer than this is reused, for so many times as long as it took.
SLOW_COUNT_SECONDS, COUNT_REUSE = 0.05, 30


class Filter(Struct, frozen=True, kw_only=True):
    state: State | None = None
    search: str = ""
    client: str | None = None
    since: float = 0.0
    attention: bool = False  # only those that are waiting or suspect


class Names(Struct):
    name: str = ""
    project: str = ""


class Brief(Struct):
    """The part of a session's record that filters and sorts need. It is quick to decode."""

    id: str
    seen: float
    client: str = ""
    job: Names | None = None
    cost: int = 0
    tokens: int = 0
    waits: dict[str, Wait] = {}
    suspect: str = ""


# Each session's id, with the cursor of the page that would begin after it.
Ranked = Sequence[tuple[str, int]]


class Roster:
    def __init__(self, gate: Gate) -> None:
        self._db, self._pricer = gate.db, gate.pricer
        self._counts: dict[State, int] = {}
        self._counts_until = 0.0
        self._counting = asyncio.Lock()

    async def page(
        self, wanted: Filter, sort: Literal["seen", "spend"], cursor: int | None, limit: int
    ) -> tuple[list[Standing], int | None]:
        """Give a page of sessions, newest or dearest first, and the cursor of the next page."""
        found: list[tuple[Standing, int]] = []
        ranks = self._newest if sort == "seen" else self._dearest
        async for batch in ranks(wanted, cursor):
            for start in range(0, len(batch), limit + 1):
                cursors = dict(batch[start : start + limit + 1])
                standings = await self._standings([*cursors])
                found += [(s, cursors[s.session.id]) for s in standings if _fits(s, wanted)]
                if len(found) > limit:
                    return [standing for standing, _ in found[:limit]], found[limit - 1][1]
        return [standing for standing, _ in found], None

    async def count(self) -> dict[State, int]:
        """Count the sessions by state. One whose limit has lifted since its stop is active."""
        async with self._counting:
            if (began := time.monotonic()) >= self._counts_until:
                total, stopped = sum((await self._db.store.count()).values()), 0
                async for listings in self._listings("stopped", None):
                    standings = await self._standings([each.id for each in listings])
                    stopped += sum(standing.state == "stopped" for standing in standings)
                self._counts = {"active": max(0, total - stopped), "stopped": stopped}
                took = time.monotonic() - began
                self._counts_until = began + took * COUNT_REUSE if took > SLOW_COUNT_SECONDS else 0
        return self._counts

    async def _newest(self, wanted: Filter, before: int | None) -> AsyncIterator[Ranked]:
        async for batch in self._scan(wanted, before):
            yield [(brief.id, place) for brief, place in batch]

    async def _dearest(self, wanted: Filter, skip: int | None) -> AsyncIterator[Ranked]:
        spent = []
        async for batch in self._scan(wanted, None):
            spent += [(brief.cost, brief.tokens, brief.id) for brief, _ in batch]
        spent.sort(reverse=True)
        yield [(id, rank) for rank, (_, _, id) in enumerate(spent, 1)][skip:]

    async def _scan(
        self, wanted: Filter, before: int | None
    ) -> AsyncIterator[list[tuple[Brief, int]]]:
        """Yield the sessions that may fit, newest first, each with its place in the list."""
        # A raised limit frees a session without a write, so "active" cannot trust the listing.
        listed: State | None = "stopped" if wanted.state == "stopped" else None
        oldest = (wanted.since - RELIST_SECONDS) * 1_000_000
        async for listings in self._listings(listed, before):
            places = {session_key(each.id): each.seen for each in listings}
            await (tx := self._db.begin()).load(places)
            briefs = ((_brief(tx, key), place) for key, place in places.items())
            yield [(brief, place) for brief, place in briefs if brief and _may_fit(brief, wanted)]
            if listings[-1].seen < oldest:
                return

    async def _listings(
        self, state: State | None, before: int | None
    ) -> AsyncIterator[list[Listing]]:
        while listings := await self._db.store.recent(state, before, BATCH):
            yield listings
            before = listings[-1].seen
            await asyncio.sleep(0)

    async def _standings(self, ids: Sequence[str]) -> list[Standing]:
        await (tx := self._db.begin()).load(map(session_key, ids))
        standings = []
        for id in ids:
            with suppress(Damaged, DecodeError):
                if session := await read_listed(tx, id):
                    standings.append(await standing_of(tx, self._pricer, session))
        await asyncio.sleep(0)
        return standings


def _brief(tx: Transaction, key: str) -> Brief | None:
    """Give None for a damaged session, so that the others can still be listed."""
    with suppress(Damaged, DecodeError):
        return tx.get(key, Brief)
    return None


def _may_fit(brief: Brief, wanted: Filter) -> bool:
    if brief.seen < wanted.since or wanted.client not in (None, brief.client):
        return False
    if wanted.attention and not (brief.waits or brief.suspect):
        return False
    names = [brief.id, brief.client, *((brief.job.name, brief.job.project) if brief.job else ())]
    return wanted.search.lower() in "\n".join(names).lower()


def _fits(standing: Standing, wanted: Filter) -> bool:
    needs_attention = standing.wait or standing.suspect
    return wanted.state in (None, standing.state) and bool(needs_attention or not wanted.attention)
