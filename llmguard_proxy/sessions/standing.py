"""How a session stands under today's settings, which may have changed since its last call."""

from contextlib import suppress
from functools import lru_cache

from msgspec import Struct
from msgspec.json import decode, encode
from msgspec.structs import replace
from pydantic import ValidationError

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import State, Verdict, unpriced_model
from llmguard_proxy.guards.loops import DETECTORS
from llmguard_proxy.sessions.policy.decision import (
    OF_A_RUN,
    Facts,
    asks,
    is_enforced,
    is_reached,
    run_verdicts,
    standing_verdicts,
)
from llmguard_proxy.sessions.policy.rules import Rules, rules_for
from llmguard_proxy.sessions.policy.waiting import EVERYONE
from llmguard_proxy.sessions.policy.wording import way_on
from llmguard_proxy.sessions.spend.balances import read_balances, read_client
from llmguard_proxy.sessions.spend.charges import Pricer
from llmguard_proxy.sessions.spend.holds import held_in
from llmguard_proxy.sessions.state.records import (
    Session,
    Stop,
    Thread,
    Wait,
    session_key,
    thread_key,
)
from llmguard_proxy.sessions.state.transaction import Transaction


class Standing(Struct, kw_only=True):
    session: Session
    rules: Rules
    stop: Stop | None  # None once the limit that stopped it has been raised or lifted
    wait: Wait | None = None  # the latest that is not over
    way_on: str = ""
    in_flight: int = 0

    @property
    def state(self) -> State:
        return "stopped" if self.stop else "active"

    @property
    def suspect(self) -> str:
        return "" if self.stop else self.session.suspect

    @property
    def cost(self) -> int | None:
        return None if self.session.unpriced_calls else self.session.cost


class Resume(Struct, frozen=True, kw_only=True):
    """An operator's request to let a session or a client go on."""

    tokens: int = 0
    cost: int = 0
    seen_stops: int | None = None  # a stop that came after this many is not lifted
    request_id: str = ""


async def read_listed(tx: Transaction, id: str) -> Session | None:
    """Give the session, unless it is only a subagent's link to its parent."""
    session = await tx.read(session_key(id), Session)
    return session if session and session.listed else None


async def standing_of(tx: Transaction, pricer: Pricer, session: Session) -> Standing:
    """Ask the guards whether the stop that a session has met still holds."""
    rules, earlier = rules_of(session, tx.settings), session.stop
    unanswered = session.waits.get(EVERYONE)
    if not earlier and unanswered and unanswered.reason and unanswered.is_over(tx.now):
        earlier = Stop(unanswered.reason, "", tx.now, setting=unanswered.setting)
    if not earlier:
        return _standing(tx, session, rules)
    thread = earlier.thread if earlier.reason in OF_A_RUN else ""
    verdicts = await _verdicts(tx, pricer, session, rules, earlier, thread)
    reached = next(filter(is_reached, verdicts), None)
    return _standing(tx, session, rules, reached, earlier.at, earlier.thread)


async def standing_after_change(
    tx: Transaction, pricer: Pricer, session: Session, earlier: Stop | None
) -> Standing:
    """Ask the guards what the next call would get, whether or not one has met a limit yet."""
    rules, earlier = rules_of(session, tx.settings), session.stop or earlier
    thread = await _unfinished_thread(tx, session)
    if session.stop and session.stop.reason in OF_A_RUN:
        thread = session.stop.thread
    verdicts = await _verdicts(tx, pricer, session, rules, earlier, thread)
    stops = (v for v in verdicts if (is_reached(v) if earlier else v.stop and not asks(v, rules)))
    since = earlier.at if earlier else tx.now
    return _standing(tx, session, rules, next(stops, None), since, thread)


def rules_of(session: Session, settings: Settings) -> Rules:
    """Give a session's rules. One of `run` has the limits that its `run` had, not ours."""
    rules = rules_for(session, settings)
    if session.job:
        with suppress(ValidationError):  # a newer release may have stored settings that we lack
            own = rules_for(session, _job_settings(encode(session.job.settings)))
            caps_cost = own.caps_cost or any(a.caps.cost is not None for a in rules.capped)
            return replace(own, shared=rules.shared, capped=rules.capped, caps_cost=caps_cost)
    return rules


@lru_cache(maxsize=64)  # A list of sessions has many jobs with the same settings.
def _job_settings(stored: bytes) -> Settings:
    return Settings.model_validate(decode(stored))


def _standing(
    tx: Transaction,
    session: Session,
    rules: Rules,
    verdict: Verdict | None = None,
    since: float = 0,
    thread: str = "",
) -> Standing:
    in_flight = held_in(session.leases, tx.now).calls
    if verdict:
        stop = Stop(verdict.reason, verdict.finding, since, thread, verdict.setting)
        way = way_on(verdict, session.id)
        return Standing(session=session, rules=rules, stop=stop, way_on=way, in_flight=in_flight)
    wait = next((w for w in reversed(session.waits.values()) if not w.is_over(tx.now)), None)
    return Standing(session=session, rules=rules, stop=None, wait=wait, in_flight=in_flight)


async def _verdicts(
    tx: Transaction,
    pricer: Pricer,
    session: Session,
    rules: Rules,
    earlier: Stop | None,
    thread_id: str,
) -> list[Verdict]:
    """Give the enforced verdicts on the session and on one of its threads, gravest first."""
    unpriced = ""
    if earlier and (model := unpriced_model(earlier.setting)):
        await pricer.list.loaded()
        unpriced = pricer.unpriced(model)
    facts = Facts(
        session=session,
        rules=rules,
        shared=await read_balances(tx, rules.capped, session.client),
        unpriced=unpriced,
        client_stopped=(await read_client(tx, session.client)).stopped,
    )
    verdicts = [*standing_verdicts(facts, tx.now)]
    if thread_id and (thread := await tx.read(thread_key(session.id, thread_id), Thread)):
        verdicts += map(rules.in_profile, run_verdicts(thread, rules, tx.now))
        # Stops that the thread's evidence does not show last until its next call goes through.
        last = thread.run.stopped_by if rules.watches_loops else None
        if last and last.detector and last.detector not in DETECTORS:
            verdicts.append(last)
    return [verdict for verdict in verdicts if is_enforced(verdict, rules)]


async def _unfinished_thread(tx: Transaction, session: Session) -> str:
    """Name the main agent's latest thread that is in mid-run or stopped, and not resumed since."""
    await tx.load(thread_key(session.id, id) for id in session.threads)
    for id in reversed(session.threads):
        thread = tx.get(thread_key(session.id, id), Thread)
        if thread and not thread.subagent and (thread.at_work or thread.run.stopped_at):
            return id if thread.resumes == session.resumes else ""
    return ""
