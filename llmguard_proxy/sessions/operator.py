"""What an operator can see of sessions, and do to them. Every method may raise StoreError."""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from llmguard_proxy.domain import State, Usage, Verdict
from llmguard_proxy.events import Noticed
from llmguard_proxy.sessions import telling
from llmguard_proxy.sessions.books import spent_today
from llmguard_proxy.sessions.decision import (
    OF_A_RUN,
    OPERATOR_STOP,
    Facts,
    is_enforced,
    is_reached,
    run_verdicts,
    standing_verdicts,
    stop,
)
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.holds import held_in
from llmguard_proxy.sessions.ledger import Ledger
from llmguard_proxy.sessions.records import (
    TIMELINE_ENTRIES,
    Entry,
    Session,
    Stop,
    Thread,
    entry_key,
    session_key,
    thread_key,
)
from llmguard_proxy.sessions.wording import way_on
from llmguard_proxy.store.interface import Store

# A filter goes through the list of sessions in pages of this size.
SEARCH_PAGE = 2000

MANY_SESSIONS = 10_000
COUNT_REUSE_SECONDS = 5


class Standing(Struct, kw_only=True):
    """A session as it stands under today's settings."""

    session: Session
    stop: Stop | None  # None once the limit that stopped it has been raised or lifted
    way_on: str
    unlimited: bool
    profile: str | None
    token_limit: int | None
    cost_limit: int | None
    call_limit: int | None
    step_limit: int | None
    in_flight: int
    held_tokens: int

    @property
    def state(self) -> State:
        return "stopped" if self.stop else "active"

    @property
    def cost(self) -> int | None:
        return None if self.session.unpriced_calls else self.session.cost


# Within the class, `list` is a method.
Page = tuple[list[Standing], int | None]
Threads = list[Thread]
Entries = list[Entry]
Notices = list[Noticed]


