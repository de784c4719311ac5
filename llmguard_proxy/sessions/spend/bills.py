"""A bill is all that settling writes for one call. It keeps no content, and so stays small."""

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.domain import Usage, Verdict, storable, unpriced_model
from llmguard_proxy.guards.accounts import Hold
from llmguard_proxy.sessions import Admission, CallInfo, Charge, Outcome
from llmguard_proxy.sessions.history import answers, watch
from llmguard_proxy.sessions.history.answers import Answered, Position
from llmguard_proxy.sessions.identity import joins
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.policy import waiting
from llmguard_proxy.sessions.spend import findings, ledger
from llmguard_proxy.sessions.state.records import (
    Booking,
    Entry,
    Reply,
    Session,
    Thread,
    reply_key,
    resent_key,
    thread_key,
)
from llmguard_proxy.sessions.state.transaction import Transaction
from llmguard_proxy.store.ledger import Figures

# A hold is sized by the session's largest recent call, which fades by this much with each new one.
PEAK_FADE = 0.9

MAX_TOOLS_SHOWN = 20


class Bill(Struct, frozen=True, kw_only=True):
    call: CallInfo
    place: Place
    position: Position | None
    hold: Hold | None
    charge: Charge
    cached_weight: float
    at: float
    entry: Entry | None = None  # for the timeline, if the call was sent
    answered: Answered | None = None
    model: str = ""  # that the answer names, where the request named none
    failed_with: int = 0  # the status of an empty answer, or of an error that will not pass
    runaway: Verdict | None = None
    over_limit: bool = False  # it went on past a limit that was not enforced


def make_bill(
    call: CallInfo, admission: Admission, outcome: Outcome, charge: Charge, now: float
) -> Bill:
    answer, position = outcome.answer, admission.position
    kept = bool(call.polled or (position and position.kept) or (answer and answer.history_id))
    is_empty = answer and answer.empty and not answer.failed
    entry = timeline_entry(call, admission, now)
    entry.status, entry.retries = outcome.status or 499, outcome.retries
    entry.tools = [storable(c.name) for c in answer.calls[:MAX_TOOLS_SHOWN]] if answer else []
    entry.estimated, entry.ending = charge.estimated, outcome.ending
    return Bill(
        call=call,
        place=replace(admission.place, reply=None, added=None),
        position=position,
        hold=admission.hold,
        charge=charge,
        cached_weight=admission.rules.policy.limits.cached_weight,
        at=now,
        failed_with=outcome.status if outcome.permanent or is_empty else 0,
        runaway=outcome.runaway,
        over_limit=admission.decision.guard == "over-limit",
        entry=entry if outcome.sent else None,
        answered=answers.reduce_answer(answer, position, kept=kept) if answer else None,
        model=storable(answer.model) if answer and call.kind == "step" and not call.model else "",
    )


def timeline_entry(call: CallInfo, admission: Admission, now: float) -> Entry:
    decision, position = admission.decision, admission.position
    status = {"finish": 200, "wait": 202}.get(decision.action, 402)
    entry = Entry(now, 0, 0, model=call.model, guard=decision.guard, status=status)
    if position:
        entry.thread, entry.step, entry.repeat = position.label, position.step, position.repeat
    entry.unpriced = bool(decision.verdict and unpriced_model(decision.verdict.setting))
    if decision.wait:
        entry.reason, entry.text = decision.wait.reason, decision.wait.finding
    elif decision.verdict:
        entry.reason = decision.verdict.reason
        entry.unnoted = not (position and position.note and decision.to_note)
        entry.text = position.note if position and decision.to_note else decision.verdict.finding
    return entry


def records_of(bill: Bill) -> list[str]:
    """List the records, beside the session's, that `enter` reads."""
    keys = joins.records_of(bill.place, bill.answered.proof) if bill.answered else []
    keys.append(resent_key(bill.call.fingerprint))
    if bill.position:
        keys += [thread_key(bill.place.session, bill.position.thread), *bill.position.watch.keys]
    if bill.call.polled:
        keys += [reply_key(bill.call.polled), bill.answered.history_key if bill.answered else ""]
    return [key for key in keys if key]


