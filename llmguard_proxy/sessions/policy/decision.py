"""Asks every guard about a request, and turns their verdicts into one decision."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.config.models import OnLimit
from llmguard_proxy.domain import Conversation, Guard, Reason, Verdict
from llmguard_proxy.guards import budget, deadline, loops, steps
from llmguard_proxy.guards.accounts import SHARED_REASONS, Account, Amount
from llmguard_proxy.guards.loops import cooldown
from llmguard_proxy.guards.loops.cooldown import Stops
from llmguard_proxy.sessions.policy import waiting
from llmguard_proxy.sessions.policy.rules import LENIENT, Rules
from llmguard_proxy.sessions.policy.wording import stop_text
from llmguard_proxy.sessions.state.records import Run, Session, Stop, Thread, Wait

OPERATOR_STOP = Verdict("operator", True, "An operator has stopped this session.")
OF_A_RUN: tuple[Reason, ...] = ("loop", "step_limit")
IN_EVERY_MODE: tuple[Reason, ...] = ("operator", *SHARED_REASONS)

# Codex repeats a refused request for six seconds; what comes later is a person's doing.
RETRIES_END_SECONDS = 10


class Facts(Struct, frozen=True, kw_only=True):
    """All that the guards judge by."""

    session: Session
    rules: Rules
    shared: Mapping[Account, Amount] = {}  # what each shared account with a cap has spent
    client_stopped: bool = False
    unpriced: str = ""  # the model, if it has no known price
    thread: Thread | None = None
    subagent: bool = False
    new_subagent: bool = False  # this is its first call
    loops: Sequence[Verdict] = ()  # found beyond the thread's own evidence

    @property
    def own(self) -> tuple[Account, Amount]:
        """The session's own account, and what it has spent."""
        session = self.session
        return Account(self.rules.caps), Amount(session.tokens, session.cost, session.calls)


class Decision(Struct, frozen=True, kw_only=True):
    action: Literal["forward", "finish", "reject", "wait"] = "forward"
    guard: Guard = "ok"
    verdict: Verdict | None = None  # the one that the headers name
    reached: Verdict | None = None  # a limit that is reached, whether or not the call goes on
    mode: OnLimit = "auto"  # of that limit
    to_note: Sequence[Verdict] = ()
    text: str = ""  # of the proxy's own answer or refusal
    # Each nudge is given once. These are the marks of those that this decision uses up.
    session_nudges: Sequence[str] = ()
    run_nudges: Sequence[str] = ()
    stops: Stops | None = None  # the thread's loop stops, if this is a further one
    wait: Wait | None = None


def decide(facts: Facts, conversation: Conversation | None, now: float) -> Decision:
    found = [
        *standing_verdicts(facts, now, conversation),
        *map(facts.rules.in_profile, _call_verdicts(facts, conversation, now)),
    ]
    for verdict in found:
        if verdict.stop and is_enforced(verdict, facts.rules):
            if asks(verdict, facts.rules):
                seconds = facts.rules.policy.timeouts.ask
                if wait := waiting.wait_for(verdict, facts.session, facts.thread, seconds, now):
                    return Decision(action="wait", verdict=verdict, wait=wait)
            is_counted = verdict.until or (facts.thread and facts.thread.run.counted)
            if verdict.reason == "loop" and not is_counted:
                return _further_loop_stop(verdict, facts, conversation, now)
            return stop(verdict, facts, conversation)
    # Where a person is asked at the limit, the agent is not told to end its work just before it.
    found = [v for v in found if v.advice != steps.SUMMARISE or not asks(v, facts.rules)]
    # A note would end up in a summary, or break a paused answer.
    if conversation is None or conversation.compaction or conversation.resumes:
        return replace(_forward([v for v in found if v.stop], facts.rules), to_note=())
    if facts.session.works and not is_work(conversation):  # a title request must use up no nudge
        return _forward(found, facts.rules)
    return _forward_with_nudges(found, facts, now)


def of_runaway(verdict: Verdict, facts: Facts, now: float) -> Decision:
    """Decide about a reply that has run away. By now it has been cut, or let through."""
    if facts.rules.stops_loops:
        return _further_loop_stop(verdict, facts, None, now)
    return replace(_forward([verdict], facts.rules), to_note=())


def is_work(conversation: Conversation) -> bool:
    """Tell an agent's own request from one on the side, such as for a title."""
    return bool(conversation.tools or conversation.previous or len(conversation.turns) > 1)


