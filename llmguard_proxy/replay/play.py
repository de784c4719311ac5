"""One recording through the loop guard and the step limit, by the code that the proxy runs."""

from itertools import accumulate

from msgspec import Struct

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import CHARS_PER_TOKEN, Turn, Verdict
from llmguard_proxy.guards import loops
from llmguard_proxy.replay.beyond import Beyond
from llmguard_proxy.replay.run import Label, Recording
from llmguard_proxy.sessions.history.pages import step_at
from llmguard_proxy.sessions.history.threads import take_turn
from llmguard_proxy.sessions.policy.decision import run_verdicts
from llmguard_proxy.sessions.policy.rules import rules_for
from llmguard_proxy.sessions.state.records import Session, Thread

# Enough of a call to recognise it by.
ACTION_CHARS = 160


class Request(Struct):
    """What the guards made of the request for one turn."""

    turn: int
    tools: list[str]  # whose results it brought
    repeat: bool
    verdict: Verdict | None
    size: int  # characters of content and arguments
    action: str  # the start of the calls that it answered, or of the answer's text
    notice: Verdict | None = None  # suspect work, which people would only be told of


class Played(Struct):
    name: str
    label: Label | None
    onset: int
    requests: list[Request]
    untimed: bool  # plain exchanges repeat, and their pauses are unknown

    def first(self, *, stop: bool) -> Request | None:
        """Find the first stop, or with `stop` false the first note before any stop."""
        for request in self.requests:
            if request.verdict and request.verdict.stop:
                return request if stop else None
            if request.verdict and not stop:
                return request
        return None

    def first_notice(self) -> Request | None:
        """The first request that people would have been told of as suspect, before any stop."""
        stop = self.first(stop=True)
        return next((r for r in self.requests[: stop.turn if stop else None] if r.notice), None)


def play(recording: Recording, settings: Settings, pause: float | None = None) -> Played:
    """Judge every request, also after a stop. `pause` stands in for a time that is missing."""
    if pause is None and recording.label:
        pause = 0  # labelled runs have no clock, and are scored as if played at once
    rules = rules_for(Session("replay", 0, 0), settings)
    thread, requests = Thread(label="replay"), []
    beyond, mode = Beyond(recording, rules.policy.loops), rules.policy.loops.suspect
    sizes = accumulate(map(_size, recording.turns))
    for index, (turn, size) in enumerate(zip(recording.turns, sizes, strict=True)):
        seconds, chars = recording.seconds.get(index, pause), recording.system_chars + size
        if index:
            take_turn(
                thread,
                step_at(thread, recording.turns, index),
                recording.tools,
                rules.policy.loops,
                seconds,
            )
        tokens = recording.input_tokens.get(index, chars // CHARS_PER_TOKEN)
        further = beyond.take(index, thread, seconds, tokens) if rules.watches_loops else []
        verdict, notice = _choose([*run_verdicts(thread, rules, 0), *further], mode)
        tools, repeat = [call.name for call in turn.calls], loops.is_repeat(thread.evidence)
        requests.append(Request(index, tools, repeat, verdict, chars, _action(turn), notice))
        if index in recording.compactions:
            loops.record_compaction(thread.evidence)
    untimed = pause is None and recording.repeats_untimed()
    return Played(recording.name, recording.label, recording.onset, requests, untimed)


def _choose(found: list[Verdict], suspect: str) -> tuple[Verdict | None, Verdict | None]:
    """Give the gravest verdict for the agent, and any on suspect work that is only a notice."""
    met = [verdict for verdict in found if verdict.detector != "suspect" or suspect == "stop"]
    told = [v for v in found if v.detector == "suspect" and v.stop and suspect == "notify"]
    return max(met, key=lambda verdict: verdict.stop, default=None), next(iter(told), None)


def _action(turn: Turn) -> str:
    calls = ", ".join(f"{call.name} {call.arguments}" for call in turn.calls)
    return (calls or f"(a message) after: {turn.text}")[: ACTION_CHARS + 1]


def _size(turn: Turn) -> int:
    arguments = sum(len(call.arguments) for call in turn.calls)
    return len(turn.text) + arguments + sum(len(r.text) for r in turn.results) + len(turn.said)
