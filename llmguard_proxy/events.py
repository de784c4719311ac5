"""What happened, in the past tense. Metrics, logs, spans and notices are all made from these."""

from collections.abc import Callable
from typing import Literal, get_args

from msgspec import Struct

from llmguard_proxy.domain import Guard, Provider, Reason, Usage, Verdict

Ending = Literal[
    "answered", "provider_error", "unreachable", "broken", "hung_up", "stopped", "refused"
]
# "over_limit" is a stop that `annotate` or `observe` let through.
NoticeKind = Literal[
    "stopped", "over_limit", "share_reached", "suspect", "cache_missing", "waiting", "ended"
]
# Notices about the proxy itself and its upstreams. Their kind is their whole type.
ServiceKind = Literal[
    "upstream.failing",
    "upstream.recovered",
    "store.failing",
    "store.recovered",
    "store.damaged",
    "settings.refused",
]
SERVICE_KINDS: tuple[ServiceKind, ...] = get_args(ServiceKind)
NOTICE_TYPES = (*(f"session.{kind}" for kind in get_args(NoticeKind)), *SERVICE_KINDS)


class Trace(Struct, frozen=True):
    """A call's place in a distributed trace. Its ids are hexadecimal."""

    id: str
    parent: str = ""  # the caller's span; empty if the trace begins with this call
    flags: int = 0  # the caller's, which say whether it is sampled
    state: str = ""  # the caller's `tracestate`


class SpanDetails(Struct, frozen=True, kw_only=True):
    """What a span says of a model call, and the log does not."""

    seconds: float  # from the request's arrival to the call's end
    provider: Provider
    streamed: bool = False
    host: str = ""  # of the upstream
    port: int | None = None
    user: str = ""
    project: str = ""
    response_id: str = ""
    response_model: str = ""
    failed: bool = False  # the provider put an error into an answer whose status is 200


class CallEnded(Struct, frozen=True, kw_only=True):
    """One for each request on a provider's path, whatever became of it."""

    dialect: str  # its NAME, or "other" for a call that is no model call
    upstream: str = ""
    session: str = ""
    thread: str = ""
    client: str = ""
    model: str = ""
    step: int = 0
    status: int = 0  # as sent to the client; 499 if it left before any was
    outcome: Ending = "hung_up"
    guard: Guard = "ok"
    verdict: Verdict | None = None  # behind a guard of "warned", "stopped" or "over-limit"
    error: str = ""  # the code of the proxy's own refusal
    path: str = ""  # of a refused call, without ids
    unread: bool = False  # the body was not JSON of a known shape, and went on unguarded
    unmetered: str = ""  # the path, without ids, of a billable POST whose usage could not be read
    usage: Usage | None = None
    estimated: bool = False
    cost: int | None = None  # picodollars
    cost_estimated: bool = False  # at another model's rates
    retries: int = 0
    upstream_seconds: float | None = None  # all attempts, with the pauses between them
    first_byte_seconds: float | None = None
    own_seconds: float = 0.0  # in the proxy, less the wait behind holds
    request_id: str = ""  # the provider's, of the last attempt
    trace: Trace | None = None
    span: SpanDetails | None = None  # of a model call, while `traces.endpoint` is set


class Retried(Struct, kw_only=True):
    session: str
    upstream: str
    attempt: int
    of: int | None  # None when unlimited
    cause: str  # a status, "connection" or "timeout"
    delay: float


class Noticed(Struct, frozen=True, kw_only=True):
    """Something that people should be told. A session's is raised once, across all replicas."""

    kind: NoticeKind | ServiceKind
    reason: Reason | None = None
    session: str = ""
    upstream: str = ""
    finding: str  # which limit, and how far along, as a sentence
    way_on: str = ""  # how a person lets the work go on, as a sentence
    mode: str = "auto"
    thread: str = ""
    client: str = ""
    user: str = ""  # whose `each_user` cap it is about
    share: float | None = None
    tokens: int = 0  # as the budget counts them
    token_limit: int | None = None
    cost: int | None = None  # picodollars; None if any call had no price
    priced_cost: int = 0  # of the calls that had one
    cost_limit: int | None = None
    unpriced: bool = False  # the limit was met by a model with no price, not by spending
    calls: int = 0
    at: float = 0.0
    due: float = 0.0  # not to be sent before: this keeps one reason's notices a minute apart
    slack_reply_to: str = ""  # CHANNEL/TS
    url: str = ""  # of its page in the console; added when it is sent

    @property
    def of_session(self) -> bool:
        """Whether it is about a session's work, and so has a mode and figures of spend."""
        return self.kind not in SERVICE_KINDS

    @property
    def type(self) -> str:
        return f"session.{self.kind}" if self.of_session else self.kind


class Acted(Struct, kw_only=True):
    """An operator has changed a session or a client."""

    by: str  # a name in admin.tokens; empty for admin.token
    text: str
    session: str = ""
    client: str = ""


class StoreFailed(Struct):
    cause: str  # free of secrets


class StoreHealed(Struct):
    written: int  # calls of the outage that are now in the ledger


class Faulted(Struct):
    """A bug in the proxy, which the call outlived. The error's text may hold content."""

    where: str
    error: BaseException


class Announced(Struct):
    """A sentence for the operator: settings applied or refused, draining, a notice given up."""

    text: str
    level: Literal["info", "warning", "error"] = "info"


class Reloaded(Announced, kw_only=True):
    """The settings were read again, and either applied or refused."""

    refused: bool = False


Event = CallEnded | Retried | Noticed | Acted | StoreFailed | StoreHealed | Faulted | Announced
Report = Callable[[Event], None]
