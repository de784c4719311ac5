"""What the store keeps, and under which keys. With `Account`'s keys, this is the stored format.

Records are JSON. A new field needs a default; any other change needs a new FORMAT and a migration.
No text of a conversation is in them, apart from tools' names and our own notes.
"""

from msgspec import Struct, field

from llmguard_proxy.domain import Guard, Job, Reason, Unfinished, Usage, Verdict, digest
from llmguard_proxy.guards.cache import CacheWrites
from llmguard_proxy.guards.loops import CallFingerprint, Evidence
from llmguard_proxy.guards.loops.compactions import Compactions
from llmguard_proxy.guards.loops.cooldown import Stops
from llmguard_proxy.guards.loops.suspect import Standstill

# A session's timeline is a ring of this many entries.
TIMELINE_ENTRIES = 500

# And its list of threads is a ring of this many rows.
THREAD_ROWS = 500

# The ids of this many requests are remembered, so that one that is sent again does nothing.
KEPT_REQUESTS = 8


class Lease(Struct, array_like=True):
    """The sum of one process's holds on a budget. It runs out unless that process renews it."""

    tokens: int
    cost: int
    calls: int
    until: float


class Stop(Struct, omit_defaults=True):
    reason: Reason
    finding: str
    at: float
    thread: str = ""
    setting: str = ""


class Wait(Struct, frozen=True, omit_defaults=True):
    """Calls wait for a person at a limit, or with no reason for the provider."""

    reason: Reason | None
    finding: str
    way_on: str
    until: float | None
    setting: str = ""

    def is_over(self, now: float) -> bool:
        return self.until is not None and now >= self.until


class Session(Struct, omit_defaults=True):
    id: str
    created: float
    seen: float
    client: str = ""
    user: str = ""  # as its latest call named one
    parent: str = ""  # the session that it has joined, which it spends from
    profile: str | None = None
    job: Job | None = None  # if its latest call came through `run`
    model: str = ""
    works: bool = False  # some request has offered tools or carried a history
    main_thread: str | None = None  # the name that its first caller gave its thread
    threads: list[str] = []  # the latest few, newest last
    rows: int = 0  # ever added to its list of threads
    compacting: list[str] = []  # names of the threads that have just asked for a summary

    subagents: int = 0
    calls: int = 0
    usage: Usage = Usage()
    tokens: int = 0  # as the budget counts them
    cost: int = 0  # picodollars, of the calls that have a price
    unpriced_calls: int = 0
    cost_estimated: bool = False  # some call was priced at another model's rates
    estimated_calls: int = 0
    retries: int = 0
    peak_input: int = 0  # of its recent calls; holds are sized by these three
    peak_output: int = 0
    peak_cost: int = 0
    leases: dict[str, Lease] = {}  # by process
    settled: dict[str, int] = {}  # each process's last charge, so that none is written twice

    stop: Stop | None = None
    waits: dict[str, Wait] = {}  # by who waits: a thread's label, or a name in policy/waiting.py
    stops: int = 0  # so far, those that it went on from included
    suspect: str = ""  # why it may be stuck, until that thread makes progress
    suspect_thread: str = ""
    resumes: int = 0
    requests: list[str] = []  # the ids of operators' latest requests
    added_tokens: int = 0
    added_cost: int = 0
    unlimited_by_operator: bool | None = None
    unlimited_by_caller: bool | None = None

    nudged: list[str] = []  # shares of budgets that the model has been told of
    told: list[str] = []  # stops and shares that people have been told of
    told_at: dict[str, float] = {}  # when each reason's last notice was due
    slack_reply_to: str = ""
    entries: int = 0  # ever written to the timeline
    listed: float = 0.0  # when its place in the list of sessions was last moved


class ClientState(Struct, omit_defaults=True):
    """What operators have done to a client. It never expires."""

    stopped: bool = False
    stops: int = 0  # so far
    added: dict[str, tuple[int, int]] = {}  # tokens and cost, by the key of an account's period
    changes: int = 0  # so far; a waiting call looks again when there are more
    requests: list[str] = []  # the ids of operators' latest requests


class Run(Struct, omit_defaults=True):
    answers: int = 0  # so far; the request in hand is step `answers + 1`
    nudged: list[str] = []
    told: list[str] = []
    stopped_at: float | None = None
    stopped_by: Verdict | None = None
    waits_at: Verdict | None = None  # the loop about which a person is being asked
    finished: bool = False  # the proxy has written its final answer
    counted: bool = False  # its stop is among its thread's `stops`


class Note(Struct, array_like=True):
    turn: int
    anchor: str  # that turn's answer, hashed
    text: str


class Excerpt(Struct, array_like=True, frozen=True):
    """Some words, hashed. With their length, they can be found at a place in a longer text."""

    length: int
    hash: str


class Thread(Struct, omit_defaults=True):
    label: str  # what people see; it outlives compaction
    name: str = ""  # as the caller gave it
    row: int = 0  # in its session's list of threads, from 1; it too outlives compaction
    subagent: bool = False
    voice: str = ""  # its system prompt and tools, hashed
    prompt: str = ""  # the system prompt's words, hashed, when it first changed
    turns: int = 0  # of its history that have been read
    tail: str = ""  # the answer in the last of those turns, hashed
    said: str = ""  # what the user said after that answer, hashed
    calls: int = 0
    tokens: int = 0
    answered_at: float | None = None  # None until its newest step has been answered
    last_text: str = ""  # that answer, hashed, if it was text that called no tool
    at_work: bool = False  # its run is not over: the last answer called a tool
    acts_in_text: bool = False  # its client turns answers into tool calls, so none looks final
    resumes: int = 0  # the session's count of resumes, when this thread last saw it
    run: Run = field(default_factory=Run)
    evidence: Evidence = field(default_factory=Evidence)
    notes: list[Note] = []
    answer: list[CallFingerprint] = []  # the calls in the answer to its newest step
    trailing: int = 0  # answers at the end of its history, with no message after, that were read
    prefill: Excerpt | None = None  # the last of those
    system_spoke_last: bool = False  # its latest request had a system message in its last turn
    drops_last: bool = False  # its client leaves each request's last message out of the next
    stops: Stops | None = None
    cache: CacheWrites | None = None


