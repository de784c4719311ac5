"""Decides when people are told. It is marked in the session's record, so replicas agree on it."""

from math import inf

from llmguard_proxy.config.models import Notify
from llmguard_proxy.domain import Verdict
from llmguard_proxy.events import Noticed
from llmguard_proxy.guards import budget
from llmguard_proxy.sessions.decision import LENIENT, OF_A_RUN, Decision, Facts, first_time
from llmguard_proxy.sessions.draft import Draft
from llmguard_proxy.sessions.records import daily_told_key
from llmguard_proxy.sessions.wording import way_on

APART_SECONDS = 60
MAX_DAILY_MARKS = 200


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
    if facts.fullness < min(notify.at or [inf]):
        return []
    passed, notices = budget.shares_passed(facts.spent, facts.rules.caps, notify.at), []
    for share in first_time(passed, facts.session.told):
        notices += _paced(_of_share(facts, share.share, share.verdict, now), facts, now)
    return notices


async def once_a_day(
    draft: Draft, notices: list[Noticed], client: str, now: float
) -> list[Noticed]:
    """For refusals that no lasting session could remember: each unnamed try is a new one."""
    told = await _told_today(draft, client, now)
    marks = {f"{notice.kind}:{notice.way_on}": notice for notice in notices}
    new = {mark: notice for mark, notice in marks.items() if mark not in told}
    if new:
        draft.swap(daily_told_key(now, client), [*told, *new][-MAX_DAILY_MARKS:])
    return list(new.values())


async def of_daily_shares(draft: Draft, facts: Facts, notify: Notify, now: float) -> list[Noticed]:
    notices = []
    for client, caps in facts.rules.daily.items():
        if passed := budget.daily_shares_passed(facts.today[client], caps, client, notify.at):
            told = await _told_today(draft, client, now)
            for share in first_time(passed, told):
                draft.swap(daily_told_key(now, client), told)
                notices.append(_of_share(facts, share.share, share.verdict, now))
    return notices


async def _told_today(draft: Draft, client: str, now: float) -> list[str]:
    await draft.load([key := daily_told_key(now, client)])
    return draft.get(key, list[str]) or []


def _of_share(facts: Facts, share: float, verdict: Verdict, now: float) -> Noticed:
    notice = _notice(facts, verdict, now)
    notice.share, notice.way_on = share, way_on(verdict, facts.session.id, "To give it more")
    return notice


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
