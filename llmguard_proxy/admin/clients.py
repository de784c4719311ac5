"""The admin API's calls on clients, and a client as JSON."""

from aiohttp import web

from llmguard_proxy.admin.api import ResumeBody, id_in, read_body
from llmguard_proxy.admin.tokens import holder
from llmguard_proxy.domain import Json, Refusal
from llmguard_proxy.guards.accounts import Account, Amount
from llmguard_proxy.reporting.text import usd_or_none
from llmguard_proxy.sessions.clients import Clients, ClientStanding


async def every(clients: Clients, request: web.Request) -> Json:
    return {"clients": [describe(standing) for standing in await clients.all()]}


async def show(clients: Clients, name: str) -> Json:
    return describe(_known(await clients.get(name)))


async def stop(clients: Clients, request: web.Request) -> Json:
    standing = _known(await clients.stop(id_in(request), holder(request) or ""))
    message = "The client is stopped. Its calls are refused until it is resumed."
    return describe(standing) | {"message": message}


async def resume(clients: Clients, request: web.Request) -> Json:
    more = await read_body(request, ResumeBody)
    standing = _known(await clients.resume(id_in(request), more.as_resume(), holder(request) or ""))
    return describe(standing) | {"message": _after_resume(standing, more)}


def describe(standing: ClientStanding) -> Json:
    own = standing.settings
    periods = {
        account.period.name: _period(account, spent)
        for account, spent in reversed(standing.balances.items())
        if account.period
    }
    return {
        "client": standing.name,
        "team": own.team,
        "stopped": standing.stopped,
        "stops": standing.stops,
        "spent": standing.spent,
        "keys": len(own.key),
        "profile": own.profile,
        "models": list(own.models),
        "max_calls": own.max_calls,
        "timezone": standing.timezone,
        **periods,
        "each_user": own.each_user.model_dump(),
    }


def _period(account: Account, spent: Amount) -> Json:
    return {
        "tokens_used": spent.tokens,
        "cost_usd": usd_or_none(spent.cost),
        "limits": {"tokens": account.caps.tokens, "cost_usd": usd_or_none(account.caps.cost)},
    }


def _after_resume(standing: ClientStanding, more: ResumeBody) -> str:
    if standing.stopped:
        return "The client is still stopped: an operator stopped it after you last looked."
    if standing.spent:
        return (
            f"The client is still at its cap ({', '.join(standing.spent)}). "
            "Resume it with more budget: --add-tokens or --add-cost-usd."
        )
    caps = [account.caps for account in standing.balances]
    if more.add_tokens and not any(each.tokens for each in caps):
        return "The client is active. It has no cap of its own in tokens, so none were added."
    if more.add_cost_usd and not any(each.cost for each in caps):
        return "The client is active. It has no cap of its own in dollars, so none were added."
    return "The client is active."


def _known(standing: ClientStanding | None) -> ClientStanding:
    if standing is None:
        raise Refusal(404, "unknown_client", "No client has this name in the settings.")
    return standing
