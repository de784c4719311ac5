"""What `run` has seen of its job's calls, and how the job's sessions stand."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress

from msgspec import Struct

from llmguard_proxy.app import App
from llmguard_proxy.domain import Usage, Verdict
from llmguard_proxy.events import CallEnded, Event, Faulted, StoreFailed
from llmguard_proxy.reporting.wording import cause
from llmguard_proxy.sessions.policy.decision import OF_A_RUN, is_reached
from llmguard_proxy.sessions.policy.rules import rules_for
from llmguard_proxy.sessions.standing import Standing
from llmguard_proxy.sessions.state.records import Session, Stop
from llmguard_proxy.store.interface import StoreError

FAILURES = ("provider_error", "unreachable", "broken")


class Spend(Struct):
    calls: int = 0
    usage: Usage = Usage()
    cost: int = 0  # of the calls that have a price
    unpriced_calls: int = 0
    cost_estimated: bool = False


class Tally:
    """The calls that came through, by session: an agent's own X-Agent-Session outranks ours.

    The sums in `sessions` are reported only for a session that cannot be read from the store.
    """

    def __init__(self, ours: str) -> None:
        self.ours = ours
        self.sessions: dict[str, Session] = {}
        self.steps: Counter[str] = Counter()  # by session, without the calls that failed
        self.models: defaultdict[str, Spend] = defaultdict(Spend)
        self.unmetered: Counter[str] = Counter()  # billable calls whose usage could not be read
        self.failed = 0  # calls that the provider did not answer
        self.refused: Counter[str] = Counter()  # calls that the proxy refused, by its error's code
        self.saw_model_call = False
        self.trouble = ""  # why some calls may have passed unguarded
        self.causes: list[str] = []  # of its stops, each once
        # By session: the last call that met a lasting stop, until a later call goes through.
        self.turned_away: dict[str, CallEnded] = {}
        self.stopped = asyncio.Event()  # set at each such call

    def __call__(self, event: Event) -> None:
        match event:
            case CallEnded():
                self._count(event, event.session or self.ours)
                self._note_stop(event, event.session or self.ours)
            case StoreFailed():
                self.trouble = "the store failed"
            case Faulted():
                self.trouble = self.trouble or "the proxy met a bug of its own"

    async def standings(self, app: App) -> list[Standing]:
        sessions = list(self.sessions.values()) or [_empty(self.ours)]
        return [await _standing(app, session) for session in sessions]

    def dearest_first(self) -> list[tuple[str, Spend]]:
        return sorted(self.models.items(), key=lambda each: (-each[1].cost, each[0]))

    def refusals(self) -> dict[str, int]:
        """Count the refused calls by code, less the WebSockets of an agent that went on by HTTP."""
        harmless = "http_only" if self.steps.total() else None
        return {code: count for code, count in self.refused.most_common() if code != harmless}

    def _count(self, call: CallEnded, name: str) -> None:
        _add(self.sessions.setdefault(name, _empty(name)), call)
        is_step, failed = call.dialect != "other", call.outcome in FAILURES
        self.saw_model_call |= bool(is_step or call.usage or call.verdict or call.unmetered)
        self.failed += is_step and failed
        self.steps[name] += (
            is_step and not failed and bool(call.usage or call.outcome == "answered")
        )
        if call.outcome == "refused":
            self.refused[call.error] += 1
        if call.unmetered:
            self.unmetered[call.unmetered] += 1
        if call.usage:
            spend = self.models[call.model]
            spend.calls, spend.usage = spend.calls + 1, spend.usage.plus(call.usage)
            _add_cost(spend, call)

    def _note_stop(self, call: CallEnded, name: str) -> None:
        verdict = call.verdict
        if verdict and is_reached(verdict) and call.guard != "over-limit":
            if (named := cause(verdict.reason, verdict.setting)) not in self.causes:
                self.causes.append(named)
            if is_lasting(verdict):
                self.turned_away[name] = call
                self.stopped.set()
        elif call.usage:
            self.turned_away.pop(name, None)


def is_lasting(stop: Verdict | Stop) -> bool:
    """Say whether this is a stop of the whole job that no new message lifts."""
    must_wait = isinstance(stop, Verdict) and bool(stop.until)
    return must_wait or stop.reason not in (*OF_A_RUN, "subagent_limit")


def hit_rate(usage: Usage) -> float | None:
    """Give the share of the input that was read from the provider's cache."""
    return round(usage.cached_input / usage.input, 4) if usage.input else None


def _empty(name: str) -> Session:
    return Session(name, created=time.time(), seen=time.time())


def _add_cost(total: Session | Spend, call: CallEnded) -> None:
    total.cost += call.cost or 0
    total.unpriced_calls += call.cost is None
    total.cost_estimated |= call.cost_estimated


def _add(session: Session, call: CallEnded) -> None:
    if call.usage:
        session.calls += 1
        session.usage = session.usage.plus(call.usage)
        _add_cost(session, call)
        session.estimated_calls += call.estimated
    if call.guard == "stopped" and (verdict := call.verdict):
        session.stops += session.stop is None
        session.stop = Stop(verdict.reason, verdict.finding, time.time(), setting=verdict.setting)
    elif call.step:
        session.stop = None


async def _standing(app: App, tallied: Session) -> Standing:
    with suppress(StoreError):
        if standing := await app.operator.get(tallied.id):
            return standing
    tallied.job = app.proxy.job
    rules = rules_for(tallied, app.settings)
    tallied.tokens = tallied.usage.weighted(rules.policy.limits.cached_weight)
    return Standing(session=tallied, rules=rules, stop=tallied.stop)