def enter(tx: Transaction, session: Session, bill: Bill) -> Charge:
    """Write the bill into the session, thread, accounts and ledger, and give what was charged."""
    charge, entry, booking = bill.charge, bill.entry, _booking(tx, bill)
    if bill.call.polled and not _replace_estimate(tx, session, bill, booking):
        return Charge()
    tokens = _add(tx, session, bill, booking, charge.usage, charge.cost) if charge.usage else 0
    if entry and bill.call.kind == "step" and not charge.usage:
        tx.add_to_ledger(ledger.booked_row(booking), Figures(calls=1))
    session.cost_estimated |= charge.cost_estimated
    if entry:
        if entry.status < 400 and session.waits:
            session.waits = waiting.without(session.waits, waiting.FOR_PROVIDER)
        session.model = bill.model or session.model
        session.calls += bill.call.kind == "step"
        session.retries += entry.retries
        session.estimated_calls += charge.estimated
        tx.add_entry(session, replace(entry))
    if entry and bill.call.kind == "step" and (bill.failed_with or bill.answered):
        key = resent_key(bill.call.fingerprint)
        findings.record_resend(tx, session, key, bill.failed_with, bill.at)
    if bill.position:
        _enter_in_thread(tx, session, bill, bill.position, tokens)
    if bill.answered and bill.answered.key and bill.call.kind == "step":
        _keep_reply(tx, bill, bill.answered, booking)
    return charge


def _booking(tx: Transaction, bill: Bill) -> Booking:
    """Place a call in the ledger. A background job's usage goes where its estimate went."""
    reply = tx.get(reply_key(bill.call.polled), Reply) if bill.call.polled else None
    if reply and reply.booking:
        return reply.booking
    row = ledger.row_of(bill.call, bill.charge.model or bill.call.model, bill.at, tx.settings)
    return Booking(row.hour, row.labels, bill.over_limit)


def _add(
    tx: Transaction,
    session: Session,
    bill: Bill,
    booking: Booking,
    usage: Usage,
    cost: int | None,
    times: int = 1,
) -> int:
    """Add usage to every account, or with `times` of -1 take it off. Give its weighted tokens."""
    tokens = usage.weighted(bill.cached_weight)
    session.usage = session.usage.plus(usage, times)
    session.tokens += tokens * times
    session.cost += (cost or 0) * times
    session.unpriced_calls += (cost is None) * times
    session.peak_input = max(tokens - usage.output, int(session.peak_input * PEAK_FADE))
    session.peak_output = max(usage.output, int(session.peak_output * PEAK_FADE))
    session.peak_cost = max(cost or 0, int(session.peak_cost * PEAK_FADE))
    for account in bill.charge.accounts:
        if account.period and (kept := account.period.kept.total_seconds()):
            of_tokens, of_cost = account.counter_keys(bill.at)
            tx.add(of_tokens, tokens * times, kept)
            tx.add(of_cost, (cost or 0) * times, kept)
    figures = ledger.figures_of(usage, tokens, cost, over_limit=booking.over_limit)
    tx.add_to_ledger(ledger.booked_row(booking), figures if times > 0 else figures.negated())
    return tokens


def _enter_in_thread(
    tx: Transaction, session: Session, bill: Bill, position: Position, tokens: int
) -> None:
    place, answered, charge = bill.place, bill.answered, bill.charge
    key = thread_key(place.session, position.thread)
    if bill.entry and (thread := tx.get(key, Thread)):
        thread.calls, thread.tokens = thread.calls + 1, thread.tokens + tokens
        tx.put(key, thread)
        if answered:
            answers.record_answer(tx, thread, position, answered, bill.at)
        if answered and charge.usage:
            watch.record(tx, position.watch, answered.watched, charge.usage.input, bill.at)
            findings.record_cache_write(tx, session, thread, position, charge.usage)
        if bill.runaway:
            findings.record_runaway(tx, session, thread, position, bill.runaway)
    if answered:
        joins.file_answer(tx, place, answered.proof)


def _keep_reply(tx: Transaction, bill: Bill, answered: Answered, booking: Booking) -> None:
    """Record whose a stored answer is, and any estimate that a poll should replace."""
    reply, charge = Reply(bill.place.session, bill.call.caller.client), bill.charge
    if bill.position:
        reply.thread, reply.turns = bill.position.thread, bill.position.turns
    reply.tokens = charge.usage.total if charge.usage else 0
    estimate = (charge.usage, charge.cost) if charge.estimated and charge.usage else None
    reply.booking = booking if estimate else None
    answers.keep_reply(tx, reply, answered, estimate)


def _replace_estimate(tx: Transaction, session: Session, bill: Bill, booking: Booking) -> bool:
    """Take back a background job's estimate. False if there is none, as after an earlier poll."""
    key = reply_key(bill.call.polled)
    reply = tx.get(key, Reply)
    if not (reply and reply.provisional and bill.charge.usage):
        return False
    _add(tx, session, bill, booking, *reply.provisional, times=-1)
    session.estimated_calls -= 1
    reply = replace(reply, provisional=None, booking=None, tokens=bill.charge.usage.total)
    tx.swap(key, reply)
    if bill.answered:
        answers.fill_in(tx, reply, bill.answered)
    return True