class Progress(Struct, omit_defaults=True):
    """What is known of progress beyond one thread. `history/watch.py` keeps it."""

    standstill: Standstill = field(default_factory=Standstill)
    compactions: Compactions | None = None
    resumes: int = 0  # the session's count of resumes, when this record last saw it


class Entry(Struct, omit_defaults=True):
    """One line of a session's timeline: a call, a stop, or an operator's action."""

    at: float
    tokens: int  # the session's total afterwards
    cost: int
    thread: str = ""
    step: int = 0
    model: str = ""
    tools: list[str] = []  # that the answer called
    repeat: bool = False  # the request brought a step with nothing new in it
    guard: Guard = "ok"
    reason: Reason | None = None
    text: str = ""  # the note, the stop's finding, or what the operator did
    status: int = 0  # 0 for an operator's action
    retries: int = 0
    estimated: bool = False
    unpriced: bool = False  # the reason is a limit in dollars, met by a model with no price
    by: str = ""  # the operator's name
    times: int = 1  # refusals that are folded into this entry
    last_at: float | None = None  # of those
    unnoted: bool = False  # a limit was near or reached, but no note went to the model
    ending: Unfinished | None = None


class Claim(Struct, array_like=True):
    """A conversation that named no session, waiting to be recognised by its next request."""

    session: str
    where: str  # its opening, hashed, and how many turns it had
    said: str  # by the user in the last of them, hashed
    continued: bool  # it took over an earlier claim, so its history is no set of examples
    answer: str = ""  # hashed
    opening: Excerpt | None = None  # of that answer's text
    prefill: Excerpt | None = None  # the model's messages with which the request ended
    skipped: int = 0  # turns in its history after the answer by which it was known
    is_own: bool = False  # the proxy wrote that answer


class Origin(Struct, array_like=True):
    """Who was given the call that has some id."""

    session: str  # empty if several were
    root: str
    after: str  # the last answer in that request, hashed


class Pad(Struct, array_like=True):
    """A request's last message, waiting for one that adds to it."""

    session: str
    root: str  # of the scratchpad's first request
    text: Excerpt
    tail: str  # its last characters, hashed
    quote: tuple[int, int, int] | None = None  # its earlier length, and our answer's start and end
    opening: Excerpt | None = None  # of the answer that it got
    answer: Excerpt | None = None
    taken: bool = False  # by a request that has not been answered yet
    reminder: Excerpt | None = None  # a closing line in parentheses, which `text` leaves out


class Booking(Struct, array_like=True, frozen=True):
    """Where a call stands in the ledger."""

    hour: int
    labels: tuple[str, ...]
    over_limit: bool  # it went on past a limit that was not enforced


class Reply(Struct, omit_defaults=True):
    """An answer that the provider keeps, and that a later request may build on."""

    session: str
    client: str = ""
    thread: str = ""
    turns: int = 0  # of that thread's history, before this answer
    text: str = ""  # hashed; empty for the proxy's own answer
    chars: int = 0  # of that text, if the answer holds nothing else
    calls: list[tuple[str, CallFingerprint]] = []  # by hashed call id
    tokens: int = 0  # in the history up to its end, which a request that builds on it pays for
    provisional: tuple[Usage, int | None] | None = None  # charged for a background job, and cost
    booking: Booking | None = None  # of that estimate


def with_request(requests: list[str], id: str) -> list[str]:
    return [*requests, id][-KEPT_REQUESTS:] if id else requests


# A session's records share a prefix, which keeps them on few pages of a SQLite file.
def session_key(session: str) -> str:
    return f"s:{len(session)}:{session}"


def thread_key(session: str, thread: str) -> str:
    return f"{session_key(session)}:t:{thread}"


def subagent_key(session: str, name: str) -> str:
    return f"{session_key(session)}:a:{digest(name)}"


def progress_keys(session: str, own: str, shared: str) -> tuple[str, str]:
    return f"{session_key(session)}:p:{own}", f"p:{shared}"


def client_key(client: str) -> str:
    return f"k:{client}"


def resent_key(request: str) -> str:
    return f"q:{request}"


def entry_key(session: str, number: int) -> str:
    return f"{session_key(session)}:u:{number % TIMELINE_ENTRIES:03}"


def row_key(session: str, row: int) -> str:
    return f"{session_key(session)}:r:{row % THREAD_ROWS:03}"


def claims_key(history: str) -> str:
    return f"c:{history}"


def origin_key(call: str) -> str:
    return f"o:{call}"


def pads_key(beginning: str) -> str:
    return f"p:{beginning}"


def reply_key(answer_id: str) -> str:
    return f"r:{digest(answer_id)}"


def owner_key(conversation_id: str) -> str:
    return f"owner:{digest(conversation_id)}"


def note_key(history: str, answer: str) -> str:
    return f"n:{digest(history, answer)}"


def refusal_key(turn: str) -> str:
    return f"x:{turn}"


def receipt_key(id: str) -> str:
    """A commit that brings a notice writes this, to show later whether it was made."""
    return f"w:{id}"
