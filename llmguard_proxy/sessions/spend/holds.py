"""This process's holds, and the leases that show them to other processes.

A lease covers all of one process's holds on one account. Writing it twice does no harm, and a dead
process's runs out. A session's leases are in its record, and change with each of its calls. If a
shared account's did, all calls would take turns. So far from its cap a process leases room for
further calls too, and takes their holds from that spare room without a write.
"""

import asyncio
import secrets
from collections.abc import Iterable
from functools import partial

from msgspec import Struct

from llmguard_proxy.guards import budget
from llmguard_proxy.guards.accounts import NO_CAPS, Account, Amount, Hold
from llmguard_proxy.sessions.policy.decision import Facts
from llmguard_proxy.sessions.policy.rules import LENIENT
from llmguard_proxy.sessions.spend.balances import read_balances
from llmguard_proxy.sessions.spend.lines import Lines, MustWait
from llmguard_proxy.sessions.state.records import Lease, Session, session_key
from llmguard_proxy.sessions.state.transaction import Database, Transaction

LEASE_SECONDS = 30
RENEW_AFTER_SECONDS = 10

# Spare room is this share of what a cap has left, at most, and is given back when it lies unused.
SPARE_SHARE = 1 / 8
MAX_SPARE_CALLS = 1000
SPARE_SECONDS = 1

NOTHING = Amount()
Leases = dict[str, Lease]


class SharedLease(Struct):
    """What this process knows of its own lease on a shared account."""

    account: Account
    size: Amount | None = None  # None if it is not known what the store has
    spare: Amount = NOTHING
    written_at: float = 0
    used_at: float = 0


def held_in(leases: Leases, now: float, but: str = "") -> Amount:
    held = NOTHING
    for process, lease in leases.items():
        if process != but and lease.until > now:
            held = held.plus(Amount(lease.tokens, lease.cost, lease.calls))
    return held


