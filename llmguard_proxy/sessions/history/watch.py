"""Watches for the runaways that no one thread's history shows: across restarts and sessions."""

from msgspec import Struct

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import Answer, Conversation, Verdict, digest
from llmguard_proxy.guards import loops
from llmguard_proxy.guards.loops import compactions, suspect
from llmguard_proxy.guards.loops.suspect import Sign
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.state.records import Progress, Session, progress_keys
from llmguard_proxy.sessions.state.transaction import Transaction

SUMMARY_AGAIN = suspect.of_opening("a summary of the last summary")


class Watch(Struct, frozen=True, kw_only=True):
    """What settling needs to count a call. It has a sample if it is a compaction."""

    keys: tuple[str, str]  # of the records for its session, and for all with its key and prompt
    began: float
    sign: Sign | None = None
    sample: str | None = None
    prompt: str = ""  # the words of a compaction's system prompt, hashed
    compactions: int = 0  # in a row in its session, this one included
    is_old: bool = False  # the request brings no news, so its answer decides
    is_opening: bool = False

    @property
    def text_wanted(self) -> int:
        return 2**20 if self.sample is not None else suspect.TEXT_CHARS * self.is_old


class Watched(Struct, frozen=True):
    """What an answer adds to the count."""

    signs: tuple[Sign, ...] = ()
    sample: str = ""
    phrases: str = ""


def keys_for(place: Place, scope: str, conversation: Conversation) -> tuple[str, str]:
    """Requests on the side, which use another model, must not pass for the agent's progress."""
    own = digest(place.thread_name, conversation.model)
    shared = digest(scope, conversation.voice, *["compactions"] * conversation.compaction)
    return progress_keys(place.session, own, shared)


def start_again_if_asked(
    tx: Transaction, session: Session, keys: tuple[str, str], *, after_stop: bool
) -> None:
    """Begin the counts again after a resume, or when a new message has followed a stop."""
    records = _records(tx, keys)
    if after_stop or records[0].resumes != session.resumes:
        records[0].resumes, records[0].compactions = session.resumes, None
        for key, progress in zip(keys, records, strict=True):
            suspect.start_again(progress.standstill, tx.now)
            tx.put(key, progress)


def last_compaction(
    tx: Transaction, keys: tuple[str, str], *, worked: bool
) -> compactions.Compactions | None:
    """Give the compaction just before this one: the session's own, or else any session's.

    Work ends a row of them, whichever model has done it.
    """
    own, shared = records = _records(tx, keys)
    for key, progress in zip(keys, records, strict=True):
        if worked and progress.compactions:
            progress.compactions = None
            tx.put(key, progress)
    return own.compactions or shared.compactions


def of_compaction(
    tx: Transaction, keys: tuple[str, str], sample: str, prompt: str, *, repeats: bool
) -> Watch:
    """Watch a request for a summary. `repeats`: it only summarises the last summary again.

    An unnamed session ends at each compaction, and its work between two cannot be seen. So a row
    of them across sessions is only suspect.
    """
    own, _ = _records(tx, keys)
    return Watch(
        keys=keys,
        began=tx.now,
        sample=sample,
        prompt=prompt,
        compactions=own.compactions.count + 1 if repeats and own.compactions else 1,
        sign=SUMMARY_AGAIN if repeats else None,
        is_old=repeats,
    )


def judge(tx: Transaction, watch: Watch, settings: Loops) -> Verdict | None:
    if verdict := compactions.judge(watch.compactions, settings):
        return verdict
    if watch.sign is None or not watch.is_old or settings.suspect == "ignore":
        return None
    records = _records(tx, watch.keys)
    found = [suspect.judge(each.standstill, watch.sign, settings, tx.now) for each in records]
    return max(filter(None, found), key=lambda verdict: verdict.stop, default=None)


def mark_told(tx: Transaction, watch: Watch, settings: Loops) -> str:
    """Note that people are told of suspect work, and name it. Empty if they have been already."""
    records, name = _records(tx, watch.keys), ""
    for key, progress in zip(watch.keys, records, strict=True):
        verdict = watch.sign and suspect.judge(progress.standstill, watch.sign, settings, tx.now)
        if verdict and verdict.stop and not progress.standstill.told:
            name = digest(key, str(progress.standstill.since))
    for key, progress in zip(watch.keys, records, strict=True) if name else ():
        progress.standstill.told = True
        tx.put(key, progress)
    return name


def is_old(tx: Transaction, keys: tuple[str, str], sign: Sign | None) -> bool:
    if sign is None:
        return False
    own, shared = _records(tx, keys)
    return not (suspect.is_news(own.standstill, sign) and suspect.is_news(shared.standstill, sign))


def read_answer(watch: Watch, answer: Answer) -> Watched:
    if watch.sample is not None:
        return Watched((), compactions.sample([answer.text]), compactions.phrases(answer.text))
    if watch.sign is None or not watch.is_old:
        return Watched((watch.sign,) if watch.sign else ())
    calls = [loops.fingerprint_call(call, None) for call in answer.calls]
    signs = suspect.of_call(watch.sign, calls, answer.text, is_opening=watch.is_opening)
    return Watched(signs)


def record(tx: Transaction, watch: Watch, watched: Watched, tokens: int, at: float) -> None:
    """Count an answered call. Sessions share the second record, and may lose a count to a race."""
    own, shared = records = _records(tx, watch.keys)
    if watch.sample is not None:
        own.compactions = shared.compactions = compactions.Compactions(
            watch.compactions, watch.sample, watched.sample, watched.phrases, watch.prompt
        )
        if watch.sign:
            suspect.record(shared.standstill, [watch.sign], tokens, watch.began, at)
        else:
            suspect.start_again(shared.standstill, at)
        tx.put(watch.keys[0], own)
        tx.put(watch.keys[1], shared)
    elif watched.signs:
        own.compactions = None
        for key, progress in zip(watch.keys, records, strict=True):
            suspect.record(progress.standstill, watched.signs, tokens, watch.began, at)
            tx.put(key, progress)


def _records(tx: Transaction, keys: tuple[str, str]) -> tuple[Progress, Progress]:
    return tx.get(keys[0], Progress) or Progress(), tx.get(keys[1], Progress) or Progress()
