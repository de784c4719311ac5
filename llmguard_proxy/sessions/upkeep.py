"""What goes on between calls: healing after an outage, renewing leases, expiring sessions."""

import asyncio
from collections.abc import Awaitable, Callable

from llmguard_proxy.events import Faulted, Report
from llmguard_proxy.sessions.ledger import Ledger
from llmguard_proxy.store.interface import Store, StoreError

HEAL_SECONDS = 0.25
TEND_SECONDS = 1
SWEEP_SECONDS = 3600


async def keep_up(ledger: Ledger, store: Store, report: Report) -> None:
    """Runs until cancelled."""
    async with asyncio.TaskGroup() as chores:
        chores.create_task(_repeat(ledger.heal, HEAL_SECONDS, report))
        chores.create_task(_repeat(ledger.tend, TEND_SECONDS, report))
        chores.create_task(_repeat(store.sweep, SWEEP_SECONDS, report))


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float, report: Report) -> None:
    while True:
        try:
            await chore()
        except StoreError:
            pass  # the calls that meet the outage report it
        except Exception as error:
            report(Faulted("upkeep", error))
        await asyncio.sleep(seconds)
