"""Decides when people are told. What was told is marked in the store, so that replicas agree."""

from collections.abc import Sequence

from msgspec import Struct

from llmguard_proxy.domain import Reason, Verdict, unpriced_model
from llmguard_proxy.events import Noticed, NoticeKind
from llmguard_proxy.guards import budget
from llmguard_proxy.sessions.policy.decision import OF_A_RUN, Decision, Facts, is_enforced
from llmguard_proxy.sessions.policy.wording import way_on, way_to_stop
from llmguard_proxy.sessions.state.records import Wait

# A session's notices for one reason are kept this far apart.
APART_SECONDS = 60


class Told(Struct, frozen=True):
    """The notices to send, and the session's `told` and `told_at` afterwards."""

    notices: list[Noticed]
    marks: list[str]
    times: dict[str, float]
    run_marks: Sequence[str] = ()  # to add to the run's
    stops: int = 0  # 1 if this is a new stop


def of_limit(facts: Facts, decision: Decision, now: float) -> Told:
    """Give one notice for each stop, however often the agent asks again."""
    session, verdict = facts.session, decision.reached
    if verdict is None:
        return Told([], rearmed(session.told), session.told_at)
    let_through = decision.action == "forward" and not is_enforced(verdict, facts.rules)
    mark = f"{'over' if let_through else 'stop'}:{verdict.reason}"
    run = facts.thread.run if facts.thread and verdict.reason in OF_A_RUN else None
    if verdict.reason == "subagent_limit":  # the others' calls must not make it news again
        mark = f"{verdict.reason}:{facts.rules.policy.limits.session_subagents}"
    only_waits = verdict.until and decision.stops is None
    if only_waits or mark in (run or session).told:
        return Told([], session.told, session.told_at)
    kind: NoticeKind = "over_limit" if let_through else "stopped"
    due = _due(session.told_at, f"{kind}:{verdict.reason}:", now)
    said = verdict.reason, verdict.finding, way_on(verdict, session.id)
    notices = [
        notice(facts, kind, *said, now, due=at, mode=decision.mode, setting=verdict.setting)
        for at in due.values()
    ]
    if run:
        return Told(notices, session.told, session.told_at | due, [mark], int(not let_through))
    return Told(notices, [*session.told, mark], session.told_at | due, (), int(not let_through))


def of_shares(facts: Facts, shares: Sequence[float], now: float) -> Told:
    """Give a notice for each share of the session's budget that has just been passed."""
    session, notices, times = facts.session, [], facts.session.told_at
    new, marks = budget.first_time(budget.shares_passed(*facts.own, shares), session.told)
    for each in new:
        due = _due(times, f"share_reached:{each.verdict.reason}:{each.share}", now)
        notices += [of_share(facts, each, now, at) for at in due.values()]
        times = times | due
    return Told(notices, session.told + marks, times)


def of_share(facts: Facts, share: budget.Share, now: float, due: float = 0) -> Noticed:
    verdict = facts.rules.in_profile(share.verdict)
    way = way_on(verdict, facts.session.id, "To give it more")
    said = verdict.reason, verdict.finding, way
    return notice(facts, "share_reached", *said, now, due=due, share=share.share)


def of_wait(facts: Facts, wait: Wait, now: float) -> Noticed:
    return notice(
        facts, "waiting", wait.reason, wait.finding, wait.way_on, now, setting=wait.setting
    )


def of_suspect(facts: Facts, verdict: Verdict, now: float) -> Noticed:
    return notice(facts, "suspect", "loop", verdict.finding, way_to_stop(facts.session.id), now)


def rearmed(marks: list[str]) -> list[str]:
    """Drop the marks of stops, so that the next stop is news again."""
    return [mark for mark in marks if not mark.startswith(("stop:", "over:"))]


def notice(
    facts: Facts,
    kind: NoticeKind,
    reason: Reason | None,
    finding: str,
    way_on: str,
    now: float,
    *,
    due: float = 0,
    mode: str = "",
    setting: str = "",
    share: float | None = None,
) -> Noticed:
    session, caps = facts.session, facts.rules.caps
    return Noticed(
        kind=kind,
        reason=reason,
        session=session.id,
        finding=finding,
        way_on=way_on,
        mode=mode or facts.rules.policy.on_limit,
        thread=facts.thread.name if facts.thread else "",
        client=session.client,
        share=share,
        tokens=session.tokens,
        token_limit=caps.tokens,
        cost=None if session.unpriced_calls else session.cost,
        priced_cost=session.cost,
        cost_limit=caps.cost,
        unpriced=bool(unpriced_model(setting)),
        calls=session.calls,
        at=now,
        due=due,
        slack_reply_to=session.slack_reply_to,
    )


def _due(times: dict[str, float], key: str, now: float) -> dict[str, float]:
    """Say when a notice may go out; never, if one like it is still waiting for its turn."""
    last = times.get(key, 0.0)
    return {} if last > now else {key: max(now, last + APART_SECONDS)}
