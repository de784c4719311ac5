"""What `run` says when its job has ended: how it ended, what it spent, and how to go on."""

import json
import shlex
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.admin.views import describe
from llmguard_proxy.cli import unguarded
from llmguard_proxy.cli.tally import Spend, Tally
from llmguard_proxy.cli.terminal import say
from llmguard_proxy.domain import Job, Json, Usage, UserError, unpriced_model
from llmguard_proxy.events import Noticed
from llmguard_proxy.reporting.text import spent, usd_or_none
from llmguard_proxy.reporting.wording import cause
from llmguard_proxy.sessions.policy import telling
from llmguard_proxy.sessions.policy.decision import Facts
from llmguard_proxy.sessions.policy.wording import price_remedy
from llmguard_proxy.sessions.standing import Standing
from llmguard_proxy.sessions.state.records import Session, Stop

STOPPED = 3
# The proxy ends with the agent, so the way past one of these limits is a new run.
FLAGS = {
    "limits.session_tokens": "a higher --tokens",
    "limits.session_cost_usd": "a higher --cost",
    "limits.run_steps": "a higher --steps",
    "--for": "a longer --for",
    "--until": "a later --until",
}
# The options of `sessions resume`, for the stops that it lifts.
RESUME = {
    "token_budget": ["--add-tokens", "N"],
    "cost_budget": ["--add-cost-usd", "USD"],
    "operator": [],
    "loop": [],
}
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


class Result(Struct, frozen=True, kw_only=True):
    """A job that has ended."""

    job: Job
    tally: Tally
    standings: list[Standing]
    at: float
    own_code: int  # the command's
    was_ended: bool  # by us, rather than by itself
    log: Path
    config: Path | None  # as given by --config
    intercepts: bool

    @property
    def main(self) -> Standing:
        """The session that tells most about the job."""
        return max(self.standings, key=lambda each: (bool(each.stop), each.session.tokens))

    @property
    def code(self) -> int:
        return STOPPED if self.main.stop else self.own_code

    @property
    def stops(self) -> int:
        return sum(max(each.session.stops, bool(each.stop)) for each in self.standings)


def check_writable(report: Path) -> None:
    """Refuse a report file that cannot be written, before the agent starts its work."""
    try:
        existed = report.exists()
        report.open("a").close()
        if not existed:
            report.resolve().unlink()
    except OSError as error:
        raise UserError(f"cannot write {report}: {error.strerror}.") from None


def give_account(result: Result) -> None:
    tally = result.tally
    for standing in result.standings:
        if tally.saw_model_call:
            say(_spending(standing, result))
        if standing.stop:
            say(f"stopped. {standing.stop.finding} {_way_on(standing.stop, standing, result)}")
    if result.was_ended:
        say(f"ended the command and all that it started, after {_lasted(result)}.")
    if len(tally.models) > 1:
        for model, spend in _dearest_first(tally):
            used = f"{_count(spend.calls, 'call')}, {_tokens(spend.usage)}, {_cost(spend)}"
            say(f"  {model or 'no model named'}: {used}")
    if stops := _earlier_stops(result):
        say(f"{stops} See {result.log}")
    if tally.failed:
        say(f"calls that failed at the provider: {tally.failed:,}. See {result.log}")
    for warning in _warnings(result):
        say(f"warning: {warning}")


def write_report(result: Result, file: Path) -> None:
    tally, main = result.tally, result.main
    usage = Usage()
    for spend in tally.models.values():
        usage = usage.plus(spend.usage)
    job = {
        "name": result.job.name,
        "project": result.job.project,
        "sessions": [standing.session.id for standing in result.standings],
        "seconds": round(result.at - result.job.began, 3),
        "exit_code": result.code,
        "command_ended": result.was_ended,
    }
    report = describe(main) | {
        "way_on": _way_on(main.stop, main, result) if main.stop else None,
        "job": job,
        "steps": tally.steps.total(),
        "failed_calls": tally.failed,
        "refused_calls": tally.refusals(),
        "stops": result.stops,
        "cache_hit_rate": _hit_rate(usage),
        "models": [_describe_model(*each) for each in _dearest_first(tally)],
        "unmetered_calls": dict(tally.unmetered),
    }
    try:
        file.write_text(json.dumps(report, indent=2) + "\n")
    except OSError as error:
        say(f"cannot write {file}: {error.strerror}.")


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
        _way_on(stop, main, result) if stop else "",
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


def _way_on(stop: Stop, standing: Standing, result: Result) -> str:
    """Say how to go on, now that there is no agent to send a message to."""
    config = ["--config", str(result.config.absolute())] if result.config else []
    if model := unpriced_model(stop.setting):
        return f"To go on, {price_remedy(model, *config)}, and start the job again."
    # A flag beats a profile's limit as it does the main one.
    setting = stop.setting.removeprefix(f"profiles.{standing.rules.profile}.")
    if setting in FLAGS:
        advice = f"To allow more, run it again with {FLAGS[setting]}."
    elif stop.reason == "loop":
        advice = "To go on, run it again with a prompt that says what to try instead."
    elif stop.reason == "operator" and not setting:
        advice = "To go on, run it again."
    elif setting.startswith("limits.") or not standing.way_on:
        advice = f"To allow more, raise {stop.setting} and run it again."
    else:
        advice = f"{standing.way_on} Then run it again."
    if stop.reason not in RESUME or setting.startswith("clients."):
        return advice
    id = standing.session.id
    words = ["llmguard-proxy", "sessions", "resume", *RESUME[stop.reason]]
    words += config
    command = shlex.join([*words, *["--"] * id.startswith("-"), id])
    return f"{advice} `{command}` lifts this session's stop, but starts no agent."


def _dearest_first(tally: Tally) -> list[tuple[str, Spend]]:
    return sorted(tally.models.items(), key=lambda each: (-each[1].cost, each[0]))


def _describe_model(model: str, spend: Spend) -> Json:
    return {
        "model": model or None,
        "calls": spend.calls,
        "tokens": spend.usage.total,
        "cost_usd": usd_or_none(None if spend.unpriced_calls else spend.cost),
        "cost_estimated": spend.cost_estimated,
        "cache_hit_rate": _hit_rate(spend.usage),
    }


def _hit_rate(usage: Usage) -> float | None:
    return round(usage.cached_input / usage.input, 4) if usage.input else None


def _tokens(usage: Usage) -> str:
    uses_cache = usage.cached_input or usage.cache_write
    cached = f", {_hit_rate(usage) or 0:.0%} of them cache hits" if uses_cache else ""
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
