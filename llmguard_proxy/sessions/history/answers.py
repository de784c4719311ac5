"""What an answer leaves behind for the next request: whose it was, and what it called."""

from msgspec import Struct

from llmguard_proxy.domain import Answer, Usage, digest
from llmguard_proxy.guards import loops
from llmguard_proxy.sessions.history import threads, watch
from llmguard_proxy.sessions.history.watch import Watch, Watched
from llmguard_proxy.sessions.identity.proofs import Proof, proof_of
from llmguard_proxy.sessions.state.records import Reply, Thread, note_key, reply_key
from llmguard_proxy.sessions.state.transaction import Transaction

# Of an answer that the provider does not keep, this many calls are remembered.
MAX_CALLS = 8


class Position(Struct, frozen=True, kw_only=True):
    """Where a call stands in its thread. This is all that settling needs of the conversation."""

    thread: str
    label: str
    step: int
    turns: int
    repeat: bool
    kept: bool
    compaction: bool
    note: str = ""  # at the end of this request
    history: str = ""  # hashed, if there is a note to file under it
    earlier: str = ""  # all but the last turn, hashed, if the thread has just written to the cache
    unchanged: bool = False  # this history begins with the one that was written then
    watch: Watch


class Answered(Struct, frozen=True, kw_only=True):
    """An answer, reduced to hashes. The last four are set only for one that the provider keeps."""

    proof: Proof
    calls: list[tuple[str, loops.CallFingerprint]]  # by hashed id
    watched: Watched
    finishes: bool
    key: str = ""  # of its record
    history_key: str = ""  # of the record for the conversation that it was added to
    text: str = ""
    chars: int = 0


def reduce_answer(answer: Answer, position: Position | None, *, kept: bool) -> Answered:
    kept = bool(answer.id) and (kept or answer.pending)
    calls = answer.calls if kept else answer.calls[:MAX_CALLS]
    return Answered(
        proof=proof_of(answer),
        calls=[(digest(call.id), loops.fingerprint_call(call, None)) for call in calls],
        watched=watch.read_answer(position.watch, answer) if position else Watched(),
        finishes=threads.finishes(answer.calls),
        key=reply_key(answer.id) if kept else "",
        history_key=reply_key(answer.history_id) if kept and answer.history_id else "",
        text=threads.fingerprint_answer(answer.text) if kept and not calls else "",
        chars=len(answer.text.strip()) if kept and answer.only_text else 0,
    )


def record_answer(
    tx: Transaction, thread: Thread, position: Position, answered: Answered, at: float
) -> None:
    """Record when the provider answered the thread's newest step, and file that step's note."""
    if not position.compaction and thread.turns == position.turns:
        thread.answer = [call for _, call in answered.calls[:MAX_CALLS]]
        thread.last_text = "" if answered.calls else answered.proof.mark
        goes_on = bool(answered.calls) or thread.acts_in_text
        thread.answered_at, thread.at_work = at, goes_on and not answered.finishes
    if position.history:
        tx.put(note_key(position.history, answered.proof.mark), position.note)


def keep_reply(
    tx: Transaction, reply: Reply, answered: Answered, estimate: tuple[Usage, int | None] | None
) -> None:
    """Store an answer under each id by which a later request may name it."""
    reply.text, reply.chars, reply.calls = answered.text, answered.chars, list(answered.calls)
    reply.provisional = estimate
    for key in filter(None, (answered.key, answered.history_key)):
        tx.put(key, reply)


def fill_in(tx: Transaction, reply: Reply, answered: Answered) -> None:
    """Complete the record of a background job with the answer that a poll has brought."""
    reply.text, reply.chars, reply.calls = answered.text, answered.chars, list(answered.calls)
    latest = tx.get(answered.history_key, Reply) if answered.history_key else None
    if latest and (latest.thread, latest.turns) == (reply.thread, reply.turns):
        tx.put(answered.history_key, reply)
