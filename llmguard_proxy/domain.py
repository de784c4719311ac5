"""The product's words as plain types.

session  the unit that has a budget: a job together with all its subagents
thread   a single history within a session
run      what a thread does between one message from its user and the next
step     a round of a run: the model answers, its tools run, their results go back
note     our words to the model, slipped into a request
notice   our words to people: in Slack, the webhook and the log
stop     our answer in place of the provider's
hold     budget set aside for a call until its real usage is known
account  a budget over a period: a session's, or a shared one such as a client's day
dialect  a wire format: Chat Completions, Responses, Messages or Gemini
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
Provider = Literal["openai", "anthropic", "gemini"]
Reason = Literal[
    "loop",
    "token_budget",
    "cost_budget",
    "call_limit",
    "step_limit",
    "subagent_limit",
    "time_limit",
    "hourly_budget",
    "daily_budget",
    "monthly_budget",
    "operator",
]
Guard = Literal["ok", "warned", "stopped", "over-limit", "unlimited"]
# How an answer that had begun failed to end: by the provider, the client, or the proxy.
Unfinished = Literal["broken", "hung_up", "cut"]
State = Literal["active", "stopped"]

# step   a model call, under every guard
# count  a token count, which gets its conversation's notes back
# poll   a look at a background job, which may bring its usage
# other  relayed, and metered if it reports usage
# free   relayed, and nothing more
Kind = Literal["step", "count", "poll", "other", "free"]

# Every note and every stop begins with this.
SIGNATURE = "[llmguard]"

# Money is a whole number of picodollars, so sums never drift. A price per million tokens with
# six decimals is exact, and a 64-bit counter holds nine million dollars.
PICO = 10**12

# Of a session, a thread, a model or a tool.
MAX_NAME_CHARS = 200

# For estimates, where the provider gives no count.
CHARS_PER_TOKEN = 4

# Enough of an answer's text to tell it from another, without parsing a whole stream for it.
OPENING_CHARS = 200


class UserError(Exception):
    """A fault that the user can put right. Its text is one sentence, shown with no traceback."""


class Refusal(Exception):
    """The proxy turns a request away, with an error in the request's dialect."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


def digest(*parts: str) -> str:
    """A short hash that stands in for content, which is never kept."""
    return sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:20]


def picodollars(usd: float | Decimal) -> int:
    return round(Decimal(str(usd)) * PICO)


def utc_time(at: float) -> str:
    """Write a time for people, rounded up so that waiting until then is enough."""
    return f"{datetime.fromtimestamp(ceil(at), UTC):%Y-%m-%d %H:%M:%S} UTC"


def bare_name(tool: str) -> str:
    """Take the namespace off a tool's name, which is `namespace/name` if it has one."""
    return tool.rpartition("/")[2]


def storable(name: str) -> str:
    """A name from a client or a provider, bounded, and without half an emoji."""
    return name[:MAX_NAME_CHARS].encode("utf-8", "replace").decode()


def unpriced_model(setting: str) -> str:
    """Name the model, if a stop with this setting is for want of its price."""
    return setting.removeprefix("prices.") if setting.startswith("prices.") else ""


class Job(Struct, frozen=True, omit_defaults=True):
    """What `run` says of the command that it guards. Each of its sessions stores this."""

    name: str
    project: str
    began: float
    ends: float | None = None
    flag: str = ""  # that set the end: --for or --until
    settings: Json = {}  # the guards' settings, so that any process shows the session alike


class Usage(Struct, frozen=True):
    """Tokens of one call or of many. `input` includes both cache counts."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def weighted(self, cached_weight: float) -> int:
        """The tokens as a budget counts them."""
        return self.total - self.cached_input + round(self.cached_input * cached_weight)

    def plus(self, other: "Usage", times: int = 1) -> "Usage":
        return Usage(
            self.input + other.input * times,
            self.cached_input + other.cached_input * times,
            self.cache_write + other.cache_write * times,
            self.output + other.output * times,
        )


class Part(Struct, frozen=True):
    """Some of a call's usage, which one model bills on one set of terms."""

    usage: Usage = Usage()
    units: Mapping[str, int] = {}  # finer counts, by their names in `pricing/rates.py`
    model: str = ""  # empty for the call's own
    service_tier: str = ""
    speed: str = ""


class ToolCall(Struct, frozen=True):
    id: str  # empty where the provider gives none; such calls meet their results in order
    name: str
    arguments: str  # JSON text, or free text for a tool that takes it
    seal: str = ""  # the provider's signature on it, which tells apart equal calls with no id


class ToolResult(Struct, frozen=True):
    call_id: str
    text: str
    failed: bool = False  # the client flagged it as an error
    media: str = ""  # a digest of its images and files, if it has any


class Turn(Struct, frozen=True):
    """One answer of the model, and all that the client sent after it, up to the next answer."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    said: str = ""  # the user's messages and text blocks, a blank line apart; never system text
    last_said: str = ""  # the last of those alone
    has_more: bool = False  # it also holds work that is not read, such as a server's own tools
    instructed: str = ""  # the system's messages that follow the answer


class Conversation(Struct, dict=True):
    """What a request says, in no dialect.

    `turns[0]` is the opening, which has no answer. Where the provider keeps the history, the
    opening holds the results of the answer that `previous` names. Turns are read on demand,
    so a long history costs little more than its newest turn.
    """

    model: str
    turns: Sequence[Turn]
    system: Callable[[], str]  # gives the system prompt
    structured: Callable[[], bool]  # demands structured output or a tool call
    tool_names: Sequence[str] = ()  # as the request lists them
    # The tools on offer, or None where the request may not list them all.
    tools: frozenset[str] | None = None
    streamed: bool = False
    compaction: bool = False  # asks for a summary that will replace the history
    previous: str | None = None  # the provider's id for the history that it keeps
    kept: bool = False  # a later request may name this one's answer as `previous`
    resumes: bool = False  # goes on with an answer that was paused, so no new note may go in
    trailing: Sequence[Turn] = ()  # the model's messages at the end, which nothing follows
    appends: bool = False  # `previous` is a history that only the provider's answers can add to

    @cached_property
    def voice(self) -> str:
        """Hash the system prompt and the tools' names: what stays the same through compaction."""
        return digest(self.system(), *sorted(self.tool_names))


class Answer(Struct):
    """What came back from the provider, as far as it was seen."""

    id: str = ""  # what a later request would give as `previous`
    model: str = ""
    text: str = ""  # of a stream, only as much as was asked for
    calls: Sequence[ToolCall] = ()
    only_text: bool = False  # it is known to hold no call, and no work of a server's own tools
    usage: Usage | None = None
    usage_is_final: bool = True  # false for the early figures of a stream that broke
    parts: Sequence[Part] = ()  # of the usage; the first has all that the others do not
    cost: int | None = None  # the provider's own figure
    output_chars: int = 0  # roughly; stands in for usage that never came
    empty: bool = False  # it ended by itself with nothing for the client: no text, call or media
    failed: bool = False  # it holds an error in place of usage
    history_id: str = ""  # of a history that the provider has added it to
    pending: bool = False  # a background job: its usage comes with a later poll


class Verdict(Struct, frozen=True):
    """What one guard makes of a request."""

    reason: Reason
    stop: bool
    finding: str  # what was seen, as a sentence that a model may read
    advice: str = ""  # what the model should do next
    setting: str = ""  # the setting that would allow it; for people only
    detector: str = ""
    account: str = ""  # a shared account's key for this period, if that is what is spent
    limit: int = 0  # the size of that account's cap
    until: float = 0  # a new message lifts the stop only from this time on
