"""Asks every guard about a request, and turns their verdicts into one decision. No I/O."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Literal

from msgspec import Struct

from llmguard_proxy.config.models import OnLimit
from llmguard_proxy.domain import Conversation, Guard, Reason, Verdict
from llmguard_proxy.guards import budget, loops, steps
from llmguard_proxy.guards.budget import Amount, Share
from llmguard_proxy.sessions.records import Session, Thread
from llmguard_proxy.sessions.rules import Rules
from llmguard_proxy.sessions.wording import stop_text

OPERATOR_STOP = Verdict("operator", True, "An operator has stopped this session.")
OF_A_RUN: tuple[Reason, ...] = ("loop", "step_limit")
IN_EVERY_MODE: tuple[Reason, ...] = ("operator", "daily_budget")
LENIENT: tuple[OnLimit, ...] = ("annotate", "observe")

# Codex repeats a refused request for six seconds; what comes later is a person's doing.
RETRIES_END_SECONDS = 10


class Facts(Struct, kw_only=True):
    """All that the guards judge by."""

    session: Session
    rules: Rules
    today: Mapping[str, Amount]  # spent, for each of the rules' daily caps
    priced: bool = True  # the model has a known price
    thread: Thread | None = None
    subagent: bool = False
    spent: Amount = Amount()  # by the session
    fullness: float = 0  # of its fullest budget: most calls need no closer look than this

    def __post_init__(self) -> None:
        self.spent = Amount(self.session.tokens, self.session.cost, self.session.calls)
        self.fullness = budget.fullness(self.spent, self.rules.caps)


class Decision(Struct, kw_only=True):
    action: Literal["forward", "finish", "reject"] = "forward"
    guard: Guard = "ok"
    verdict: Verdict | None = None  # the one that the headers name
    reached: Verdict | None = None  # a limit that is reached, whether or not the call goes on
    mode: OnLimit = "auto"  # of that limit
    to_note: list[Verdict] = []
    text: str = ""  # of the proxy's own answer or refusal


def decide(facts: Facts, conversation: Conversation | None, now: float) -> Decision:
    """Marks what the decision uses up: a nudge is given once, and a run is finished once."""
    found = list(standing_verdicts(facts))
    if facts.thread and conversation and not _frees_run(facts.thread, conversation, now):
        found += run_verdicts(facts.thread, facts.rules)
    for verdict in found:
        if verdict.stop and is_enforced(verdict, facts.rules):
            return stop(verdict, facts, conversation, now)
    if conversation is None or conversation.compaction:  # a note would end up in the summary
        return _forward([verdict for verdict in found if verdict.stop], facts.rules, noted=False)
    works = is_work(conversation)
    facts.session.works = facts.session.works or works
    if works or not facts.session.works:  # a title request must not use one up
        found += _nudges(facts, found)
    return _forward(found, facts.rules, noted=True)


def is_work(conversation: Conversation) -> bool:
    return bool(conversation.tools or conversation.previous or len(conversation.turns) > 1)


def standing_verdicts(facts: Facts) -> Iterator[Verdict]:
    """Those that hold for the whole session, gravest first."""
    session, rules = facts.session, facts.rules
    if session.stop and session.stop.reason == "operator":
        yield OPERATOR_STOP
    for client, caps in rules.daily.items():
        if verdict := budget.judge_day(facts.today[client], caps, client):
            yield verdict
        elif caps.cost is not None and not facts.priced:
            yield budget.judge_unpriced(session.model, "daily_budget")
    if facts.fullness >= 1 and (verdict := budget.judge(facts.spent, rules.caps)):
        yield verdict
    elif rules.caps.cost is not None and not facts.priced:
        yield budget.judge_unpriced(session.model, "cost_budget")


def run_verdicts(thread: Thread, rules: Rules) -> Iterator[Verdict]:
    policy, lifted = rules.policy, rules.lifted
    watched = policy.loops.enabled and "loops" not in lifted
    if watched and (verdict := loops.judge(thread.evidence, policy.loops)):
        yield verdict
    if "steps" not in lifted and (verdict := steps.judge(thread.run.answers + 1, policy.limits)):
        yield verdict


def is_enforced(verdict: Verdict, rules: Rules) -> bool:
    return _mode(verdict, rules) not in LENIENT or verdict.reason in IN_EVERY_MODE


def is_reached(verdict: Verdict) -> bool:
    """The step limit counts as reached from its last step on, though that call goes through."""
    return verdict.stop or (verdict.reason == "step_limit" and bool(verdict.setting))


def _frees_run(thread: Thread, conversation: Conversation, now: float) -> bool:
    """A client may have to compact before it can send its user's "continue"."""
    if not conversation.compaction:
        return False
    stopped_at = thread.run.stopped_at
    return stopped_at is not None and now - stopped_at > RETRIES_END_SECONDS