class Holds:
    def __init__(self, db: Database) -> None:
        self._db, self.process, self.lines = db, secrets.token_hex(4), Lines()
        self._held: dict[str, Amount] = {}  # by the key of the record with the account's leases
        self._shared: dict[str, SharedLease] = {}
        self.to_rewrite: set[str] = set()  # sessions whose stored lease may be too large

    async def take(self, tx: Transaction, facts: Facts, amount: Amount, *, in_line: bool) -> Hold:
        """Hold this amount on all the call's accounts if `tx` commits, or raise MustWait."""
        session, (account, spent) = facts.session, facts.own
        key = session_key(session.id)
        keys = (key, *(account.leases_key for account in facts.shared))
        if not in_line and (busy := next((k for k in keys if k in self.lines.waiting), None)):
            raise MustWait(busy)
        caps = NO_CAPS if facts.rules.policy.on_limit in LENIENT else account.caps
        held = held_in(session.leases, tx.now, self.process).plus(self._held.get(key, NOTHING))
        if budget.is_full(spent.plus(held), caps):
            raise MustWait(key)
        for account, spent in facts.shared.items():
            if not await self._take_shared(tx, account, spent, amount):
                raise MustWait(account.leases_key)
            tx.undo.append(partial(self.release, Hold(amount, (account.leases_key,))))
        self._add(key, amount)
        tx.undo.append(partial(self.release, Hold(amount, (key,))))
        tx.undo.append(partial(self.to_rewrite.add, session.id))
        self.write_lease(session, tx.now)
        return Hold(amount, keys)

    def release(self, hold: Hold) -> None:
        for key in hold.keys:
            if (left := self._held.pop(key).plus(hold.amount, -1)).calls:
                self._held[key] = left
            self.lines.wake(key)

    def write_lease(self, session: Session, now: float, ending: Iterable[Hold] = ()) -> None:
        """Put our lease in the session's record, as it will be without the holds that end."""
        ours = self._held.get(session_key(session.id), NOTHING)
        for hold in ending:
            ours = ours.plus(hold.amount, -1)
        session.leases = self._with_ours(session.leases, ours, now)

    async def renew(self, id: str, session: Session | None) -> None:
        """Write our lease on a session again, if it is getting old or may be wrong."""

        async def write(tx: Transaction) -> None:
            self.to_rewrite.discard(id)
            tx.undo.append(partial(self.to_rewrite.add, id))
            if stored := await tx.read(session_key(id), Session):
                stored.seen = tx.now
                self.write_lease(stored, tx.now)
                tx.swap_session(stored)

        ours = session.leases.get(self.process) if session else None
        age = self._db.clock() - (ours.until - LEASE_SECONDS if ours else 0)
        if id in self.to_rewrite or age >= RENEW_AFTER_SECONDS:
            async with self._db.lock(session_key(id)):
                await self._db.transact(write)
            await asyncio.sleep(0)  # let calls go on between the writes for many sessions

    async def renew_shared(self, *, leaving: bool = False) -> None:
        """Renew the leases on shared accounts, and give back the room that no call is using."""
        for key in list(self._shared):
            async with self._db.lock(key):
                lease, now = self._shared.get(key), self._db.clock()
                if lease is None:
                    continue
                unused = leaving or not lease.spare.calls or now - lease.used_at >= SPARE_SECONDS
                too_large = unused and lease.size != self._held.get(key, NOTHING)
                if too_large or now - lease.written_at >= RENEW_AFTER_SECONDS:
                    await self._lease(lease.account, NOTHING)

    async def _take_shared(
        self, tx: Transaction, account: Account, spent: Amount, amount: Amount
    ) -> bool:
        key = account.leases_key
        is_far = not budget.is_full(spent.plus(held_in(_leases(tx, key), tx.now)), account.caps)
        async with self._db.lock(key):
            lease, now = self._shared.get(key) or SharedLease(account), self._db.clock()
            left = lease.spare.plus(amount, -1)
            is_fresh = now - lease.written_at < RENEW_AFTER_SECONDS
            if is_far and is_fresh and min(left.tokens, left.cost, left.calls) >= 0:
                lease.spare, lease.used_at = left, now
            elif not await self._lease(account, amount):
                return False
            self._add(key, amount)
            return True

    async def _lease(self, account: Account, wanted: Amount) -> bool:
        """Write our lease on a shared account. False if it has no room for the wanted hold."""
        key = account.leases_key

        async def write(tx: Transaction) -> SharedLease:
            # Look at our holds first. A call that settles meanwhile then counts twice, not never.
            ours = self._held.get(key, NOTHING)
            spent = (await read_balances(tx, [account]))[account]
            taken = spent.plus(held_in(_leases(tx, key), tx.now, self.process)).plus(ours)
            if wanted.calls and budget.is_full(taken, account.caps):
                return SharedLease(account)
            spare = NOTHING.plus(wanted, _spare_calls(account, taken, wanted))
            size = ours.plus(wanted).plus(spare)
            tx.swap(key, self._with_ours(_leases(tx, key), size, tx.now))
            return SharedLease(account, size, spare, tx.now, tx.now)

        self._shared[key] = SharedLease(account)
        lease = self._shared[key] = await self._db.transact(write)
        if lease.size == NOTHING:
            del self._shared[key]
        return lease.size is not None

    def _add(self, key: str, amount: Amount) -> None:
        self._held[key] = self._held.get(key, NOTHING).plus(amount)

    def _with_ours(self, leases: Leases, ours: Amount, now: float) -> Leases:
        """Give the other processes' leases that have not run out, and ours."""
        kept = {name: x for name, x in leases.items() if name != self.process and x.until > now}
        if ours.calls:
            kept[self.process] = Lease(ours.tokens, ours.cost, ours.calls, now + LEASE_SECONDS)
        return kept


def _leases(tx: Transaction, key: str) -> Leases:
    return tx.get(key, Leases) or {}


def _spare_calls(account: Account, taken: Amount, hold: Amount) -> int:
    """Say for how many more holds of this size to lease room. Near the cap that is none."""
    sizes = budget.gauges(hold, account.caps)
    room = (limit - used for _, used, limit in budget.gauges(taken.plus(hold), account.caps))
    fitting = [left / size for (_, size, _), left in zip(sizes, room, strict=True) if size]
    return int(max(0, min([MAX_SPARE_CALLS, *(calls * SPARE_SHARE for calls in fitting)])))
