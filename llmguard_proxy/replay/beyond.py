"""The loop rules that look beyond a thread's evidence, fed from a recording.

The proxy keeps their counts in its store and reads the time from its clock. Here the counts are
local, and the time is the sum of the recording's pauses.
"""

from collections.abc import Iterator

from llmguard_proxy.config.models import Loops
from llmguard_proxy.domain import Answer, Verdict
from llmguard_proxy.guards import replies
from llmguard_proxy.guards.loops import compactions, resends, suspect
from llmguard_proxy.guards.loops.counts import PAUSE_SECONDS
from llmguard_proxy.replay.run import Recording
from llmguard_proxy.sessions.history import threads, watch
from llmguard_proxy.sessions.state.records import Thread


class Beyond:
    """Takes one recording's requests in order."""

    def __init__(self, recording: Recording, settings: Loops) -> None:
        self._recording, self._settings = recording, settings
        self._now = 0.0
        self._standstill = suspect.Standstill()
        self._resent: resends.Resent | None = None

    def take(self, index: int, thread: Thread, seconds: float | None, tokens: int) -> list[Verdict]:
        """Judge a request that the thread has just read, and then count its answer."""
        recording, settings = self._recording, self._settings
        turn = recording.turns[index]
        self._resent = (
            resends.record(self._resent, 200, 0, self._now) if index in recording.resends else None
        )
        if seconds is None:  # a message may be a schedule's, and a tool may have been slow
            seconds = suspect.HOUR if turn.said and not turn.results else PAUSE_SECONDS
        self._now += seconds
        sign = threads.sign_of(thread, turn, is_opening=not index, reworded=False)
        found = [
            resends.judge(self._resent, 0, settings, self._now),
            *_judge_compactions(recording.compactions.get(index, []), settings),
            suspect.judge(self._standstill, sign, settings, self._now) if sign else None,
            _judge_reply(recording.replies.get(index, ""), settings.reply_repeat_chars),
        ]
        began = self._now
        self._now += recording.answer_seconds.get(index, 0)
        if sign and index + 1 < len(recording.turns):
            self._count_answer(index, sign, tokens, began)
        return list(filter(None, found))

    def _count_answer(self, index: int, sign: suspect.Sign, tokens: int, began: float) -> None:
        answer = self._recording.turns[index + 1]
        is_old = not suspect.is_news(self._standstill, sign)
        call = watch.Watch(
            keys=("", ""), began=began, sign=sign, is_old=is_old, is_opening=not index
        )
        if signs := watch.read_answer(call, Answer(text=answer.text, calls=answer.calls)).signs:
            suspect.record(self._standstill, signs, tokens, began, self._now)


def _judge_compactions(heard: list[str], settings: Loops) -> Iterator[Verdict | None]:
    """Judge the compactions between two answers. Only a message can bring them new words."""
    earlier: compactions.Compactions | None = None
    for sample in (compactions.sample([said]) for said in heard):
        before = earlier.count if earlier and compactions.adds_nothing(earlier, sample) else 0
        earlier = compactions.Compactions(before + 1, sample, "")
        yield compactions.judge(earlier.count, settings)


def _judge_reply(reply: str, limit: int | None) -> Verdict | None:
    """Read a reply as if it had been streamed."""
    if not limit or len(reply) < limit:
        return None
    repetition = replies.Repetition()
    for start in range(0, len(reply), replies.BLOCK_CHARS):
        repetition.add(reply[start : start + replies.BLOCK_CHARS])
        if repetition.doubtful_chars >= limit and repetition.stale_chars() >= limit:
            return replies.runaway(limit)
    return None
