"""Admitting a call: judge it and take its hold, as one atomic change to the store."""

import asyncio
import time

from llmguard_proxy.domain import Conversation, Refusal, Usage
from llmguard_proxy.events import Noticed
from llmguard_proxy.guards import budget, loops
from llmguard_proxy.guards.budget import Amount, Caps
from llmguard_proxy.sessions import chat_command, notes, refusals, telling
from llmguard_proxy.sessions.books import Books, daily_leases, spent_today
from llmguard_proxy.sessions.decision import (
    IN_EVERY_MODE,
    LENIENT,
    OF_A_RUN,
    Decision,
    Facts,
    decide,
    is_enforced,
    is_work,
    standing_verdicts,
    stop,
)
from llmguard_proxy.sessions.following import follow
from llmguard_proxy.sessions.holds import expected_output
from llmguard_proxy.sessions.recognise import open_session
from llmguard_proxy.sessions.records import (
    Entry,
    Session,
    Stop,
    daily_leases_key,
    session_key,
    thread_key,
)
from llmguard_proxy.sessions.ticket import Position, Ticket


async def admit_step(books: Books, ticket: Ticket) -> None:
    """Waits in line while the calls in flight may use up what is left of a budget."""
    full = await _try(books, ticket, in_line=False)
    if not full:
        return
    began, patience = time.monotonic(), ticket.rules.policy.timeouts.queue
    try:
        async with asyncio.timeout(patience):
            while account := full:
                async with books.holds.line(account):
                    while (full := await _try(books, ticket, in_line=True)) == account:
                        await books.holds.wait_for_release(account)
    except TimeoutError:
        message = (
            f"Waited {patience:g} s for the calls in flight, which hold the rest of the budget."
        )
        raise Refusal(503, "queue_timeout", message) from None
    finally:
        ticket.waited = time.monotonic() - began


async def admit_other(books: Books, ticket: Ticket) -> None:
    """An unguarded path meets only the stops that nothing gets around."""
    now = time.time()
    facts = await _gather(books, ticket, now)
    verdict = next((v for v in standing_verdicts(facts) if v.reason in IN_EVERY_MODE), None)
    if verdict is None:
        return
    decision = ticket.decision = stop(verdict, facts, None, now)
    if verdict.reason == "daily_budget":
        notices = telling.of_limit(facts, decision, now)
        notices = await telling.once_a_day(ticket.draft, notices, ticket.caller.client, now)
        if notices and await ticket.draft.commit():  # else another process is telling them
            books.report(notices[0])


async def _try(books: Books, ticket: Ticket, *, in_line: bool) -> str | None:
    """Decide the call's fate, or give the account that it must wait for."""
    async with books.holds.lock(turn_key(ticket)):
        while True:
            now = time.time()
            facts = await _gather(books, ticket, now)
            if full := _full_account(books, ticket, facts, now, in_line=in_line):
                ticket.draft.forget()
                return full
            notices = await _judge(books, ticket, facts, now)
            _enter(books, ticket, facts, now)
            if await ticket.draft.commit():
                break
            if ticket.hold:
                books.holds.release(ticket.accounts, ticket.hold)
                ticket.hold = None
    for notice in notices:
        books.report(notice)
    return None


def turn_key(ticket: Ticket) -> str:
    """The widest record that the call writes: calls that share it take turns."""
    if ticket.rules.daily:
        return "daily"
    return ticket.place.root if ticket.place.claims else ticket.place.session


async def _gather(books: Books, ticket: Ticket, now: float) -> Facts:
    draft, place, ask = ticket.draft, ticket.place, ticket.ask
    await draft.load((session_key(place.session), thread_key(place.session, place.thread)))
    session = ticket.session = open_session(draft, place, ticket.caller, now)
    subagent = _hear_caller(session, ticket)
    rules = ticket.rules = books.rules(session)
    today = await spent_today(draft, rules.daily, now) if rules.daily else {}
    facts = Facts(session=session, rules=rules, today=today, subagent=subagent)
    # A request may leave the model to a stored prompt; the session's last answer named it.
    if rules.caps_cost and (model := ask.model or (session.model if ask.kind == "step" else "")):
        if model not in books.settings().prices:
            await books.prices.loaded()
        facts.priced = books.cost(Usage(), [model], ask.base_url, now) is not None
    return facts


def _hear_caller(session: Session, ticket: Ticket) -> bool:
    """Take over what the headers choose for the session. True for a subagent, which may not."""
    caller, place = ticket.caller, ticket.place
    session.model = ticket.ask.model or session.model
    session.slack_reply_to = caller.slack_reply_to or session.slack_reply_to
    if place.subagent or (caller.names_thread and session.main_thread not in (None, caller.thread)):
        return True
    if session.main_thread is None:
        session.main_thread = caller.thread
    if caller.unlimited is not None:
        session.unlimited_by_caller = caller.unlimited
    session.profile = caller.profile or session.profile
    return False


def _full_account(
    books: Books, ticket: Ticket, facts: Facts, now: float, *, in_line: bool
) -> str | None:
    """An account is one budget that the call draws on: its session's, or a day's."""
    session, rules = facts.session, facts.rules
    if not (session.leases or rules.daily or books.holds.is_busy(session_key(session.id))):
        return None  # no other call is in flight or waiting
    enforced = Caps() if rules.policy.on_limit in LENIENT else rules.caps
    accounts = [(session_key(session.id), facts.spent, enforced, session.leases)]
    for client, caps in rules.daily.items():
        key = daily_leases_key(client)
        accounts.append((key, facts.today[client], caps, daily_leases(ticket.draft, key)))
    for account, spent, caps, leases in accounts:
        others_first = not in_line and books.holds.has_line(account)
        if others_first or budget.is_full(spent, books.holds.held(account, leases, now), caps):
            refused = any(is_enforced(verdict, rules) for verdict in standing_verdicts(facts))
            return None if refused else account
    return None


