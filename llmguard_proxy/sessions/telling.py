"""Decides when people are told. It is marked in the session's record, so replicas agree on it."""

from llmguard_proxy.config.models import Notify
from llmguard_proxy.domain import Verdict
from llmguard_proxy.events import Noticed
from llmguard_proxy.guards import budget
from llmguard_proxy.sessions.decision import LENIENT, OF_A_RUN, Decision, Facts, first_time
from llmguard_proxy.sessions.wording import way_on

APART_SECONDS = 60


def of_limit(facts: Facts, decision: Decision, now: float) -> list[Noticed]:
    """One notice for each stop, however often the agent asks again."""
    verdict = decision.reached
    if verdict is None:
        rearm(facts.session.told)
        return []
    let_through = decision.action == "forward" and decision.mode in LENIENT
    mark = f"{'over' if let_through else 'stop'}:{verdict.reason}"
    own = facts.thread.run.told if facts.thread and verdict.reason in OF_A_RUN else None
    told = facts.session.told if own is None else own
    if mark in told:
        return []
    told.append(mark)
    notice = _notice(facts, verdict, now)
    notice.kind, notice.mode = "over_limit" if let_through else "stopped", decision.mode
    return _paced(notice, facts, now)


def of_shares(facts: Facts, notify: Notify, now: float) -> list[Noticed]:
    caps, notices = facts.rules.caps, []
    passed = budget.shares_passed(facts.spent, caps, notify.at)
    for share in first_time(passed, facts.session.told) if passed else ():
        reason = share.verdict.reason
        verdict = Verdict(reason, False, share.verdict.finding, setting=budget.SETTINGS[reason])
        notice = _notice(facts, verdict, now)
        notice.share, notice.way_on = (
            share.share,
            way_on(verdict, facts.session.id, "To give it more"),
        )
        notices += _paced(notice, facts, now)
    return notices


def rearm(told: list[str]) -> None:
    """The next stop is news again."""
    if told:
        told[:] = [mark for mark in told if not mark.startswith(("stop:", "over:"))]


def _notice(facts: Facts, verdict: Verdict, now: float) -> Noticed:
    session, caps = facts.session, facts.rules.caps
    return Noticed(
        kind="share_reached",
        reason=verdict.reason,
        session=session.id,
        finding=verdict.finding,
        way_on=way_on(verdict, session.id),
        mode=facts.rules.policy.on_limit,
        thread=facts.thread.name if facts.thread else "",
        client=session.client,
        tokens=session.tokens,
        token_limit=caps.tokens,
        cost=None if session.unpriced_calls else session.cost,
        cost_limit=caps.cost,
        calls=session.calls,
        at=now,
        slack_reply_to=session.slack_reply_to,
    )


def _paced(notice: Noticed, facts: Facts, now: float) -> list[Noticed]:
    """A notice that follows too soon waits its turn; one behind that would say nothing new."""
    key = f"{notice.kind}:{notice.reason}:{notice.share or ''}"
    last = facts.session.told_at.get(key, 0.0)
    if last > now:
        return []
    notice.due = facts.session.told_at[key] = max(now, last + APART_SECONDS)
    return [notice]
