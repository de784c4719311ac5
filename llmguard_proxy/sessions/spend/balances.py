"""Reads what the shared accounts have spent, and what operators have added to them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from llmguard_proxy.guards.accounts import Account, Amount, Caps
from llmguard_proxy.sessions.state.records import ClientState, client_key
from llmguard_proxy.sessions.state.transaction import Transaction


def shared_keys(accounts: Iterable[Account], client: str, now: float) -> list[str]:
    """List the keys of shared accounts. Read them together, so that spend and leases agree."""
    keys = [k for a in accounts for k in (*a.counter_keys(now), a.leases_key)]
    return [*keys, client_key(client)] if client else keys


async def read_client(tx: Transaction, client: str) -> ClientState:
    return (await tx.read(client_key(client), ClientState) if client else None) or ClientState()


async def read_balances(
    tx: Transaction, accounts: Sequence[Account], client: str = ""
) -> dict[Account, Amount]:
    """Give what each account has spent. Its caps come back with what was added to the client's."""
    await tx.load(shared_keys(accounts, client, tx.now))
    added, balances = (await read_client(tx, client)).added, {}
    for account in accounts:
        spent = [tx.get(key, int) or 0 for key in account.counter_keys(tx.now)]
        if added and (more := added.get(account.key(tx.now, "added"))):
            tokens, cost = account.caps.tokens, account.caps.cost
            account = replace(
                account, caps=Caps(tokens and tokens + more[0], cost and cost + more[1])
            )
        balances[account] = Amount(*spent)
    return balances