async def _judge(books: Books, ticket: Ticket, facts: Facts, now: float) -> list[Noticed]:
    conversation = ticket.ask.conversation
    followed = await follow(books, ticket, facts, now) if conversation else None
    command = None
    if conversation and books.settings().unlimited.chat_command and not facts.subagent:
        command = chat_command.read(conversation)
    if followed and command is not None:
        text = chat_command.obey(command, facts.session, books.settings(), is_new=followed.is_new)
        ticket.decision, notices = Decision(action="finish", text=text), []
    else:
        ticket.decision = decide(facts, conversation, now)
        notices = telling.of_limit(facts, ticket.decision, now)
        if notices or facts.today:
            notices = await _with_daily_notices(books, ticket, facts, notices, now)
    if followed and conversation:
        position = ticket.position = _place_notes(ticket, facts, followed.id, conversation)
        if position.note and not conversation.previous:
            turns, scope = conversation.turns, ticket.caller.client
            position.history = await asyncio.to_thread(notes.history, turns, scope)
    return notices


async def _with_daily_notices(
    books: Books, ticket: Ticket, facts: Facts, notices: list[Noticed], now: float
) -> list[Noticed]:
    """Drops a notice that was already given today, and adds those of the daily caps."""
    draft, caller = ticket.draft, ticket.caller
    stopped_at_once = notices and not facts.session.calls and notices[0].reason not in OF_A_RUN
    if stopped_at_once and not (caller.session or caller.parent):
        notices = await telling.once_a_day(draft, notices, caller.client, now)
    if facts.today and ticket.decision.action == "forward":
        notices += await telling.of_daily_shares(draft, facts, books.settings().notify, now)
    return notices


def _place_notes(ticket: Ticket, facts: Facts, id: str, conversation: Conversation) -> Position:
    thread, turns = facts.thread, conversation.turns
    assert thread
    if ticket.decision.action == "reject" and not conversation.previous:
        refusals.file(ticket, turns)
    if ticket.decision.to_note:
        notes.write(thread, turns, ticket.decision.to_note)
    ticket.notes = {note.turn: note.text for note in thread.notes}
    return Position(
        thread=id,
        key=thread_key(facts.session.id, id),
        label=thread.label,
        step=0 if conversation.compaction else thread.run.answers + 1,
        turns=thread.turns,
        repeat=loops.is_repeat(thread.evidence),
        kept=conversation.kept,
        compaction=conversation.compaction,
        note=notes.last_note(thread, turns),
    )


def _enter(books: Books, ticket: Ticket, facts: Facts, now: float) -> None:
    """Put the decision in the draft: a stop's entry, or else the call's hold."""
    draft, session = ticket.draft, facts.session
    was_stopped = session.stop is not None
    _mark_stop(ticket, facts, now)
    session.seen = now
    draft.swap_session(session, relist=was_stopped != (session.stop is not None))
    if ticket.decision.action != "forward":
        draft.add_entry(session, entry_for(ticket, now))
        return

    accounts = (session_key(session.id), *map(daily_leases_key, facts.rules.daily))
    hold = _estimate(books, ticket, facts, now)
    # Taken before the write, whose outcome may stay unknown: settling then puts the lease right.
    ticket.hold, ticket.accounts = hold, accounts
    books.holds.take(accounts, hold)
    books.renew_leases(draft, session, accounts[1:], now)


def _estimate(books: Books, ticket: Ticket, facts: Facts, now: float) -> Amount:
    session, ask = facts.session, ticket.ask
    usage = Usage(input=max(ask.input_tokens, session.peak_input), output=expected_output(session))
    cost = books.cost(usage, [ask.model], ask.base_url, now) if facts.rules.caps_cost else 0
    return Amount(usage.total, max(cost or 0, session.peak_cost), 1)


def _mark_stop(ticket: Ticket, facts: Facts, now: float) -> None:
    session, decision, conversation = facts.session, ticket.decision, ticket.ask.conversation
    thread = ticket.position.thread if ticket.position else ""
    reached, earlier = decision.reached, session.stop
    if reached and is_enforced(reached, facts.rules):
        is_news = earlier is None or earlier.reason != reached.reason or reached.reason in OF_A_RUN
        if is_news and not (facts.subagent and reached.reason in OF_A_RUN):
            session.stop = Stop(reached.reason, reached.finding, now, thread, reached.setting)
    elif earlier and decision.action == "forward":
        # A run's stop ends when the main agent works again; a title request does not end it.
        working = conversation is not None and is_work(conversation)
        goes_on = earlier.thread == thread or (working and not facts.subagent)
        if goes_on or earlier.reason not in OF_A_RUN:
            session.stop = None


def entry_for(ticket: Ticket, now: float) -> Entry:
    decision, position, session = ticket.decision, ticket.position, ticket.session
    entry = Entry(now, session.tokens, session.cost, model=ticket.ask.model, guard=decision.guard)
    entry.status = {"forward": ticket.status or 499, "finish": 200, "reject": 402}[decision.action]
    entry.retries, entry.estimated = ticket.retries, ticket.estimated
    if position:
        entry.thread, entry.step, entry.repeat = position.label, position.step, position.repeat
    if decision.verdict:
        entry.reason = decision.verdict.reason
        entry.text = position.note if position and decision.to_note else decision.verdict.finding
    return entry
