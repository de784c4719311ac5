"""Settling a call: its charge replaces its hold, exactly once, however late the store takes it."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from llmguard_proxy.domain import Usage, digest, storable
from llmguard_proxy.events import Announced, Faulted
from llmguard_proxy.guards.budget import Amount
from llmguard_proxy.sessions import aftermath, telling
from llmguard_proxy.sessions.admission import entry_for, turn_key
from llmguard_proxy.sessions.books import Books
from llmguard_proxy.sessions.decision import Facts
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.recognise import place_late
from llmguard_proxy.sessions.records import (
    Reply,
    Session,
    daily_keys,
    reply_key,
    session_key,
)
from llmguard_proxy.sessions.ticket import Ticket
from llmguard_proxy.store.interface import StoreError

# Charges that wait for the store to come back, at about 2 kB each.
MAX_OWED = 50_000
CHARGES_PER_COMMIT = 100

# A session remembers the last charge of this many processes.
MAX_PROCESSES = 32

# A hold is sized by the session's largest recent call, which fades by this much with each new one.
PEAK_FADE = 0.9

MAX_TOOLS_SHOWN = 20


class Charge(Struct):
    ticket: Ticket
    at: float
    cost: int | None
    late_price: bool = False  # only the cost of a call that is already in the ledger
    is_repeat: bool = False  # a poll whose usage another has brought first
    number: int = 0  # rises within a process


class Settlements:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._numbers = count(1)
        self.owed: dict[str, list[Charge]] = {}  # by session, oldest first
        self._strays: deque[Charge] = deque()
        self.size = 0

    def owe(self, ticket: Ticket, *, late_price: bool = False) -> None:
        """From here on the charge is safe from a cancelled call and from a failing store."""
        charge = Charge(ticket, time.time(), ticket.cost, late_price)
        if self.size >= MAX_OWED:
            self._release(charge)
            lost = "The store is still down: a call's spend is lost."
            self._books.report(Announced(lost, "error"))
            return
        self.size += 1
        if ticket.placed:
            self._enter(charge)
        else:
            self._strays.append(charge)

    async def place_strays(self) -> None:
        """A call that came during an outage may belong to a parent, or name another's session."""
        async with self._books.holds.lock("strays"):
            while self._strays:
                ticket = self._strays[0].ticket
                if not ticket.placed:
                    await place_late(self._books.draft(), ticket.place, ticket.caller, time.time())
                    ticket.placed = True
                self._enter(self._strays.popleft())

    def _enter(self, charge: Charge) -> None:
        charge.number = next(self._numbers)
        self.owed.setdefault(charge.ticket.place.session, []).append(charge)

    async def pay(self, session_id: str, draft: Draft) -> None:
        """Write what the session owes. `draft` may still hold its records, which saves a read."""
        while owed := self.owed.get(session_id):
            async with self._books.holds.lock(turn_key(owed[0].ticket)):
                charges = self.owed.get(session_id, [])[:CHARGES_PER_COMMIT]
                try:
                    if not charges or not await self.write(charges[0].ticket, charges, draft):
                        continue
                except StoreError:
                    raise
                except Exception as error:  # it would fail again, and block all behind it
                    self._books.report(Faulted("settling a call", error))
                    draft.forget()
                self._strike(session_id, charges[-1].number)

    async def write(self, ticket: Ticket, charges: list[Charge], draft: Draft) -> bool:
        """One commit for the ticket's session. With no charges it only renews the leases."""
        books, now, key = self._books, time.time(), session_key(ticket.place.session)
        ending = _ending_holds(charges)
        days = {*ticket.accounts, *ending} - {key}
        await draft.load([key, *days, *_keys(charges)])
        session = draft.get(key, Session) or _first_record(ticket, now)
        _apply_once(draft, session, charges, books.holds.process)
        books.renew_leases(draft, session, days, now, ending)
        facts = Facts(session=session, rules=books.rules(session), today={})
        notices = telling.of_shares(facts, books.settings().notify, now)
        session.seen = now
        draft.swap_session(session)
        if not await draft.commit():
            return False
        for notice in notices:
            books.report(notice)
        return True

    def _strike(self, session_id: str, number: int) -> None:
        owed = self.owed.get(session_id, [])
        while owed and owed[0].number <= number:
            charge = owed.pop(0)
            self._release(charge)
            self.size -= 1
            if charge.is_repeat:
                charge.ticket.usage = charge.ticket.cost = None
        if not owed:
            self.owed.pop(session_id, None)

    def _release(self, charge: Charge) -> None:
        if charge.ticket.hold and not charge.late_price:
            self._books.holds.release(charge.ticket.accounts, charge.ticket.hold)