def standing_verdicts(
    facts: Facts, now: float, conversation: Conversation | None = None
) -> Iterator[Verdict]:
    """Give the verdicts that hold for the whole session, gravest first."""
    if is_stopped_by_operator(facts.session):
        yield OPERATOR_STOP
    if facts.client_stopped:
        yield client_stop(facts.session.client)
    for account, spent in (*facts.shared.items(), facts.own):
        if verdict := budget.judge(account, spent, now, facts.unpriced):
            yield facts.rules.in_profile(verdict)
    for limit in facts.rules.deadlines:
        may_sum_up = conversation is not None and _may_sum_up(facts, conversation, limit)
        if verdict := deadline.judge(limit, now, last_call=may_sum_up):
            yield facts.rules.in_profile(verdict)


def is_stopped_by_operator(session: Session) -> bool:
    """Only a resume lifts this. A session that shows its client's stop goes on with the client."""
    return (
        session.stop is not None and session.stop.reason == "operator" and not session.stop.setting
    )


def client_stop(client: str) -> Verdict:
    return Verdict(
        "operator", True, "An operator has stopped this client.", "", f"clients.{client}"
    )


def run_verdicts(thread: Thread, rules: Rules, now: float) -> Iterator[Verdict]:
    policy, lifted = rules.policy, rules.lifted
    if rules.stops_loops and (verdict := cooldown.judge(thread.stops, now)):
        yield verdict
    if rules.watches_loops and (verdict := loops.judge(thread.evidence, policy.loops)):
        yield verdict
    if "steps" not in lifted and (verdict := steps.judge(thread.run.answers + 1, policy.limits)):
        yield verdict


def is_enforced(verdict: Verdict, rules: Rules) -> bool:
    is_firm = verdict.reason in IN_EVERY_MODE or verdict.setting.startswith("--")  # `run`'s end
    return is_firm or _mode(verdict, rules) not in LENIENT


def is_reached(verdict: Verdict) -> bool:
    """A limit counts as reached at the last call, which goes through to write a summary."""
    return verdict.stop or verdict.advice == steps.SUMMARISE


def stop(verdict: Verdict, facts: Facts, conversation: Conversation | None = None) -> Decision:
    mode, thread = _mode(verdict, facts.rules), facts.thread
    # An answer of ours would only prompt a harness's next message, or hide the provider's error.
    must_refuse = verdict.until or verdict.detector == "resent_error"
    finish = (
        thread
        and conversation
        and not must_refuse
        and _may_finish(mode, conversation, thread.run.finished)
    )
    return Decision(
        action="finish" if finish else "reject",
        guard="stopped",
        verdict=verdict,
        reached=verdict,
        mode=mode,
        text=stop_text(
            verdict, facts.session.id, subagent=facts.subagent, under_run=bool(facts.session.job)
        ),
    )


def stop_after(
    decision: Decision, facts: Facts, thread: str, now: float, *, works: bool
) -> Stop | None:
    """Say which stop the session shows once this decision about one of its threads is made."""
    reached, earlier = decision.reached, facts.session.stop
    if reached and is_enforced(reached, facts.rules):
        of_a_run = reached.reason in OF_A_RUN
        if facts.subagent and reached.reason in (*OF_A_RUN, "subagent_limit"):  # others go on
            return earlier
        if (
            of_a_run
            or earlier is None
            or (earlier.reason, earlier.setting) != (reached.reason, reached.setting)
        ):
            return Stop(reached.reason, reached.finding, now, thread, reached.setting)
    elif earlier and decision.action == "forward":
        # A run's stop ends when the main agent works again; a title request does not end it.
        goes_on = earlier.thread == thread or (works and not facts.subagent)
        if goes_on or earlier.reason not in OF_A_RUN:
            return None
    return earlier


def run_after(run: Run, decision: Decision, told: Sequence[str], now: float) -> Run:
    """Give a run's record as it is once this decision is made, and people were `told` of it."""
    is_stop = decision.guard == "stopped"
    return replace(
        run,
        nudged=[*run.nudged, *decision.run_nudges],
        told=[*run.told, *told],
        stopped_at=run.stopped_at or now if is_stop else None,
        stopped_by=decision.verdict if is_stop else None,
        waits_at=decision.verdict if decision.wait and decision.wait.reason == "loop" else None,
        finished=run.finished or (is_stop and decision.action == "finish"),
        counted=is_stop and (run.counted or decision.stops is not None),
    )