class Operator:
    def __init__(self, ledger: Ledger, store: Store) -> None:
        self._ledger, self._books, self._store = ledger, ledger.books, store
        self._counts: dict[State, int] = {}
        self._counts_until = 0.0

    async def get(self, id: str) -> Standing | None:
        return next(iter(await self._standings([id])), None)

    async def list(
        self,
        *,
        state: State | None = None,
        search: str = "",
        client: str | None = None,
        before: int | None = None,
        limit: int = 50,
    ) -> Page:
        """Newest first, with the `before` of the next page."""
        found = []
        # A raised limit frees a session without a write, so "active" cannot trust the listing.
        listed: State | None = "stopped" if state == "stopped" else None
        size = SEARCH_PAGE if search else limit + 1
        while listings := await self._store.recent(listed, before, size):
            seen = {each.id: each.seen for each in listings if search.lower() in each.id.lower()}
            ids = [*seen]
            for start in range(0, len(ids), limit + 1):
                for standing in await self._standings(ids[start : start + limit + 1]):
                    if state in (None, standing.state) and client in (
                        None,
                        standing.session.client,
                    ):
                        found.append((standing, seen[standing.session.id]))
                if len(found) > limit:
                    return [standing for standing, _ in found[:limit]], found[limit - 1][1]
            before = listings[-1].seen
            await asyncio.sleep(0)
        return [standing for standing, _ in found], None

    async def threads(self, id: str) -> Threads:
        """The latest few. One that was compacted shows once, as its heir."""
        draft, session = await self._load(id)
        keys = [thread_key(id, thread) for thread in session.threads] if session else []
        await draft.load(keys)
        threads = (draft.get(key, Thread) for key in keys)
        return [*{thread.label: thread for thread in threads if thread}.values()]

    async def timeline(self, id: str) -> Entries:
        draft, session = await self._load(id)
        end = session.entries if session else 0
        keys = [entry_key(id, number) for number in range(max(0, end - TIMELINE_ENTRIES), end)]
        await draft.load(keys)
        return [entry for key in keys if (entry := draft.get(key, Entry))]

    async def count(self) -> dict[State, int]:
        """Counting holds up the event loop, so a large count is reused for a while."""
        began = time.monotonic()
        if began >= self._counts_until:
            self._counts = await self._store.count()
            self._counts_until = (
                began + COUNT_REUSE_SECONDS if sum(self._counts.values()) > MANY_SESSIONS else 0
            )
        return self._counts

    async def today(self) -> tuple[int, int]:
        await self._ledger.caught_up()
        spent = (await spent_today(self._books.draft(), [""], time.time()))[""]
        return spent.tokens, spent.cost

    async def stop(self, id: str) -> Standing | None:
        notices: Notices = []

        def change(session: Session) -> str:
            session.stop = Stop("operator", OPERATOR_STOP.finding, session.seen)
            facts = Facts(session=session, rules=self._books.rules(session), today={})
            decision = stop(OPERATOR_STOP, facts, None, session.seen)
            notices[:] = telling.of_limit(facts, decision, session.seen)
            return "An operator stopped the session."

        standing = await self._change(id, change)
        self._ledger.cut(id)
        for notice in notices:
            self._books.report(notice)
        return standing

    async def resume(self, id: str, add_tokens: int = 0, add_cost: int = 0) -> Standing | None:
        def change(session: Session) -> str:
            session.resumes += 1
            session.added_tokens += add_tokens
            session.added_cost += add_cost
            session.stop, session.told_at = None, {}
            telling.rearm(session.told)
            return "An operator resumed the session."

        return await self._change(id, change)

    async def set_unlimited(self, id: str, enabled: bool | None) -> Standing | None:
        def change(session: Session) -> str:
            session.unlimited_by_operator = enabled
            choice = {True: "on", False: "off", None: "back to the session's own choice"}[enabled]
            return f"An operator switched unlimited mode {choice}."

        return await self._change(id, change)

    async def _change(self, id: str, change: Callable[[Session], str]) -> Standing | None:
        while True:
            draft, session = await self._load(id)
            if session is None:
                return None
            earlier, session.seen = session.stop, time.time()
            text = change(session)
            # The list should show at once whether a limit still stops it.
            standing = await self._standing(draft, session, earlier)
            session.stop = standing.stop
            draft.add_entry(session, Entry(session.seen, session.tokens, session.cost, text=text))
            draft.swap_session(session, relist=True)
            if await draft.commit():
                return standing

    async def _load(self, id: str) -> tuple[Draft, Session | None]:
        await self._ledger.caught_up()
        draft = self._books.draft()
        await draft.load([session_key(id)])
        session = draft.get(session_key(id), Session)
        return draft, session if session and session.listed else None

    async def _standings(self, ids: Sequence[str]) -> Sequence[Standing]:
        await self._ledger.caught_up()
        draft = self._books.draft()
        await draft.load([session_key(id) for id in ids])
        sessions = (draft.get(session_key(id), Session) for id in ids)
        return [await self._standing(draft, each) for each in sessions if each and each.listed]

    async def _standing(
        self, draft: Draft, session: Session, lifted: Stop | None = None
    ) -> Standing:
        now, rules = time.time(), self._books.rules(session)
        verdict = None
        if earlier := session.stop or lifted:
            facts = Facts(session=session, rules=rules, today={})
            verdict = await self._what_stops(draft, facts, earlier, now)
        held = held_in(session.leases, now)
        at, thread = (earlier.at, earlier.thread) if earlier else (now, "")
        stop = (
            Stop(verdict.reason, verdict.finding, at, thread, verdict.setting) if verdict else None
        )
        return Standing(
            session=session,
            stop=stop,
            way_on=way_on(verdict, session.id) if verdict else "",
            unlimited=rules.unlimited,
            profile=rules.profile,
            token_limit=rules.caps.tokens,
            cost_limit=rules.caps.cost,
            call_limit=rules.caps.calls,
            step_limit=None if "steps" in rules.lifted else rules.policy.limits.run_steps,
            in_flight=held.calls,
            held_tokens=held.tokens,
        )

    async def _what_stops(
        self, draft: Draft, facts: Facts, earlier: Stop, now: float
    ) -> Verdict | None:
        """Ask the guards again: the settings may have changed since the stop."""
        session = facts.session
        facts.today = await spent_today(draft, facts.rules.daily, now)
        if earlier.setting.startswith("prices."):
            facts.priced = self._books.cost(Usage(), [session.model], "", now) is not None
        verdicts = [*standing_verdicts(facts)]
        if session.stop and earlier.reason in OF_A_RUN:
            key = thread_key(session.id, earlier.thread)
            await draft.load([key])
            thread = draft.get(key, Thread)
            verdicts += run_verdicts(thread, facts.rules) if thread else ()
        return next((v for v in verdicts if is_reached(v) and is_enforced(v, facts.rules)), None)
