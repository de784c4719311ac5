"""What the mock model does, whatever the API. The user's newest prompt names a scenario."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.demo.tools import Call, Tool, echo
from llmguard_proxy.domain import SIGNATURE

SCENARIOS = {
    "test loop": "loop",
    "test ping-pong": "ping-pong",
    "test cycle": "cycle",
    "test retry": "retry",
    "test budget": "budget",
    "test cache": "cache",
    "test steps": "steps",
    "test healthy": "healthy",
    "test runaway text": "runaway text",
    "test runaway thinking": "runaway thinking",
    "test runaway arguments": "runaway arguments",
    "测试死循环": "loop",
    "测试重试": "retry",
    "测试预算": "budget",
}
# A number after the phrase sets the scenario's size: failures, tokens a call, steps or characters.
PHRASE = re.compile(rf"({'|'.join(SCENARIOS)})(?: (\d{{1,9}})\b)?", re.IGNORECASE)
REMINDER = re.compile(r"<system-reminder>.*?</system-reminder>", re.DOTALL)
# How smolagents, mini-swe-agent and aider begin a result that they send as a user's message.
TEXT_RESULT = re.compile(r"Observation:|<returncode>|# \d+ SEARCH/REPLACE blocks? failed")
# How clients begin a message of their own: with a tag, Cline's mark, or aider's news of its files.
OWN_WORDS = re.compile(
    r"<|\[SYSTEM\]|I (updated the files|committed the changes|have \*added these|am not sharing)"
)
TITLE_REQUEST = re.compile(r"\btitle\b", re.IGNORECASE)

CYCLE = ("rock", "paper", "scissors")
FAILURES = 2  # fewer than the proxy's default retries
HEALTHY_STEPS = 40
RUNAWAY_CHARS = 160_000
MAX_RUNAWAY_CHARS = 2_000_000
RUNAWAY_LINE = "Wait, let me check that once more before I answer. "
# Tokens billed at each step of `test budget`. The first four pass 70%, 90% and 100% of the strict
# profile's budget, and the rest do the same for the default one.
BILLS = (5_500, 5_500, 3_000, 3_000, 7_500_000, 7_500_000, 4_000_000)
CACHED_CALL_TOKENS = 50_000
CACHED_SHARE = 0.9  # of the input, at each step of `test cache` but the first

# The final answer spells out no scenario's phrase, since a client may send it back as a prompt.
DONE = "Done. (The mock acts on: test + loop, retry, budget or steps.)"
WITHOUT_TOOLS = {
    "loop": "I will try the same thing again. Keep answering me alike, and this is a loop.",
    "budget": "That was an expensive answer. Ask again in this session to use up its budget.",
}
NEEDS_TOOLS = "This scenario is made of tool calls. Offer any tool, and I will call it."

Heard = str | None  # what a user said, or RESULT
RESULT = None  # a tool's result; the mock never reads one


class Ask(Struct, kw_only=True):
    """What a request says."""

    model: str
    heard: Sequence[Heard]
    tools: Sequence[Tool]
    streamed: bool
    previous: str | None = None  # an earlier answer, whose history the provider keeps
    conversation: str | None = None  # the same, by a name that lasts
    compaction: bool = False


class Progress(Struct, frozen=True):
    """Where a conversation stands. This is all that the mock keeps of a history."""

    scenario: str = ""
    size: int | None = None
    steps: int = 0  # done since the prompt
    tools: Sequence[Tool] = ()
    tokens: int = 0


class Move(Struct, frozen=True):
    """The model's answer: a final text or one call."""

    text: str = ""
    call: Call | None = None
    thinking: str = ""  # comes before either
    tokens: int | None = None  # to bill, whatever the request's size
    cached_share: float = 0  # of the input that those tokens include
    failures: int = 0  # attempts to refuse before this is given


def read_prompt(prompt: str) -> tuple[str, int | None]:
    """The scenario that a prompt asks for, or "", and its size."""
    if not (found := PHRASE.search(prompt)):
        return "", None
    return SCENARIOS.get(found[1].lower(), ""), int(found[2]) if found[2] else None


def advance(progress: Progress, ask: Ask, tokens: int) -> Progress:
    scenario, size, steps = progress.scenario, progress.size, progress.steps
    tools = ask.tools or progress.tools
    prompts = []
    for heard in ask.heard:
        if heard is RESULT or TEXT_RESULT.match(heard):
            steps += 1
        elif prompt := _prompt(heard):
            (scenario, size), steps = read_prompt(prompt), 0
            prompts.append(prompt)
    # A request for a title quotes the user's prompt, and is not meant to act on it.
    if ask.compaction or (not tools and any(map(TITLE_REQUEST.search, prompts))):
        scenario = ""
    return Progress(scenario, size, steps, tools, progress.tokens + tokens)


def _prompt(text: str) -> str:
    """What a person typed, less the proxy's notes and the client's reminders."""
    typed = REMINDER.sub("", text).partition(SIGNATURE)[0].strip()
    return "" if OWN_WORDS.match(typed) and not PHRASE.search(typed) else typed


def decide(progress: Progress) -> Move:
    step, size = progress.steps + 1, progress.size
    match progress.scenario:
        case "":
            return Move(DONE)
        case "retry":
            return Move("The provider is back. Done.", failures=FAILURES if size is None else size)
        case "runaway text":
            return Move(_repeated(size))
        case "runaway thinking":
            return Move("I have thought it through.", thinking=_repeated(size))
        case "runaway arguments" if progress.steps:
            return Move("The long call was run.")
        case scenario if not progress.tools:
            tokens = (size or BILLS[-1]) if scenario == "budget" else None
            return Move(WITHOUT_TOOLS.get(scenario, NEEDS_TOOLS), tokens=tokens)
        case "loop":
            return _echo(progress, "hello", 1)
        case "runaway arguments":
            return _echo(progress, _repeated(size), 1)
        case "ping-pong":
            return _echo(progress, "ping" if step % 2 else "pong", 2 - step % 2)
        case "cycle":
            turn = progress.steps % len(CYCLE)
            return _echo(progress, CYCLE[turn], turn + 1)
        case "budget":
            tokens = size or BILLS[min(step, len(BILLS)) - 1]
            return replace(_echo(progress, f"chapter {step}", step), tokens=tokens)
        case "cache":
            move, share = _echo(progress, f"page {step}", step), CACHED_SHARE if step > 1 else 0
            return replace(move, tokens=size or CACHED_CALL_TOKENS, cached_share=share)
        case "healthy" if progress.steps >= (HEALTHY_STEPS if size is None else size):
            return Move(f"All {progress.steps} steps are done.")
    return _echo(progress, f"step {step}", step)


def _repeated(size: int | None) -> str:
    chars = min(size or RUNAWAY_CHARS, MAX_RUNAWAY_CHARS)
    return (RUNAWAY_LINE * (chars // len(RUNAWAY_LINE) + 1))[:chars]


def _echo(progress: Progress, words: str, number: int) -> Move:
    return Move(call=echo(progress.tools, words, number))
