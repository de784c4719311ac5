"""One try at admitting a call: load, advance, decide, hold. The gate commits it."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.domain import Verdict
from llmguard_proxy.events import Faulted, Report
from llmguard_proxy.guards.accounts import Account, Hold
from llmguard_proxy.guards.loops import resends
from llmguard_proxy.guards.loops.resends import Resent
from llmguard_proxy.sessions import Admission, CallInfo
from llmguard_proxy.sessions.history import notes, watch
from llmguard_proxy.sessions.history.advance import Advanced, History
from llmguard_proxy.sessions.identity.recognise import HasParent, Place, open_session
from llmguard_proxy.sessions.policy import chat_command, telling, waiting
from llmguard_proxy.sessions.policy.decision import (
    IN_EVERY_MODE,
    OPERATOR_STOP,
    Decision,
    Facts,
    decide,
    is_work,
    run_after,
    standing_verdicts,
    stop,
    stop_after,
)
from llmguard_proxy.sessions.policy.rules import rules_for
from llmguard_proxy.sessions.spend.balances import read_balances, read_client, shared_keys
from llmguard_proxy.sessions.spend.bills import timeline_entry
from llmguard_proxy.sessions.spend.charges import Pricer
from llmguard_proxy.sessions.spend.holds import Holds
from llmguard_proxy.sessions.state.records import (
    Session,
    resent_key,
    session_key,
    subagent_key,
    thread_key,
)
from llmguard_proxy.sessions.state.transaction import Transaction
from llmguard_proxy.sessions.tell import tell, tell_once_a_day
from llmguard_proxy.store.interface import StoreError


class Admitting(Struct, frozen=True):
    """What every try at admitting one call works with."""

    call: CallInfo
    place: Place
    capped: Sequence[Account]  # the shared accounts that it is expected to be judged by
    history: History | None  # None if the body could not be read
    holds: Holds
    pricer: Pricer
    report: Report
    on_found: Callable[[Admission], None]  # gets the place and rules that apply if admitting fails

    async def step(self, tx: Transaction, *, in_line: bool) -> Admission:
        """Judge a model call, and take its hold. Raises MustWait."""
        facts = await self._load(tx)
        session, was_stopped, waits = facts.session, facts.session.stop, facts.session.waits
        session.model = self.call.model or session.model
        advanced = await self._advance(tx, facts)
        facts = replace(
            facts,
            thread=advanced and advanced.thread,
            new_subagent=facts.subagent and not await self._is_counted(tx, advanced),
            loops=self._find_loops(tx, facts, advanced),
        )
        conversation = self.history.conversation if self.history else None
        run_told: Sequence[str] = ()
        if (decision := self._obey_command(tx, facts, advanced)) is None:
            decision = decide(facts, conversation, tx.now)
            watched = advanced.watch if advanced else None
            run_told = await tell(tx, self.call.caller, facts, decision, watched)
        works = conversation is not None and is_work(conversation)
        _enter_in_session(facts, decision, advanced.id if advanced else "", tx.now, works=works)
        tx.swap_session(session, relist=bool(was_stopped) != bool(session.stop))

        admission = self._admission(facts, decision)
        if self.history and advanced:
            admission = await _enter_in_thread(tx, self.history, advanced, admission, run_told)
        if decision.action == "forward":
            return replace(admission, hold=await self._hold(tx, facts, in_line=in_line))
        if decision.wait not in waits.values():  # one that is only joined is no news
            await tx.add_refusal(session, timeline_entry(self.call, admission, tx.now))
        return replace(
            admission, changes=session.entries + (await read_client(tx, session.client)).changes
        )

    async def other(self, tx: Transaction) -> Admission:
        """Judge any other call. It changes no session, and meets few stops or none."""
        facts, decision = await self._load(tx), Decision()
        verdicts = standing_verdicts(facts, tx.now) if self.call.kind == "other" else ()
        if verdict := next((v for v in verdicts if v.reason in IN_EVERY_MODE), None):
            decision = stop(verdict, facts)
            if verdict is not OPERATOR_STOP:
                notices = telling.of_limit(facts, decision, tx.now).notices
                await tell_once_a_day(tx, self.call.caller, notices, verdict)
        counted = self.call.kind == "count" and self.history
        found = await counted.notes_for_count(tx) if counted else []
        return replace(self._admission(facts, decision), notes={n.turn: n.text for n in found})

    def _admission(self, facts: Facts, decision: Decision) -> Admission:
        place = replace(self.place, subagent=facts.subagent, confirmed=True)
        used = facts.session.tokens
        return Admission(place=place, rules=facts.rules, decision=decision, tokens_used=used)

    async def _load(self, tx: Transaction) -> Facts:
        call, id = self.call, self.place.session
        client, user = call.caller.client, call.caller.user
        keys = [session_key(id), thread_key(id, self.place.thread), resent_key(call.fingerprint)]
        keys += self.history.watch_keys if self.history else ()
        await tx.load([*keys, *shared_keys(self.capped, client, tx.now)])
        session = await open_session(tx, id, call.caller)
        if session.parent and call.caller.is_named and not self.place.confirmed:
            raise HasParent
        session.job, session.user, subagent = call.job, user, self._hear_caller(session)
        rules = rules_for(session, tx.settings)
        self.on_found(Admission(place=replace(self.place, confirmed=True), rules=rules))
        # A request may leave the model to a stored prompt; the session's last answer named it.
        model = call.model or (session.model if call.kind == "step" else "")
        needs_price = rules.caps_cost and not call.free
        return Facts(
            session=session,
            rules=rules,
            shared=await read_balances(tx, rules.capped, client) if rules.capped else {},
            client_stopped=bool(client) and (await read_client(tx, client)).stopped,
            unpriced=self.pricer.unpriced(model, call.base_url) if needs_price else "",
            subagent=subagent,
        )

    def _hear_caller(self, session: Session) -> bool:
        """Take over what the headers choose for the session. True for a subagent, which may not."""
        caller = self.call.caller
        session.slack_reply_to = caller.slack_reply_to or session.slack_reply_to
        other_thread = caller.names_thread and session.main_thread not in (None, caller.thread)
        if self.place.subagent or other_thread:
            return True
        if session.main_thread is None:
            session.main_thread = caller.thread
        if caller.unlimited is not None:
            session.unlimited_by_caller = caller.unlimited
        session.profile = caller.profile or session.profile
        return False

    async def _advance(self, tx: Transaction, facts: Facts) -> Advanced | None:
        """Read what is new in the history. After a fault here, the budgets still judge the call."""
        if self.history is None:
            return None
        session, settings = facts.session, facts.rules.policy.loops
        try:
            advanced = await self.history.advance(tx, session, settings, subagent=facts.subagent)
        except StoreError:
            raise
        except Exception as error:
            self.report(Faulted("following a thread", error))
            return None
        if advanced.new_run and not facts.subagent:
            session.told = telling.rearmed(session.told)
        return advanced

    @property
    def _subagent_key(self) -> str:
        return subagent_key(self.place.session, self.place.thread_name or self.place.thread)

    async def _is_counted(self, tx: Transaction, advanced: Advanced | None) -> bool:
        """A subagent with no name gets a new key at a compaction, but its thread goes on."""
        return bool((advanced and advanced.thread.calls) or await tx.read(self._subagent_key, int))

    def _find_loops(
        self, tx: Transaction, facts: Facts, advanced: Advanced | None
    ) -> list[Verdict]:
        settings, resumes = facts.rules.policy.loops, facts.session.resumes
        resent = tx.get(resent_key(self.call.fingerprint), Resent)
        found = [resends.judge(resent, resumes, settings, tx.now)]
        if advanced:
            found.append(watch.judge(tx, advanced.watch, settings))
            found.append(advanced.resumed and replace(advanced.resumed, stop=False))
        return [verdict for verdict in found if verdict and settings.enabled]

    async def _hold(self, tx: Transaction, facts: Facts, *, in_line: bool) -> Hold:
        """Record that the call goes to the provider, and take its hold."""
        if facts.new_subagent:
            facts.session.subagents += 1
            tx.put(self._subagent_key, 1)
        if resent := tx.get(key := resent_key(self.call.fingerprint), Resent):
            tx.put(key, replace(resent, at=tx.now))
        amount = self.pricer.estimate(self.call, facts.session, with_cost=facts.rules.caps_cost)
        return await self.holds.take(tx, facts, amount, in_line=in_line)

    def _obey_command(
        self, tx: Transaction, facts: Facts, advanced: Advanced | None
    ) -> Decision | None:
        listens = tx.settings.unlimited.chat_command and not facts.subagent
        if not (listens and advanced and self.history):
            return None
        if (command := chat_command.read(self.history.conversation)) is None:
            return None
        text, facts.session.unlimited_by_caller = chat_command.answer(
            command, facts.session, tx.settings, is_new=advanced.is_new
        )
        return Decision(action="finish", text=text)


def _enter_in_session(
    facts: Facts, decision: Decision, thread: str, now: float, *, works: bool
) -> None:
    session = facts.session
    session.stop = stop_after(decision, facts, thread, now, works=works)
    session.works, session.seen = session.works or works, now
    session.nudged += decision.session_nudges
    if decision.wait and decision.verdict:
        who = waiting.who_waits(decision.verdict, facts.thread)
        session.waits = waiting.with_wait(session.waits, who, decision.wait)
    elif decision.action == "forward" and session.waits:
        label = facts.thread.label if facts.thread else ""
        session.waits = waiting.without(session.waits, waiting.EVERYONE, label)
    if suspect := next((v for v in facts.loops if v.stop and v.detector == "suspect"), None):
        session.suspect, session.suspect_thread = suspect.finding, thread
    elif thread == session.suspect_thread or (works and not facts.subagent):
        session.suspect = session.suspect_thread = ""


async def _enter_in_thread(
    tx: Transaction,
    history: History,
    advanced: Advanced,
    admission: Admission,
    run_told: Sequence[str],
) -> Admission:
    """Record the decision in the thread, and add the thread's notes to the admission."""
    thread, decision = advanced.thread, admission.decision
    if decision.guard == "stopped":
        thread.at_work, thread.stops = False, decision.stops or thread.stops
    # A stopped run may be let through to compact, and is still stopped afterwards.
    only_compacts = decision.action == "forward" and history.conversation.compaction
    if not (only_compacts and thread.run.stopped_at):
        thread.run = run_after(thread.run, decision, run_told, tx.now)
    if decision.action == "reject":
        history.file_refusal(tx)
    if decision.to_note:
        notes.write(thread, history.conversation.turns, decision.to_note)
    by_turn = {note.turn: note.text for note in thread.notes}
    return replace(admission, position=await history.position(advanced), notes=by_turn)
