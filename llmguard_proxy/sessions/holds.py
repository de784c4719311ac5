"""This process's holds, and the calls that wait behind them.

An account is one budget: a session's, or a day's. The store has one lease for each process and
account, which is the sum kept here. Writing it twice does no harm, and a dead process's runs out.
"""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from llmguard_proxy.guards.budget import Amount
from llmguard_proxy.sessions.records import Lease, Session

LEASE_SECONDS = 30
RENEW_AFTER_SECONDS = 10

# Another process's calls settle without a word to this one, so a waiter also looks by itself.
LOOK_AGAIN_SECONDS = 0.1

# The least output that a hold allows for: with no past to go by, and with one.
FIRST_OUTPUT_TOKENS = 4096
LATER_OUTPUT_TOKENS = 1024

NOTHING = Amount()


def expected_output(session: Session) -> int:
    return max(session.peak_output, LATER_OUTPUT_TOKENS if session.tokens else FIRST_OUTPUT_TOKENS)


def held_in(leases: Mapping[str, Lease], now: float, but: str = "") -> Amount:
    held = NOTHING
    for process, lease in leases.items():
        if process != but and lease.until > now:
            held = held.plus(Amount(lease.tokens, lease.cost, lease.calls))
    return held


class Holds:
    def __init__(self) -> None:
        self.process = secrets.token_hex(4)
        self._held: dict[str, Amount] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._wakeups: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def lock(self, key: str) -> asyncio.Lock:
        """Writers in one process take turns, so that only processes ever clash in the store."""
        return self._locks.get(key) or self._locks.setdefault(key, asyncio.Lock())

    def line(self, account: str) -> asyncio.Lock:
        """Whoever has this is at the front of the account's line; it is handed on in order."""
        return self._lines.setdefault(account, asyncio.Lock())

    def has_line(self, account: str) -> bool:
        line = self._lines.get(account) if self._lines else None
        return line is not None and line.locked()

    async def wait_for_release(self, account: str) -> None:
        wakeup = self._wakeups[account] = asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_AGAIN_SECONDS):
                await wakeup.wait()

    def take(self, accounts: Iterable[str], hold: Amount) -> None:
        for account in accounts:
            self._held[account] = self._held.get(account, NOTHING).plus(hold)

    def release(self, accounts: Iterable[str], hold: Amount) -> None:
        for account in accounts:
            left = self._held.pop(account).plus(hold, -1)
            if left.calls:
                self._held[account] = left
            if self._wakeups and (wakeup := self._wakeups.get(account)):
                wakeup.set()

    def held(self, account: str, leases: Mapping[str, Lease], now: float) -> Amount:
        """By all processes."""
        return held_in(leases, now, but=self.process).plus(self._held.get(account, NOTHING))

    def renewed(
        self, account: str, leases: Mapping[str, Lease], now: float, change: Amount = NOTHING
    ) -> dict[str, Lease]:
        """The leases, with ours as it will be after that change, and without any that ran out."""
        live = {p: lease for p, lease in leases.items() if p != self.process and lease.until > now}
        ours = self._held.get(account, NOTHING).plus(change)
        if ours.calls > 0:
            live[self.process] = Lease(ours.tokens, ours.cost, ours.calls, now + LEASE_SECONDS)
        return live

    def needs_renewal(self, session: Session, now: float) -> bool:
        ours = session.leases.get(self.process)
        return ours is None or ours.until - now < LEASE_SECONDS - RENEW_AFTER_SECONDS
