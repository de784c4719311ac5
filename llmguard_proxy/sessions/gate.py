"""The gate that every call passes: `async with gate.admit(...)` settles it once, on every exit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from llmguard_proxy.domain import Conversation, Guard, Refusal, Unfinished, Verdict
from llmguard_proxy.events import Faulted, StoreFailed, StoreHealed
from llmguard_proxy.sessions import Admission, CallInfo, Charge, Outcome, tell
from llmguard_proxy.sessions.admit import Admitting
from llmguard_proxy.sessions.history.advance import History
from llmguard_proxy.sessions.identity import owners, recognise
from llmguard_proxy.sessions.identity.locate import locate
from llmguard_proxy.sessions.identity.recognise import HasParent, Place
from llmguard_proxy.sessions.known_stops import KnownStops
from llmguard_proxy.sessions.policy.decision import (
    IN_EVERY_MODE,
    OPERATOR_STOP,
    Decision,
    client_stop,
    is_stopped_by_operator,
)
from llmguard_proxy.sessions.policy.rules import rules_for
from llmguard_proxy.sessions.policy.wording import stop_text
from llmguard_proxy.sessions.spend.balances import read_client
from llmguard_proxy.sessions.spend.bills import make_bill
from llmguard_proxy.sessions.spend.charges import Pricer
from llmguard_proxy.sessions.spend.holds import Holds
from llmguard_proxy.sessions.spend.lines import MustWait
from llmguard_proxy.sessions.spend.settlement import Settlements
from llmguard_proxy.sessions.state.records import Session, session_key
from llmguard_proxy.sessions.state.transaction import Contended, Database, Transaction
from llmguard_proxy.sessions.waiters import Waiters
from llmguard_proxy.store.interface import Damaged, StoreError

SESSIONS_PER_READ = 200

# Seconds between two rounds of each chore.
HEAL_SECONDS = 0.25
RENEW_SHARED_SECONDS = 0.25
TEND_SECONDS = 1
SWEEP_SECONDS = 3600


class Gate:
    def __init__(self, db: Database) -> None:
        self.db, self.holds, self.pricer = db, Holds(db), Pricer(db)
        self.settlements = Settlements(db, self.holds)
        self.waiters, self.known_stops = Waiters(db), KnownStops()
        self.in_flight: dict[GatedCall, asyncio.Task[object]] = {}

    def admit(
        self,
        call: CallInfo,
        conversation: Conversation | None,
        outcome: Outcome,
        place: Place | None = None,
    ) -> "GatedCall":
        """Pass `place` for a call that has waited, and is being tried again."""
        return GatedCall(self, call, conversation, outcome, place)

    def cut(self, session: str) -> None:
        """End this process's calls of a session that an operator has stopped."""
        for call, task in self.in_flight.items():
            if call.admission.place.session == session:
                call.cut(task, OPERATOR_STOP)

    def cut_client(self, client: str) -> None:
        for call, task in self.in_flight.items():
            if call.call.caller.client == client and call.call.kind in ("step", "other"):
                call.cut(task, client_stop(client))

    async def run_chores(self) -> None:
        """Do what is needed between calls, until cancelled."""
        async with asyncio.TaskGroup() as chores:
            chores.create_task(self._repeat(self.heal, HEAL_SECONDS))
            chores.create_task(self._repeat(self.holds.renew_shared, RENEW_SHARED_SECONDS))
            chores.create_task(self._repeat(self.tend, TEND_SECONDS))
            chores.create_task(self._repeat(self.db.store.sweep, SWEEP_SECONDS))

    async def heal(self, *, leaving: bool = False) -> None:
        """Write what is still owed. Raises StoreError while the store is down."""
        was_down, owed = self.db.fault is not None, self.settlements.size
        await self.db.heal()
        await self.settlements.pay_all()
        if leaving:
            await self.holds.renew_shared(leaving=True)
        if was_down:
            self.db.report(StoreHealed(owed))

    async def tend(self) -> None:
        """Renew the leases of long calls, and act on what operators did through other processes."""
        holding = {call.admission.place.session for call in self.in_flight if call.admission.hold}
        ids = list(holding | self.holds.to_rewrite | self.waiters.by_session.keys())
        for start in range(0, len(ids), SESSIONS_PER_READ):
            batch, tx = ids[start : start + SESSIONS_PER_READ], self.db.begin()
            await tx.load(map(session_key, batch))
            for id in batch:
                try:
                    session = tx.get(session_key(id), Session)
                except Damaged:  # its own calls report this; the other sessions still need us
                    self.holds.to_rewrite.discard(id)
                    continue
                if session:
                    with suppress(Damaged):
                        await self._follow_operators(tx, session)
                if id in holding or id in self.holds.to_rewrite:
                    with suppress(Damaged):
                        await self.holds.renew(id, session)

    async def _follow_operators(self, tx: Transaction, session: Session) -> None:
        client = await read_client(tx, session.client)
        if is_stopped_by_operator(session):
            self.cut(session.id)
        elif client.stopped:
            self.cut_client(session.client)
        self.waiters.wake(session, client)

    async def _repeat(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        while True:
            try:
                with suppress(StoreError):  # the calls that meet the outage report it
                    await chore()
            except Exception as error:
                self.db.report(Faulted("upkeep", error))
            await asyncio.sleep(seconds)


class GatedCall:
    """One call's way through the gate. Only this class sets `admission`, `charge` and `waited`."""

    def __init__(
        self,
        gate: Gate,
        call: CallInfo,
        conversation: Conversation | None,
        outcome: Outcome,
        place: Place | None,
    ) -> None:
        self._gate, self._db, self._conversation = gate, gate.db, conversation
        self.call, self.outcome, self.charge = call, outcome, Charge()
        self._cut_by: Verdict | None = None
        self.waited = 0.0  # seconds, behind other calls' holds
        caller, place = call.caller, place or recognise.first_guess(call.caller, conversation)
        guess = Session(place.session, 0, 0, caller.client, profile=caller.profile, job=call.job)
        guess.unlimited_by_caller, guess.user = caller.unlimited, caller.user
        self.admission = Admission(place=place, rules=rules_for(guess, self._db.settings()))

    @property
    def has_session(self) -> bool:
        """False for an unnamed call that is no model call and cost nothing."""
        return bool(self.call.kind == "step" or self.call.caller.session or self.charge.usage)

    async def __aenter__(self) -> Admission:
        conversation, self._conversation = self._conversation, None
        await self._gate.pricer.list.loaded()
        await self._admit(conversation)
        task = asyncio.current_task()
        assert task
        self._gate.in_flight[self] = task
        return self.admission

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        task = self._gate.in_flight.pop(self)
        cut = None
        # The task may have been cancelled by `cut`, by its client's leaving, or by both.
        if isinstance(error, asyncio.CancelledError) and self._cut_by and not task.uncancel():
            error = cut = Refusal(402, "operator", self.stop_text(self._cut_by))
        if runaway := self.outcome.runaway:
            guard: Guard = "stopped" if self.admission.rules.stops_loops else "over-limit"
            decision = Decision(guard=guard, verdict=runaway)
            self.admission = replace(self.admission, decision=decision)
        refused = error.status if isinstance(error, Refusal) else 0
        ending = self.outcome.ending or _ending(error, self.admission)
        has_begun = 0 < self.outcome.status < 300
        status = self.outcome.status or refused
        await self._settle(
            replace(self.outcome, status=status, ending=ending if has_begun else None)
        )
        if self.call.kind == "other":
            await self._record_owner()
        if cut:
            raise cut from None

    async def _record_owner(self) -> None:
        """Give a conversation that this call has made to its client."""
        answer, client = self.outcome.answer, self.call.caller.client
        if client and answer and answer.history_id:
            try:
                await self._db.transact(partial(owners.record, client, answer.history_id))
            except StoreError as error:
                self._db.report(StoreFailed(str(error)))

    async def wait_for_person(self) -> None:
        """After leaving the gate with the action "wait": return when to `admit` the call again."""
        admission = self.admission
        assert admission.decision.wait
        session, wait = admission.place.session, admission.decision.wait
        await self._gate.waiters.wait(session, wait, admission.changes)

    async def tell_of_wait(self, finding: str, until: float) -> None:
        """Tell people, once for its session, that this call waits for the provider."""
        work = partial(tell.of_wait_for_provider, self.admission, finding, until)
        with suppress(StoreError):
            async with self._db.lock(session_key(self.admission.place.session)):
                await self._db.transact(work)

    def stop_text(self, verdict: Verdict) -> str:
        place, under_run = self.admission.place, self.call.job is not None
        return stop_text(verdict, place.session, subagent=place.subagent, under_run=under_run)

    def cut(self, task: asyncio.Task[object], verdict: Verdict) -> None:
        if self.admission.decision.guard != "stopped":
            decision = replace(self.admission.decision, guard="stopped", verdict=verdict)
            self._cut_by = verdict
            self.admission = replace(self.admission, decision=decision)
            task.cancel()

    async def _admit(self, conversation: Conversation | None) -> None:
        """Set `admission`. If the store or a guard fails, the call goes through unguarded."""
        db, call = self._db, self.call
        try:
            guess = self.admission.place
            try:
                await self._place_and_judge(conversation, guess, bool(call.caller.parent))
            except HasParent:
                await self._place_and_judge(conversation, guess, has_parent=True)
        except Refusal:
            raise
        except Contended:
            message = "Other replicas kept changing this session at the same time; try again."
            raise Refusal(503, "overloaded", message) from None
        except StoreError as error:
            db.report(StoreFailed(str(error)))
            self._keep_known_stop()
            needs_owner = call.caller.client and call.history
            if needs_owner or db.settings().store.on_failure == "reject":
                message = "The proxy's store is unavailable, so the call cannot be guarded."
                raise Refusal(503, "store_unavailable", message) from None
        except Exception as error:
            db.report(Faulted("admitting a call", error))

    async def _place_and_judge(
        self, conversation: Conversation | None, place: Place, has_parent: bool
    ) -> None:
        gate, db, call, history = self._gate, self._db, self.call, None
        if not place.confirmed:
            place = await locate(db, call, conversation, place, has_parent=has_parent)
            self.admission = replace(self.admission, place=place)
        if conversation:
            history = History(conversation, place, call.caller, call.input_tokens)
        capped = self.admission.rules.capped
        admitting = Admitting(
            call, place, capped, history, gate.holds, gate.pricer, db.report, self._use
        )
        try:
            if call.kind == "step":
                await gate.settlements.pay(place.session)
                self.admission = await self._admit_step(admitting)
                gate.known_stops.learn(call, self.admission, db.clock())
            elif call.kind == "other" or call.caller.is_named or history:
                self.admission = await db.transact(admitting.other)
        except Exception:
            notes = {note.turn: note.text for note in history.stored_notes} if history else {}
            self.admission = replace(self.admission, notes=notes)
            raise

    def _keep_known_stop(self) -> None:
        verdict = self._gate.known_stops.find(self.call, self.admission, self._db.clock())
        kind = self.call.kind
        if verdict and (kind == "step" or (kind == "other" and verdict.reason in IN_EVERY_MODE)):
            decision = Decision(action="reject", guard="stopped", verdict=verdict)
            self.admission = replace(self.admission, decision=decision)
            raise Refusal(402, verdict.reason, self.stop_text(verdict))

    def _use(self, found: Admission) -> None:
        self.admission = found

    async def _admit_step(self, admitting: Admitting) -> Admission:
        """Admit a model call. It waits in line while others may use up what a budget has left."""

        async def attempt(*, in_line: bool) -> Admission | str:
            """Give the admission, or else the account to wait for."""
            try:
                async with self._db.lock(session_key(admitting.place.session)):
                    return await self._db.transact(partial(admitting.step, in_line=in_line))
            except MustWait as wait:
                return wait.account

        if isinstance(result := await attempt(in_line=False), Admission):
            return result
        lines, began = self._gate.holds.lines, time.monotonic()
        patience = self.admission.rules.policy.timeouts.queue
        try:
            async with asyncio.timeout(patience):
                while isinstance(result, str):
                    async with lines.front(account := result):
                        while (result := await attempt(in_line=True)) == account:
                            await lines.wait_for_release(account)
                return result
        except TimeoutError:
            message = f"Waited {patience:g} s for the calls in flight, which hold the rest of"
            raise Refusal(503, "queue_timeout", f"{message} the budget or of max_calls.") from None
        finally:
            self.waited = time.monotonic() - began

    async def _settle(self, outcome: Outcome) -> None:
        gate, call, admission, now = self._gate, self.call, self.admission, self._db.clock()
        charge = self.charge = gate.pricer.charge(call, admission, outcome)
        is_step = outcome.sent and call.kind == "step"  # during an outage it has no hold
        if not (
            is_step or admission.hold or charge.usage or (outcome.answer and admission.position)
        ):
            return
        try:
            bill = make_bill(call, admission, outcome, charge, now)
        except Exception as error:
            self._db.report(Faulted("reading an answer", error))
            bill = make_bill(call, admission, replace(outcome, answer=None), charge, now)
        try:
            self.charge = await gate.settlements.settle(bill)
        except Contended:
            pass  # `heal` writes it
        except StoreError as error:
            self._db.report(StoreFailed(str(error)))


def _ending(error: BaseException | None, admission: Admission) -> Unfinished | None:
    if admission.decision.guard == "stopped":
        return "cut"
    if isinstance(error, asyncio.CancelledError | ConnectionError):
        return "hung_up"
    return "broken" if error else None
