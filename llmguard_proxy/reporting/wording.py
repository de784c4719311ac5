"""What a notice says to a person."""

from llmguard_proxy.domain import Reason, unpriced_model
from llmguard_proxy.events import Noticed
from llmguard_proxy.reporting.text import dollars, plain, spent

LIMITS: dict[Reason | None, str] = {
    "loop": "the loop guard",
    "token_budget": "its token budget",
    "cost_budget": "its cost budget",
    "call_limit": "its call limit",
    "step_limit": "its step limit",
    "subagent_limit": "its limit on subagents",
    "time_limit": "its time limit",
    "hourly_budget": "the hourly budget",
    "daily_budget": "the daily budget",
    "monthly_budget": "the monthly budget",
    "operator": "an operator",
}
UNKNOWN_PRICE = "a model with no price"

SERVICE_HEADLINES: dict[str, str] = {
    "upstream.failing": "The upstream {upstream} is failing.",
    "upstream.recovered": "The upstream {upstream} has recovered.",
    "store.failing": "The proxy's store is failing.",
    "store.recovered": "The proxy's store has recovered.",
    "store.damaged": "Part of the proxy's store is damaged.",
    "settings.refused": "The proxy refused its new settings, and keeps the old ones.",
}

# Escaped for Slack, this still fits the 3,000 characters of a block.
SENTENCE_CHARS = 590


def sentences(notice: Noticed) -> list[str]:
    """List the headline, the finding, the spend, what it means, and how to go on."""
    if notice.of_session:
        parts = [_headline(notice), notice.finding, _spend(notice), _meaning(notice), notice.way_on]
    else:
        headline = SERVICE_HEADLINES[notice.kind].format(upstream=plain(notice.upstream))
        parts = [headline, notice.finding, notice.way_on]
    return [plain(part, SENTENCE_CHARS) for part in parts if part]


def cause(reason: Reason, setting: str) -> str:
    return UNKNOWN_PRICE if unpriced_model(setting) else LIMITS[reason]


def _headline(notice: Noticed) -> str:
    session, limit = f"Session {plain(notice.session)}", LIMITS.get(notice.reason)
    limit = UNKNOWN_PRICE if notice.unpriced else limit
    if notice.client:
        user = f", user {plain(notice.user)}" if notice.user else ""
        session += f" (client {plain(notice.client)}{user})"
    match notice.kind:
        case "stopped" if notice.reason == "subagent_limit":
            return f"{session} had a subagent stopped by {limit}."
        case "ended":
            return f"{session} has ended" + (f", stopped by {limit}." if limit else ".")
        case "waiting":
            return f"{session} is waiting {f'at {limit}' if limit else 'for its provider'}."
        case "suspect":
            return f"{session} may be stuck."
        case "cache_missing":
            return f"{session} is missing the provider's cache."
        case "stopped":
            return f"{session} was stopped by {limit}."
        case "over_limit":
            return f"{session} would have been stopped by {limit}."
        case _:
            return f"{session} has reached {notice.share or 0:.0%} of {limit}."


def _spend(notice: Noticed) -> str:
    tokens = f"{notice.tokens:,}"
    if notice.token_limit is not None:
        tokens += f" of {notice.token_limit:,}"
    calls = "1 call" if notice.calls == 1 else f"{notice.calls:,} calls"
    return f"Spent: {tokens} tokens, {_cost(notice)}, {calls}."


def _cost(notice: Noticed) -> str:
    if notice.cost is None and not notice.priced_cost:
        return "cost unknown"
    cost = spent(notice.cost or notice.priced_cost, partial=notice.cost is None, estimated=False)
    return cost if notice.cost_limit is None else f"{cost} of {dollars(notice.cost_limit)}"


def _meaning(notice: Noticed) -> str:
    match notice.kind:
        case "stopped":
            return "The task may be incomplete."
        case "ended":
            return "The task may be incomplete." if notice.reason else ""
        case "over_limit":
            return f"It is still running, because on_limit is {notice.mode}."
        case "waiting":
            return "The agent has not been stopped."
        case _:
            return "It is still running."