def _call_verdicts(
    facts: Facts, conversation: Conversation | None, now: float
) -> Iterator[Verdict]:
    rules, thread = facts.rules, facts.thread
    limit = None if "budget" in rules.lifted else rules.policy.limits.session_subagents
    if facts.new_subagent and limit is not None and facts.session.subagents >= limit:
        finding = f"This session has reached its limit of {limit:,} subagents."
        yield Verdict("subagent_limit", True, finding, budget.WRAP_UP, "limits.session_subagents")
    if thread and conversation:
        for verdict in run_verdicts(thread, rules, now):
            if verdict.until or not _frees_run(thread, conversation, now):
                yield verdict
    for verdict in facts.loops if rules.watches_loops else ():
        if verdict.detector != "suspect" or rules.policy.loops.suspect == "stop":
            yield verdict


def _further_loop_stop(
    verdict: Verdict, facts: Facts, conversation: Conversation | None, now: float
) -> Decision:
    if facts.thread is None:
        return stop(verdict, facts)
    stops = cooldown.record_stop(facts.thread.stops, facts.thread.evidence, now)
    return replace(stop(cooldown.with_wait(verdict, stops), facts, conversation), stops=stops)


def _may_sum_up(facts: Facts, conversation: Conversation, limit: deadline.Deadline) -> bool:
    """Say whether this is the main agent in mid-run, and has yet to be asked for a summary."""
    takes_note = facts.thread is not None and not (conversation.compaction or conversation.resumes)
    in_mid_run = len(conversation.turns) > 1 or conversation.previous is not None
    waits = facts.rules.policy.on_limit == "ask" and not limit.setting.startswith("--")
    is_due = not (facts.subagent or waits or limit.mark in facts.session.nudged)
    return takes_note and in_mid_run and is_due


def _frees_run(thread: Thread, conversation: Conversation, now: float) -> bool:
    """Let a stopped run compact, since a client may have to before it can send "continue"."""
    stopped_at = thread.run.stopped_at
    waited = stopped_at is not None and now - stopped_at > RETRIES_END_SECONDS
    return conversation.compaction and waited


def asks(verdict: Verdict, rules: Rules) -> bool:
    """A person has had their say on an operator's stop, a `run`'s end, or a third loop stop."""
    is_final = verdict.reason == "operator" or verdict.setting.startswith("--") or verdict.until
    return _mode(verdict, rules) == "ask" and not is_final


def _mode(verdict: Verdict, rules: Rules) -> OnLimit:
    own = rules.policy.loops.on_limit if verdict.reason == "loop" else None
    return own or rules.policy.on_limit


def _may_finish(mode: OnLimit, conversation: Conversation, finished: bool) -> bool:
    """Say whether a stop may be a final answer, rather than a 402."""
    if conversation.compaction:  # the client would take our text for its summary
        return False
    if conversation.appends and conversation.turns[-1].results:
        return False  # the provider would wait for these results for ever
    if mode in ("finish", "reject"):
        return mode == "finish"
    ordinary = conversation.turns[-1].results and not conversation.structured()
    return bool(ordinary) and conversation.previous is None and not finished


def _forward(found: list[Verdict], rules: Rules) -> Decision:
    if not found:
        return Decision(guard="unlimited" if rules.unlimited else "ok")
    first, *_ = found = sorted(found, key=is_reached, reverse=True)
    return Decision(
        guard="over-limit" if first.stop else "warned",
        verdict=first,
        reached=first if is_reached(first) else None,
        mode=_mode(first, rules),
        to_note=[verdict for verdict in found if _mode(verdict, rules) != "observe"],
    )


def _forward_with_nudges(found: list[Verdict], facts: Facts, now: float) -> Decision:
    if facts.thread is None:
        return _forward(found, facts.rules)
    run, limits = facts.thread.run, facts.rules.policy.limits
    of_budget = budget.shares_passed(*facts.own, limits.nudge_at)
    for limit in facts.rules.deadlines[:1]:
        of_budget += deadline.shares_passed(limit, now, limits.nudge_at)
    of_run = [] if "steps" in facts.rules.lifted else steps.shares_passed(run.answers + 1, limits)
    if not (of_budget or of_run or facts.rules.deadlines):
        return _forward(found, facts.rules)
    if facts.subagent:  # it must not use up the nudge that its parent should get
        of_budget, of_run = [], of_budget + of_run
    for_session, session_marks = budget.first_time(of_budget, facts.session.nudged)
    for_run, run_marks = budget.first_time(of_run, run.nudged)
    reasons = {verdict.reason for verdict in found}
    passed = [limit.mark for limit in facts.rules.deadlines if now >= limit.end]
    session_marks += [mark for mark in passed if mark not in facts.session.nudged]
    nudges = [s.verdict for s in for_session + for_run if s.verdict.reason not in reasons]
    decision = _forward(found + nudges, facts.rules)
    return replace(decision, session_nudges=session_marks, run_nudges=run_marks)
