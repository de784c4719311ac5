"""What `run` says when its job has ended, on the terminal and in a notice."""

from pathlib import Path

from msgspec.structs import replace

from llmguard_proxy.cli import unguarded
from llmguard_proxy.cli.result import Result, way_on
from llmguard_proxy.cli.tally import Spend, hit_rate
from llmguard_proxy.cli.terminal import say
from llmguard_proxy.domain import Usage
from llmguard_proxy.events import Noticed
from llmguard_proxy.reporting.text import spent
from llmguard_proxy.reporting.wording import cause
from llmguard_proxy.sessions.policy import telling
from llmguard_proxy.sessions.policy.decision import Facts
from llmguard_proxy.sessions.standing import Standing
from llmguard_proxy.sessions.state.records import Session

# What the code of a refusal means to the person who started the job.
REFUSALS = {
    "invalid_api_key": (
        "The settings have `clients`, so the agent's API key must be a client's. "
        "To run without clients, name another file with --config."
    ),
    "wrong_provider": "The agent's key was another provider's, so it was not sent on.",
    "model_not_allowed": "The model is not among the client's `models`.",
    "not_allowed": "The agent may not use that path, session, profile or unlimited mode.",
    "bad_header": "An X-Agent- header, or a session's name, is not valid.",
    "unknown_upstream": "The base URL names an upstream that the settings do not have.",
    "body_too_large": "The request was larger than listen.max_body_mb.",
    "http_only": "WebSockets cannot be guarded, so the agent must use HTTP.",
    "overloaded": "The proxy had too many calls at once.",
    "queue_timeout": "The wait behind other calls was longer than timeouts.queue.",
    "store_unavailable": "The store was down, and store.on_failure is reject.",
}


def give_account(result: Result) -> None:
    tally = result.tally
    for standing in result.standings:
        if tally.saw_model_call:
            say(_spending(standing, result))
        if standing.stop:
            say(f"stopped. {standing.stop.finding} {way_on(standing.stop, standing, result)}")
    if result.was_ended:
        say(f"ended the command and all that it started, after {_lasted(result)}.")
    if len(tally.models) > 1:
        for model, spend in tally.dearest_first():
            used = f"{_count(spend.calls, 'call')}, {_tokens(spend.usage)}, {_cost(spend)}"
            say(f"  {model or 'no model named'}: {used}")
    if stops := _earlier_stops(result):
        say(f"{stops} See {result.log}")
    if tally.failed:
        say(f"calls that failed at the provider: {tally.failed:,}. See {result.log}")
    for warning in _warnings(result):
        say(f"warning: {warning}")


def ended_notice(result: Result) -> Noticed:
    main, stop = result.main, result.main.stop
    how = "was ended" if result.was_ended else f"exited with code {result.own_code}"
    parts = [f'The job "{result.job.name}" {how} after {_lasted(result)}.']
    parts += [stop.finding if stop else "", _earlier_stops(result)]
    parts += [f"Warning: {warning}" for warning in _warnings(result)]
    notice = telling.notice(
        Facts(session=main.session, rules=main.rules),
        "ended",
        stop.reason if stop else None,
        " ".join(filter(None, parts)),
        way_on(stop, main, result) if stop else "",
        result.at,
        setting=stop.setting if stop else "",
    )
    sessions = [standing.session for standing in result.standings]
    return replace(
        notice,
        tokens=sum(session.tokens for session in sessions),
        cost=None if any(s.unpriced_calls for s in sessions) else sum(s.cost for s in sessions),
        priced_cost=sum(session.cost for session in sessions),
        calls=sum(session.calls for session in sessions),
    )


def _spending(standing: Standing, result: Result) -> str:
    session, models = standing.session, list(result.tally.models)
    steps = _count(result.tally.steps[session.id], "step")
    tokens = ("about " if session.estimated_calls else "") + _tokens(session.usage)
    model = f", on {models[0]}" if len(models) == 1 and models[0] else ""
    is_older = session.created < result.job.began
    earlier = ", whose earlier tokens and cost are included" if is_older else ""
    return f"{steps}, {tokens}, {_cost(session)}{model}. Session {session.id}{earlier}."


def _earlier_stops(result: Result) -> str:
    """Tell of the stops, if there were more than those at which the job ended."""
    if result.stops <= sum(bool(standing.stop) for standing in result.standings):
        return ""
    last = [cause(each.stop.reason, each.stop.setting) for each in result.standings if each.stop]
    causes = dict.fromkeys([*result.tally.causes, *last])
    by = f" ({', '.join(causes)})" if causes else ""
    return f"The job met {_count(result.stops, 'stop')}{by}{' in all' if last else ' and went on'}."


def _warnings(result: Result) -> list[str]:
    tally = result.tally
    warnings = [_refusal(code, count, result.log) for code, count in tally.refusals().items()]
    if not tally.saw_model_call:
        advice = unguarded.advice(intercepts=result.intercepts)
        warnings.append(f"no call came through the proxy to a model, so none was guarded. {advice}")
    if tally.unmetered:
        calls = ", ".join(f"{name} ({count:,})" for name, count in tally.unmetered.most_common())
        warnings.append(f"these calls may be billed, but their usage could not be read: {calls}.")
    if tally.trouble:
        warnings.append(
            f"{tally.trouble}, so some calls may not have been guarded. See {result.log}"
        )
    return warnings


def _refusal(code: str, count: int, log: Path) -> str:
    why = REFUSALS.get(code) or f"docs/api.md explains that code. See {log}"
    return f"the proxy refused {_count(count, 'call')} ({code}). {why}"


def _tokens(usage: Usage) -> str:
    uses_cache = usage.cached_input or usage.cache_write
    cached = f", {hit_rate(usage) or 0:.0%} of them cache hits" if uses_cache else ""
    return f"{usage.total:,} tokens ({usage.input:,} in{cached}, {usage.output:,} out)"


def _cost(total: Session | Spend) -> str:
    if total.unpriced_calls and not total.cost:
        return "cost unknown"
    return spent(total.cost, partial=total.unpriced_calls > 0, estimated=total.cost_estimated)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _lasted(result: Result) -> str:
    minutes, seconds = divmod(round(result.at - result.job.began), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60}m"
    return f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
