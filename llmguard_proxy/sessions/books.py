"""What admitting, settling and the operator all work with."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import Usage
from llmguard_proxy.events import Report
from llmguard_proxy.guards.budget import Amount
from llmguard_proxy.pricing import PriceList
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.holds import Holds
from llmguard_proxy.sessions.outage import Breaker
from llmguard_proxy.sessions.records import Lease, daily_keys, daily_leases_key
from llmguard_proxy.sessions.rules import keep_seconds


class Books(Struct):
    store: Breaker
    holds: Holds
    prices: PriceList
    settings: Callable[[], Settings]
    report: Report

    def draft(self) -> Draft:
        return Draft(self.store, keep_seconds(self.settings()))

    def cost(self, usage: Usage, models: Iterable[str], base_url: str, now: float) -> int | None:
        return self.prices.cost(usage, models, base_url, self.settings().prices, now)


async def spent_today(draft: Draft, clients: Iterable[str], now: float) -> dict[str, Amount]:
    """Loads those days' leases too, in the same read, so that the two agree."""
    keys = {client: daily_keys(now, client) for client in clients}
    await draft.load([key for c, pair in keys.items() for key in (*pair, daily_leases_key(c))])
    return {
        client: Amount(draft.get(tokens, int) or 0, draft.get(cost, int) or 0)
        for client, (tokens, cost) in keys.items()
    }


def daily_leases(draft: Draft, account: str) -> dict[str, Lease]:
    return draft.get(account, dict[str, Lease]) or {}
