"""What admitting, settling and the operator all work with."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import Usage
from llmguard_proxy.events import Report
from llmguard_proxy.guards.budget import Amount
from llmguard_proxy.pricing import PriceList
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.holds import Holds
from llmguard_proxy.sessions.outage import Breaker
from llmguard_proxy.sessions.records import (
    Lease,
    Session,
    daily_keys,
    daily_leases_key,
    session_key,
)
from llmguard_proxy.sessions.rules import Rulebook, keep_seconds
from llmguard_proxy.store.interface import Store


class Books:
    def __init__(self, store: Store, settings: Callable[[], Settings], report: Report) -> None:
        self.settings, self.report = settings, report
        self.breaker = Breaker(store)
        self.holds = Holds()
        self.prices = PriceList()
        self.rules = Rulebook(settings).of

    def draft(self) -> Draft:
        return Draft(self.breaker, keep_seconds(self.settings()))

    def cost(self, usage: Usage, models: Iterable[str], base_url: str, now: float) -> int | None:
        return self.prices.cost(usage, models, base_url, self.settings().prices, now)

    def renew_leases(
        self,
        draft: Draft,
        session: Session,
        days: Iterable[str],
        now: float,
        ending: Mapping[str, list[Amount]] = MappingProxyType({}),
    ) -> None:
        """On the session and on those daily accounts, less each account's ending holds."""
        own = session_key(session.id)
        self.holds.renew(own, session.leases, now, ending.get(own, ()))
        for account in days:
            leases = daily_leases(draft, account)
            self.holds.renew(account, leases, now, ending.get(account, ()))
            draft.swap(account, leases)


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
