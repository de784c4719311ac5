"""The notices that a call brings on its way in. Each is marked in its commit, so it goes once."""

from collections.abc import Sequence

from msgspec.structs import replace

from llmguard_proxy.domain import Verdict
from llmguard_proxy.events import Noticed
from llmguard_proxy.guards import budget
from llmguard_proxy.guards.accounts import DAY, SHARED_REASONS, Account
from llmguard_proxy.sessions import Admission
from llmguard_proxy.sessions.history.watch import Watch, mark_told
from llmguard_proxy.sessions.identity.caller import Caller
from llmguard_proxy.sessions.policy import telling, waiting
from llmguard_proxy.sessions.policy.decision import OF_A_RUN, Decision, Facts
from llmguard_proxy.sessions.state.records import Session, Wait, session_key
from llmguard_proxy.sessions.state.transaction import Transaction

# A day's record of what people have been told keeps this many marks.
MAX_DAILY_MARKS = 200


async def tell(
    tx: Transaction, caller: Caller, facts: Facts, decision: Decision, watch: Watch | None
) -> Sequence[str]:
    """Add the notices that are due, and give the marks that belong in the run's record."""
    session, told = facts.session, telling.of_limit(facts, decision, tx.now)
    mark(session, told)
    verdict, notices = decision.reached, told.notices
    if decision.wait and decision.wait not in session.waits.values():
        verdict, notices = decision.verdict, [telling.of_wait(facts, decision.wait, tx.now)]
    if verdict and _concerns_others(verdict, facts, caller):
        await tell_once_a_day(tx, caller, notices, verdict)
    else:
        tx.events += notices
    if decision.action == "forward":
        await _tell_of_shared_accounts(tx, facts)
        for verdict in facts.loops:
            is_only_told = (
                verdict.stop and verdict.detector == "suspect" and verdict is not decision.reached
            )
            if is_only_told and watch and (name := mark_told(tx, watch, facts.rules.policy.loops)):
                await tell_once_a_day(
                    tx, caller, [telling.of_suspect(facts, verdict, tx.now)], verdict, name
                )
    return told.run_marks


async def of_wait_for_provider(
    admission: Admission, finding: str, until: float, tx: Transaction
) -> None:
    """Show the wait on the session. People are told of it once, until a call gets an answer."""
    if session := await tx.read(session_key(admission.place.session), Session):
        wait = Wait(None, finding, "It will go on by itself.", until)
        if waiting.FOR_PROVIDER not in session.waits:
            facts = Facts(session=session, rules=admission.rules)
            tx.events.append(telling.of_wait(facts, wait, tx.now))
        session.waits = waiting.with_wait(session.waits, waiting.FOR_PROVIDER, wait)
        tx.swap_session(session)


def mark(session: Session, told: telling.Told) -> None:
    session.told, session.told_at = told.marks, told.times
    session.stops += told.stops


async def tell_once_a_day(
    tx: Transaction, caller: Caller, notices: list[Noticed], verdict: Verdict, name: str = ""
) -> None:
    """Tell of something that no one session remembers. By default the verdict names it."""
    owner = "" if verdict.account else caller.client  # an account's key names its owner
    key = Account(period=DAY, client=owner, zone=tx.settings.zone).key(tx.now, "told")
    name = name or verdict.detector or (verdict.account and f"{verdict.account}:{verdict.limit}")
    for notice in notices:
        given = await tx.read(key, list[str]) or []
        if (new := f"{notice.kind}:{name or notice.way_on}") not in given:
            tx.swap(key, [*given, new][-MAX_DAILY_MARKS:])
            is_users = verdict.setting.startswith(f"clients.{caller.client}.each_user.")
            tx.events.append(replace(notice, user=caller.user) if is_users else notice)


def _concerns_others(verdict: Verdict, facts: Facts, caller: Caller) -> bool:
    """Say whether each new session would meet this verdict too, and must not tell of it again."""
    if verdict.reason in SHARED_REASONS or verdict.setting.startswith("clients."):
        return True
    is_beyond_thread = any(verdict.detector == found.detector for found in facts.loops)
    of_all_tries = is_beyond_thread or not (caller.is_named or verdict.reason in OF_A_RUN)
    return of_all_tries and not facts.session.calls


async def _tell_of_shared_accounts(tx: Transaction, facts: Facts) -> None:
    for account, spent in facts.shared.items():
        if passed := budget.shares_passed(account, spent, tx.settings.notify.at):
            given = await tx.read(key := account.key(tx.now, "told"), list[str]) or []
            new, marks = budget.first_time(passed, given)
            if new:
                tx.swap(key, given + marks)
                notices = (telling.of_share(facts, share, tx.now) for share in new)
                tx.events += [replace(notice, user=account.user or "") for notice in notices]