def _mode(verdict: Verdict, rules: Rules) -> OnLimit:
    own = rules.policy.loops.on_limit if verdict.reason == "loop" else None
    return own or rules.policy.on_limit


def stop(verdict: Verdict, facts: Facts, conversation: Conversation | None, now: float) -> Decision:
    mode, finish = _mode(verdict, facts.rules), False
    if facts.thread and conversation:
        run = facts.thread.run
        finish = _may_finish(mode, conversation, run.finished)
        run.finished = run.finished or finish
        run.stopped_at = run.stopped_at or now
        facts.thread.at_work = False
    return Decision(
        action="finish" if finish else "reject",
        guard="stopped",
        verdict=verdict,
        reached=verdict,
        mode=mode,
        text=stop_text(verdict, facts.session.id, subagent=facts.subagent),
    )


def _may_finish(mode: OnLimit, conversation: Conversation, finished: bool) -> bool:
    if conversation.compaction:  # the client would take our text for its summary
        return False
    if conversation.appends and conversation.turns[-1].results:
        return False  # the provider would wait for these results for ever
    if mode != "auto":
        return mode == "finish"
    ordinary = conversation.turns[-1].results and not conversation.structured()
    return bool(ordinary) and conversation.previous is None and not finished


def _forward(found: list[Verdict], rules: Rules, *, noted: bool) -> Decision:
    if not found:
        return Decision(guard="unlimited" if rules.unlimited else "ok")
    found.sort(key=is_reached, reverse=True)
    first = found[0]
    return Decision(
        guard="over-limit" if first.stop else "warned",
        verdict=first,
        reached=first if is_reached(first) else None,
        mode=_mode(first, rules),
        to_note=[verdict for verdict in found if noted and _mode(verdict, rules) != "observe"],
    )


def _nudges(facts: Facts, found: list[Verdict]) -> list[Verdict]:
    thread, rules = facts.thread, facts.rules
    if thread is None:
        return []
    limits = rules.policy.limits
    step, lowest = thread.run.answers + 1, min(limits.nudge_at or [inf])
    if facts.fullness < lowest and step / (limits.run_steps or inf) < lowest:
        return []
    # A subagent keeps its own list, or it would use up the nudge that its parent should get.
    given = thread.run.nudged if facts.subagent else facts.session.nudged
    due = first_time(budget.shares_passed(facts.spent, rules.caps, limits.nudge_at), given)
    if "steps" not in rules.lifted:
        due += first_time(steps.shares_passed(step, limits), thread.run.nudged)
    return [share.verdict for share in due if all(v.reason != share.verdict.reason for v in found)]


def first_time(passed: list[Share], given: list[str]) -> list[Share]:
    """The highest new share of each limit. `given` is left holding all that are passed."""
    new = {share.verdict.reason: share for share in passed if share.mark not in given}
    given += [share.mark for share in passed if share.mark not in given]
    return list(new.values())
