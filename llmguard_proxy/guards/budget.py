"""Budgets. Only real spending stops a call; holds that would fill a budget make it wait."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.domain import PICO, Reason, Verdict
from llmguard_proxy.guards.accounts import Account, Amount, Caps

WRAP_UP = "Finish what matters most, then say what is done and what is left."

UNITS: dict[Reason, str] = {
    "token_budget": "tokens",
    "cost_budget": "cost_usd",
    "call_limit": "calls",
}


class Share(Struct, frozen=True):
    """A share of a limit that has been passed."""

    mark: str  # names the limit's size too, so that a raised limit is announced afresh
    share: float
    verdict: Verdict


def judge(account: Account, spent: Amount, now: float, unpriced: str = "") -> Verdict | None:
    """Give the stop that this account calls for. `unpriced` names a model that has no price."""
    period = account.period
    for reason, used, limit in gauges(spent, account.caps):
        if used >= limit:
            reading = _reading(reason, used, limit)
            if period is None:
                finding = f"This session has reached its limit: {reading} used."
                return _verdict(account, reason, finding, stop=True)
            who = _owner(account)
            who = f"{who} has reached its" if who else "All sessions have reached their"
            finding = f"{who} {period.name} limit: {reading} used {_so_far(account)}."
            verdict = _verdict(account, reason, finding, stop=True)
            return replace(verdict, account=account.key(now, "stop"), limit=limit)
    if unpriced and account.caps.cost is not None:
        finding = (
            f"The model {unpriced!r} has no known price, so a limit in dollars cannot be kept."
        )
        reason = period.reason if period else "cost_budget"
        return Verdict(reason, True, finding, WRAP_UP, f"prices.{unpriced}")
    return None


def is_full(amount: Amount, caps: Caps) -> bool:
    return (
        (caps.tokens is not None and amount.tokens >= caps.tokens)
        or (caps.cost is not None and amount.cost >= caps.cost)
        or (caps.calls is not None and amount.calls >= caps.calls)
    )


def shares_passed(account: Account, spent: Amount, shares: Sequence[float]) -> list[Share]:
    """List the shares that have been passed, lowest first within each limit."""
    return [
        Share(f"{reason}:{share}:{limit}", share, _nearing(account, reason, used, limit))
        for reason, used, limit in gauges(spent, account.caps)
        for share in shares
        if limit and used / limit >= share
    ]


def first_time(passed: list[Share], given: Sequence[str]) -> tuple[list[Share], list[str]]:
    """Give the highest new share of each limit, and the marks of all the new ones."""
    if not passed:
        return [], []
    new = [share for share in passed if share.mark not in given]
    return [*{share.verdict.reason: share for share in new}.values()], [s.mark for s in new]


def gauges(amount: Amount, caps: Caps) -> Iterator[tuple[Reason, int, int]]:
    """Give each limit that is set, with how much of it the amount takes."""
    if caps.tokens is not None:
        yield "token_budget", amount.tokens, caps.tokens
    if caps.cost is not None:
        yield "cost_budget", amount.cost, caps.cost
    if caps.calls is not None:
        yield "call_limit", amount.calls, caps.calls


def _nearing(account: Account, reason: Reason, used: int, limit: int) -> Verdict:
    reading = _reading(reason, used, limit)
    finding = f"This session has used {used / limit:.0%} of its budget: {reading}."
    if account.period:
        who = f"{owner} has" if (owner := _owner(account)) else "All sessions together have"
        finding = f"{who} used {reading} {_so_far(account)}."
    return _verdict(account, reason, finding, stop=False)


def _verdict(account: Account, reason: Reason, finding: str, *, stop: bool) -> Verdict:
    if account.period is None:
        return Verdict(reason, stop, finding, WRAP_UP, f"limits.session_{UNITS[reason]}")
    return Verdict(
        account.period.reason, stop, finding, setting=f"{account.section}.{UNITS[reason]}"
    )


def _owner(account: Account) -> str:
    """Name a shared account's owner. A model may read this, so a user's own name is left out."""
    if account.user is not None:
        return "This user's account"
    return "This client" if account.client else ""


def _so_far(account: Account) -> str:
    assert account.period
    return account.period.so_far.format(zone=account.zone)


def _reading(reason: Reason, used: int, limit: int) -> str:
    if reason == "cost_budget":
        places = 2 if limit >= PICO else 4
        return f"${used / PICO:,.{places}f} of ${limit / PICO:,.{places}f}"
    return f"{used:,} of {limit:,} {UNITS[reason]}"
