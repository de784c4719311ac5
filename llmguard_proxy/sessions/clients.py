"""What an operator can see of clients, and do to them. Every method may raise StoreError."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.config.models import Client, Settings
from llmguard_proxy.domain import PICO
from llmguard_proxy.events import Acted
from llmguard_proxy.guards import budget
from llmguard_proxy.guards.accounts import (
    IN_FLIGHT,
    NO_CAPS,
    Account,
    Amount,
    Caps,
    shared_accounts,
)
from llmguard_proxy.sessions.gate import Gate
from llmguard_proxy.sessions.spend.balances import read_balances, read_client
from llmguard_proxy.sessions.standing import Resume
from llmguard_proxy.sessions.state.records import ClientState, client_key, with_request
from llmguard_proxy.sessions.state.transaction import Transaction


class ClientStanding(Struct, frozen=True):
    name: str
    stopped: bool  # by an operator
    balances: dict[Account, Amount]  # its own for each period; the caps include added budget
    settings: Client
    timezone: str
    stops: int = 0  # by operators, so far

    @property
    def spent(self) -> list[str]:
        """Name the periods in which it has reached a cap."""
        full = [account for account, share in _fullness(self.balances).items() if share >= 1]
        return [account.period.name for account in full if account.period]


# It changes the client, which stands as the second argument says, and tells what it did.
Action = Callable[[ClientState, ClientStanding, float], str]


class Clients:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._db = gate, gate.db

    async def get(self, name: str) -> ClientStanding | None:
        tx = self._db.begin()
        return await _standing(tx, name) if name in tx.settings.clients else None

    async def all(self) -> list[ClientStanding]:
        tx = self._db.begin()
        return [await _standing(tx, name) for name in tx.settings.clients]

    async def stop(self, name: str, by: str = "") -> ClientStanding | None:
        def act(state: ClientState, before: ClientStanding, now: float) -> str:
            state.stopped = True
            state.stops += 1
            return f"An operator stopped the client {name}."

        if standing := await self._change(name, act, by):
            self._gate.cut_client(name)
        return standing

    async def resume(self, name: str, resume: Resume, by: str = "") -> ClientStanding | None:
        """Lift its stop, and add budget to each period that is spent, or else to the fullest."""
        tokens, cost = resume.tokens, resume.cost

        def act(state: ClientState, before: ClientStanding, now: float) -> str:
            keys = [account.key(now, "added") for account in before.balances]
            state.stopped = state.stopped and resume.seen_stops not in (None, state.stops)
            state.added = {key: added for key, added in state.added.items() if key in keys}
            raised = _to_raise(before.balances, tokens, cost)
            for account in raised:
                earlier = state.added.get(key := account.key(now, "added"), (0, 0))
                state.added[key] = earlier[0] + tokens, earlier[1] + cost
            added = f", and added {tokens:,} tokens and ${cost / PICO:,.2f}" if raised else ""
            if state.stopped:
                return f"An operator left a newer stop of the client {name} in place{added}."
            return f"An operator resumed the client {name}{added}."

        return await self._change(name, act, by, resume.request_id)

    async def _change(
        self, name: str, act: Action, by: str, request_id: str = ""
    ) -> ClientStanding | None:
        async def work(tx: Transaction) -> ClientStanding:
            state, before = await read_client(tx, name), await _standing(tx, name)
            if request_id in state.requests:
                return before
            state.requests = with_request(state.requests, request_id)
            tx.events.append(Acted(by=by, text=act(state, before, tx.now), client=name))
            state.changes += 1
            tx.swap(client_key(name), state)
            tx.keep_for_ever()  # a stop must not run out as an idle session does
            return await _standing(tx, name)

        if name not in self._db.settings().clients:
            return None
        standing = await self._db.transact(work)
        self._gate.known_stops.set_for_client(name, stopped=standing.stopped)
        return standing


def unused(name: str, settings: Settings) -> ClientStanding:
    """Give the standing of a client of which nothing is stored."""
    accounts = shared_accounts(name, "", settings)
    own = [a for a in accounts if a.client and a.user is None and a.period is not IN_FLIGHT]
    balances = dict.fromkeys(own, Amount())
    return ClientStanding(name, False, balances, settings.clients[name], settings.timezone)


async def _standing(tx: Transaction, name: str) -> ClientStanding:
    fresh = unused(name, tx.settings)
    balances = await read_balances(tx, list(fresh.balances), name)
    state = await read_client(tx, name)
    return replace(fresh, stopped=state.stopped, stops=state.stops, balances=balances)


def _to_raise(balances: dict[Account, Amount], tokens: int, cost: int) -> list[Account]:
    """Pick the spent accounts, or else the fullest, by their caps in the units that are added."""
    shares: dict[Account, float] = {}
    for account, spent in balances.items():
        caps = Caps(account.caps.tokens if tokens else None, account.caps.cost if cost else None)
        shares |= _fullness({replace(account, caps=caps): spent})
    return [account for account, share in shares.items() if share >= min(1, max(shares.values()))]


def _fullness(balances: dict[Account, Amount]) -> dict[Account, float]:
    return {
        account: max(used / limit for _, used, limit in budget.gauges(spent, account.caps))
        for account, spent in balances.items()
        if account.caps != NO_CAPS
    }
