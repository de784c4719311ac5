"""This process's holds, and the calls that wait behind them.

An account is one budget: a session's, or a day's. The store has one lease for each process and
account, which is the sum kept here. Writing it twice does no harm, and a dead process's runs out.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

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
        # Writers in one process take turns, so that only processes ever clash in the store. A lock
        # that is dropped while in use costs no more than such a clash.
        self.lock: Callable[[str], asyncio.Lock] = lru_cache(4096)(lambda key: asyncio.Lock())
        self._fronts: dict[str, asyncio.Lock] = {}
        self._waiting: Counter[str] = Counter()
        self._wakeups: dict[str, asyncio.Event] = {}  # of those at the front of a line

    @asynccontextmanager
    async def line(self, account: str) -> AsyncIterator[None]:
        """Whoever is inside is at the front of the account's line; they enter in order."""
        self._waiting[account] += 1
        try:
            async with self._fronts.setdefault(account, asyncio.Lock()):
                yield
        finally:
            self._waiting[account] -= 1
            if not self._waiting[account]:
                del self._waiting[account], self._fronts[account]

    def is_busy(self, account: str) -> bool:
        return account in self._held or account in self._waiting

    def has_line(self, account: str) -> bool:
        return account in self._waiting

    async def wait_for_release(self, account: str) -> None:
        wakeup = self._wakeups[account] = asyncio.Event()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_AGAIN_SECONDS):
                    await wakeup.wait()
        finally:
            del self._wakeups[account]

    def take(self, accounts: Iterable[str], hold: Amount) -> None:
        for account in accounts:
            held = self._held.get(account)
            self._held[account] = held.plus(hold) if held else hold

    def release(self, accounts: Iterable[str], hold: Amount) -> None:
        for account in accounts:
            held = self._held.pop(account)
            if held.calls > 1:
                self._held[account] = held.plus(hold, -1)
            if account in self._wakeups:
                self._wakeups[account].set()

    def held(self, account: str, leases: Mapping[str, Lease], now: float) -> Amount:
        """By all processes."""
        ours = self._held.get(account, NOTHING)
        return held_in(leases, now, but=self.process).plus(ours) if leases else ours

    def renew(
        self, account: str, leases: dict[str, Lease], now: float, ending: Iterable[Amount] = ()
    ) -> None:
        """Write our lease as it will be without the ending holds, and drop any that ran out."""
        leases.pop(self.process, None)
        for process in list(leases):
            if leases[process].until <= now:
                del leases[process]
        ours = self._held.get(account, NOTHING)
        for hold in ending:
            ours = ours.plus(hold, -1)
        if ours.calls > 0:
            leases[self.process] = Lease(ours.tokens, ours.cost, ours.calls, now + LEASE_SECONDS)

    def needs_renewal(self, session: Session, now: float) -> bool:
        ours = session.leases.get(self.process)
        return ours is None or ours.until - now < LEASE_SECONDS - RENEW_AFTER_SECONDS
