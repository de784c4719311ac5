"""What a run's loop evidence holds: hashes, counts and tool names. This is a stored format.

A set of hashes is one string, each hash HASH_CHARS long, which keeps it small and quick to search.
"""

from enum import IntEnum

from msgspec import Struct, field

from llmguard_proxy.guards.loops.fingerprints import HASH_CHARS

# The last 200 pairs are remembered, so no longer cycle is found. They are most of the stored size.
REMEMBERED_CHARS = 200 * HASH_CHARS


class Kind(IntEnum):
    """What a call brought. A batch takes the lowest kind among its calls."""

    NEW = 0  # a new result, or new work that went well
    FAILED = 1  # a new call that met an old error, or called a tool that is not there
    REREAD = 2  # seen before, but compaction has taken it from the model since
    STALE = 3


class Step(Struct, array_like=True):
    kind: Kind
    tools: list[str]
    calls: str  # this and the next two are sets of hashes
    pairs: str
    answers: str
    unknown: bool = False  # none of its tools was on offer
    negative: bool = False  # its error may be an answer: "not found", 403, or a quote of the call


class Stall(Struct, omit_defaults=True):
    """What has happened since the last progress, or since the last pause of a wait."""

    steps: int = 0
    stale: int = 0
    pairs: str = ""
    repeats: int = field(default=0, name="laps")  # stale steps already seen within this stall
    repeats_in_row: int = field(default=0, name="again")  # the same, up to the last step


class Wait(Struct, omit_defaults=True):
    count: float = 0
    ticked: bool = field(default=False, name="rose")  # the count has just passed a whole number
    slept: bool = False  # the last pause took real time


class Streak(Struct, array_like=True):
    key: str = ""
    count: int = 0
    last: str = ""  # the latest call's wording


class SameOpening(Struct, array_like=True):
    """Steps in a row whose results begin alike."""

    opening: int = 0  # hashed
    count: int = 0
    stale: int = 0  # stale steps in a row at the end
    unhelpful: int = 0  # steps that got the last one's answer, or an error that begins like it


class ResentEdits(Struct, array_like=True):
    """Old edits sent again, with nothing but repeats and failures between them."""

    count: int = 0  # the edits, and the checks that failed in an old way
    edits: str = ""  # the first two different ones
    failing: bool = False  # the last step was a check that failed


class StoppedSubagents(Struct, array_like=True):
    """Steps that reported a subagent which the proxy had stopped."""

    tool: str  # the tool that gave the first report; empty for a user message
    count: int = 0
    age: int = 0  # steps since the last report


class Stamp(Struct, array_like=True):
    """A short line that every recent result has had, which may be the harness's. All hashed."""

    shape: str
    value: str  # the latest
    sources: str  # the unrelated calls that brought a new value
    absent: int = 0  # steps since it was last seen


class RecurringError(Struct, array_like=True):
    """One error that keeps coming back, whatever happens between."""

    answer: str
    tool: str  # of the latest call that met it, if that was a new one
    wording: str  # of the latest call that met it
    count: int = 1
    age: int = 0  # steps since it last came
    excused: bool = False  # since then a call like it has worked, or something was edited


class Evidence(Struct, omit_defaults=True):
    seen: str = ""  # the run's pairs, oldest first
    compacted: int = field(default=0, name="forgotten")  # length of `seen` at the last compaction
    answers: str = ""  # the latest results
    steps: list[Step] = []  # the stall, and a few steps before it
    stall: Stall = field(default_factory=Stall)
    wait: Wait | None = None
    same_answer: Streak = field(default_factory=Streak, name="echo")  # to reworded calls
    same_view: Streak | None = field(default=None, name="view")  # only a picture changes
    same_opening: SameOpening = field(default_factory=SameOpening, name="rut")
    edits: str = ""  # the latest calls that were edits
    resent: ResentEdits | None = field(default=None, name="replays")
    undone: ResentEdits | None = None  # as `resent`, but news between the edits does not end it
    errors: list[RecurringError] = []
    stamps: list[Stamp] = []
    subagents: StoppedSubagents | None = field(default=None, name="respawns")
    text_only: bool = field(default=False, name="talking")  # the steps call no tool
    has_tools: bool = False  # the thread has been offered or has called one, in any of its runs
    skipped: bool = False  # the last step counts neither for nor against the run

    def for_new_run(self) -> "Evidence":
        """Give empty evidence that keeps what is known of the harness."""
        return Evidence(stamps=self.stamps, has_tools=self.has_tools)


def is_repeat(evidence: Evidence) -> bool:
    """Tell whether the last step brought nothing new."""
    if evidence.skipped or not evidence.steps:
        return False
    return evidence.steps[-1].kind in (Kind.STALE, Kind.FAILED)


def unpack(hashes: str) -> list[str]:
    return [hashes[start : start + HASH_CHARS] for start in range(0, len(hashes), HASH_CHARS)]
