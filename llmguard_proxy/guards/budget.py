"""Budgets. Only real spending stops a call; holds that would fill a budget make it wait."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from llmguard_proxy.domain import PICO, Reason, Verdict

WRAP_UP = "Finish what matters most, then say what is done and what is left."

SETTINGS: dict[Reason, str] = {
    "token_budget": "limits.session_tokens",
    "cost_budget": "limits.session_cost_usd",
    "call_limit": "limits.session_calls",
}


class Amount(Struct, frozen=True):
    """Spent or held."""

    tokens: int = 0
    cost: int = 0
    calls: int = 0

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(
            self.tokens + other.tokens * times,
            self.cost + other.cost * times,
            self.calls + other.calls * times,
        )


class Caps(Struct, frozen=True):
    tokens: int | None = None
    cost: int | None = None
    calls: int | None = None


class Share(Struct, frozen=True):
    """A share of a limit that has been passed."""

    mark: str  # names the limit's size too, so that a raised limit is announced afresh
    share: float
    verdict: Verdict


def fullness(spent: Amount, caps: Caps) -> float:
    """The largest share of a limit that is used."""
    return max(
        spent.tokens / caps.tokens if caps.tokens else 0,
        spent.cost / caps.cost if caps.cost else 0,
        spent.calls / caps.calls if caps.calls else 0,
    )


def judge(spent: Amount, caps: Caps) -> Verdict | None:
    for reason, used, limit in _gauges(spent, caps):
        if used >= limit:
            finding = f"This session has reached its limit: {_reading(reason, used, limit)} used."
            return Verdict(reason, True, finding, WRAP_UP, SETTINGS[reason])
    return None


def judge_day(spent: Amount, caps: Caps, client: str) -> Verdict | None:
    for reason, used, limit in _gauges(spent, caps):
        if used >= limit:
            whose = "This client has reached its" if client else "All sessions have reached their"
            finding = f"{whose} daily limit: {_reading(reason, used, limit)} used today (UTC)."
            return Verdict("daily_budget", True, finding, setting=_daily_setting(reason, client))
    return None


def daily_shares_passed(
    spent: Amount, caps: Caps, client: str, shares: Sequence[float]
) -> list[Share]:
    whose = "This client has" if client else "All sessions together have"
    passed = []
    for reason, used, limit in _gauges(spent, caps):
        for share in sorted(share for share in shares if used / limit >= share):
            finding = f"{whose} used {_reading(reason, used, limit)} today (UTC)."
            verdict = Verdict(
                "daily_budget", False, finding, setting=_daily_setting(reason, client)
            )
            passed.append(Share(f"{reason}:{share}:{limit}", share, verdict))
    return passed


def _daily_setting(reason: Reason, client: str) -> str:
    section = f"clients.{client}.daily" if client else "daily"
    return f"{section}.{'tokens' if reason == 'token_budget' else 'cost_usd'}"


def judge_unpriced(model: str, reason: Reason) -> Verdict:
    finding = f"The model {model!r} has no known price, so a limit in dollars cannot be kept."
    return Verdict(reason, True, finding, WRAP_UP, f"prices.{model}")


def is_full(spent: Amount, held: Amount, caps: Caps) -> bool:
    """The calls in flight may use up what is left, so the next one must wait for them."""
    return held.calls > 0 and fullness(spent.plus(held), caps) >= 1


def shares_passed(spent: Amount, caps: Caps, shares: Sequence[float]) -> list[Share]:
    """Lowest first within each budget."""
    return [
        Share(f"{reason}:{share}:{limit}", share, _nearing(reason, used, limit))
        for reason, used, limit in _gauges(spent, caps)
        for share in sorted(shares)
        if limit and used / limit >= share
    ]


def _nearing(reason: Reason, used: int, limit: int) -> Verdict:
    finding = f"This session has used {used / limit:.0%} of its budget: "
    return Verdict(
        reason, False, f"{finding}{_reading(reason, used, limit)}.", WRAP_UP, SETTINGS[reason]
    )


def _gauges(spent: Amount, caps: Caps) -> Iterator[tuple[Reason, int, int]]:
    if caps.tokens is not None:
        yield "token_budget", spent.tokens, caps.tokens
    if caps.cost is not None:
        yield "cost_budget", spent.cost, caps.cost
    if caps.calls is not None:
        yield "call_limit", spent.calls, caps.calls


def _reading(reason: Reason, used: int, limit: int) -> str:
    if reason == "cost_budget":
        places = 2 if limit >= PICO else 4
        return f"${used / PICO:,.{places}f} of ${limit / PICO:,.{places}f}"
    return f"{used:,} of {limit:,} {'tokens' if reason == 'token_budget' else 'calls'}"
