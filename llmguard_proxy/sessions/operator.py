"""What an operator can see of a session, and do to it. Every method may raise StoreError."""

from collections.abc import Callable
from datetime import tzinfo

from llmguard_proxy.domain import PICO, Job, Verdict
from llmguard_proxy.events import Acted
from llmguard_proxy.guards.accounts import DAY, Account, Caps
from llmguard_proxy.sessions import tell
from llmguard_proxy.sessions.gate import Gate
from llmguard_proxy.sessions.policy import telling, waiting
from llmguard_proxy.sessions.policy.decision import OF_A_RUN, OPERATOR_STOP, Facts, stop
from llmguard_proxy.sessions.roster import Roster
from llmguard_proxy.sessions.spend.balances import read_balances, read_client
from llmguard_proxy.sessions.standing import (
    Resume,
    Standing,
    read_listed,
    rules_of,
    standing_after_change,
    standing_of,
)
from llmguard_proxy.sessions.state.records import (
    THREAD_ROWS,
    TIMELINE_ENTRIES,
    Entry,
    Session,
    Stop,
    Thread,
    entry_key,
    row_key,
    session_key,
    thread_key,
    with_request,
)
from llmguard_proxy.sessions.state.transaction import Transaction
from llmguard_proxy.store.ledger import Batches

# A subagent's link may lead to another subagent's, though not for ever.
MAX_LINKS = 8

# It changes the session, which stands as the third argument says, and tells what it did.
Action = Callable[[Transaction, Session, Standing], str]