def _first_record(ticket: Ticket, now: float) -> Session:
    """For a session whose calls so far were unguarded, or came while the store was down."""
    caller = ticket.caller
    return Session(ticket.place.session, now, now, caller.client, profile=caller.profile)


def _ending_holds(charges: list[Charge]) -> dict[str, list[Amount]]:
    ending: dict[str, list[Amount]] = {}
    for charge in charges:
        if (hold := charge.ticket.hold) and not charge.late_price:
            for account in charge.ticket.accounts:
                ending.setdefault(account, []).append(hold)
    return ending


def _keys(charges: list[Charge]) -> Iterator[str]:
    for charge in charges:
        ticket = charge.ticket
        if ticket.position:
            yield ticket.position.key
        if ticket.place.claims:
            yield ticket.place.claims
        if ticket.ask.polled:
            yield reply_key(digest(ticket.ask.polled))
            if ticket.answer and ticket.answer.history_id:
                yield reply_key(digest(ticket.answer.history_id))


def _apply_once(draft: Draft, session: Session, charges: list[Charge], process: str) -> None:
    last = session.settled.pop(process, 0)
    for charge in charges:
        charge.ticket.session = session
        if charge.number > last:  # else it arrived, though the store's answer did not
            _apply(draft, session, charge)
            last = charge.number
    session.settled[process] = last
    if len(session.settled) > MAX_PROCESSES:
        del session.settled[next(iter(session.settled))]


def _apply(draft: Draft, session: Session, charge: Charge) -> None:
    ticket = charge.ticket
    if charge.late_price:
        session.unpriced_calls -= 1
        _add(draft, session, Amount(cost=charge.cost or 0), charge.at)
        return
    if ticket.ask.polled and not _replace_estimate(draft, session, charge):
        return
    tokens = _charge(draft, session, charge, ticket.usage, charge.cost) if ticket.usage else 0
    if ticket.sent:
        if ticket.answer and not ticket.ask.model and ticket.ask.kind == "step":
            session.model = storable(ticket.answer.model)
        session.calls += ticket.ask.kind == "step"
        session.retries += ticket.retries
        session.estimated_calls += ticket.estimated
        entry = entry_for(ticket, charge.at)
        calls = ticket.answer.calls[:MAX_TOOLS_SHOWN] if ticket.answer else ()
        entry.tools = [storable(call.name) for call in calls]
        draft.add_entry(session, entry)
    aftermath.keep(draft, ticket, tokens, charge.at, charge.cost)


def _charge(
    draft: Draft, session: Session, charge: Charge, usage: Usage, cost: int | None, times: int = 1
) -> int:
    tokens = usage.weighted(charge.ticket.rules.policy.limits.cached_weight)
    session.usage = session.usage.plus(usage, times)
    session.unpriced_calls += times * (cost is None)
    session.peak_input = max(tokens - usage.output, int(session.peak_input * PEAK_FADE))
    session.peak_output = max(usage.output, int(session.peak_output * PEAK_FADE))
    session.peak_cost = max(cost or 0, int(session.peak_cost * PEAK_FADE))
    _add(draft, session, Amount(tokens * times, (cost or 0) * times), charge.at)
    return tokens


def _add(draft: Draft, session: Session, amount: Amount, at: float) -> None:
    session.tokens += amount.tokens
    session.cost += amount.cost
    for client in {"", session.client}:
        tokens_key, cost_key = daily_keys(at, client)
        draft.add(tokens_key, amount.tokens)
        draft.add(cost_key, amount.cost)


def _replace_estimate(draft: Draft, session: Session, charge: Charge) -> bool:
    """A background job is polled many times, and counted once. False if it already was."""
    ticket = charge.ticket
    key = reply_key(digest(ticket.ask.polled))
    reply = draft.get(key, Reply)
    if reply and not reply.provisional:
        charge.is_repeat = True
        return False
    if reply and reply.provisional:
        _charge(draft, session, charge, *reply.provisional, times=-1)
        session.estimated_calls -= 1
    reply = reply or Reply(session.id, session.client)
    reply.provisional = None
    draft.swap(key, reply)
    if ticket.answer:
        aftermath.fill_in(draft, reply, ticket.answer)
    return True