class Operator:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._db = gate, gate.db
        self.roster = Roster(gate)

    @property
    def timezone(self) -> str:
        return self._db.settings().timezone

    async def get(self, id: str) -> Standing | None:
        """Give a session, or for a subagent's id the one that it has joined."""
        tx = self._db.begin()
        for _ in range(MAX_LINKS):
            if (session := await tx.read(session_key(id), Session)) is None:
                break
            if session.listed:
                return await standing_of(tx, self._gate.pricer, session)
            id = session.parent
        return None

    async def threads(self, session: Session) -> list[Thread]:
        """Give the latest conversations. One that was compacted shows once, as it is now."""
        tx, rows = self._db.begin(), range(max(0, session.rows - THREAD_ROWS), session.rows)
        await tx.load(keys := [row_key(session.id, row + 1) for row in rows])
        ids = [*session.threads, *(tx.get(key, str) or "" for key in keys)]
        await tx.load(keys := [thread_key(session.id, id) for id in ids])
        threads = [thread for key in keys if (thread := tx.get(key, Thread))]
        numbered = {thread.row: thread for thread in threads if thread.row}
        # Format 1 numbered no threads, so those are told apart by their labels.
        labels = {thread.label for thread in numbered.values()}
        older = {thread.label: thread for thread in threads if thread.label not in labels}
        return [*older.values(), *(numbered[row] for row in sorted(numbered))]

    async def timeline(self, session: Session) -> list[Entry]:
        tx, end = self._db.begin(), session.entries
        keys = [entry_key(session.id, at) for at in range(max(0, end - TIMELINE_ENTRIES), end)]
        await tx.load(keys)
        return [entry for key in keys if (entry := tx.get(key, Entry))]

    async def today(self) -> tuple[int, int]:
        tx = self._db.begin()
        [spent] = (await read_balances(tx, [Account(period=DAY, zone=tx.settings.zone)])).values()
        return spent.tokens, spent.cost

    def clock(self) -> tuple[float, tzinfo]:
        """Give the time, and the zone that days and months go by."""
        return self._db.clock(), self._db.settings().zone

    def ledger(self, start: int, end: int) -> Batches:
        return self._db.store.ledger(start, end)

    async def stop(self, id: str, by: str = "") -> Standing | None:
        def act(tx: Transaction, session: Session, before: Standing) -> str:
            session.stop = Stop("operator", OPERATOR_STOP.finding, tx.now)
            facts = Facts(session=session, rules=before.rules)
            told = telling.of_limit(facts, stop(OPERATOR_STOP, facts), tx.now)
            tell.mark(session, told)
            tx.events += told.notices
            return "An operator stopped the session."

        standing = await self._change(id, act, by)
        self._gate.cut(id)
        return standing

    async def resume(self, id: str, resume: Resume, by: str = "") -> Standing | None:
        """Add to the budgets and lift the stop. With amounts and no stop, only add."""

        def act(tx: Transaction, session: Session, before: Standing) -> str:
            session.added_tokens += resume.tokens
            session.added_cost += resume.cost
            added = _describe_caps(before.rules.caps, rules_of(session, tx.settings).caps)
            has_amounts = resume.tokens or resume.cost
            if has_amounts:
                session.waits = waiting.without(session.waits, waiting.EVERYONE)
            if resume.seen_stops not in (None, session.stops) and not has_amounts:
                return "An operator's resume lifted nothing, since a newer stop had come."
            if resume.seen_stops not in (None, session.stops) or (has_amounts and not before.stop):
                return f"An operator added budget.{added}"
            session.resumes += 1
            session.waits = {who: wait for who, wait in session.waits.items() if not wait.reason}
            session.stop, session.told, session.told_at = None, telling.rearmed(session.told), {}
            session.suspect = ""
            return f"An operator resumed the session.{added}"

        return await self._change(id, act, by, resume.request_id)

    async def set_unlimited(self, id: str, enabled: bool | None, by: str = "") -> Standing | None:
        def act(tx: Transaction, session: Session, before: Standing) -> str:
            session.unlimited_by_operator = enabled
            choice = {True: "on", False: "off", None: "back to the session's own choice"}[enabled]
            return f"An operator switched unlimited mode {choice}."

        return await self._change(id, act, by)

    async def end_job(self, id: str, job: Job, ended_by: Stop) -> None:
        """Record that `run` ended its job at this stop, even if the job never made a call."""

        async def work(tx: Transaction) -> None:
            session = await tx.read(session_key(id), Session) or Session(id, job.began, tx.now)
            is_counted = session.stop and session.stop.reason == ended_by.reason
            session.stops += not (is_counted or ended_by.reason in OF_A_RUN)
            session.job, session.stop, session.seen = job, ended_by, tx.now
            tx.add_entry(session, Entry(tx.now, 0, 0, text=f"The job ended. {ended_by.finding}"))
            tx.swap_session(session, relist=True)

        async with self._db.lock(session_key(id)):
            await self._db.transact(work)

    async def _change(self, id: str, act: Action, by: str, request_id: str = "") -> Standing | None:
        async def work(tx: Transaction) -> Standing | None:
            if (session := await read_listed(tx, id)) is None:
                return None
            before = await standing_of(tx, self._gate.pricer, session)
            if request_id in session.requests:
                return before
            session.requests = with_request(session.requests, request_id)
            text = act(tx, session, before)
            tx.add_entry(session, Entry(tx.now, 0, 0, text=text, by=by))
            tx.events.append(Acted(by=by, text=text, session=id, client=session.client))
            after = await standing_after_change(tx, self._gate.pricer, session, before.stop)
            session.stop = after.stop
            tx.swap_session(session, relist=True)
            return after

        async with self._db.lock(session_key(id)):
            standing = await self._db.transact(work)
        if standing:
            stop, session = standing.stop, standing.session
            verdict = Verdict(stop.reason, True, stop.finding, "", stop.setting) if stop else None
            self._gate.known_stops.set_for_session(id, session.client, verdict)
            self._gate.waiters.wake(session, await read_client(self._db.begin(), session.client))
        return standing


def _describe_caps(old: Caps, new: Caps) -> str:
    said = ""
    if old.tokens is not None and new.tokens is not None and new.tokens != old.tokens:
        said += f" Its token limit went from {old.tokens:,} to {new.tokens:,}."
    if old.cost is not None and new.cost is not None and new.cost != old.cost:
        said += f" Its cost limit went from ${old.cost / PICO:,.2f} to ${new.cost / PICO:,.2f}."
    return said
