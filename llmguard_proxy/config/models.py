"""The settings, with their types, defaults and descriptions.

`config init` writes config.yaml from these, so a description is also that line's comment.
"""

from functools import cached_property
from typing import Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from llmguard_proxy.config import strictness
from llmguard_proxy.config.trees import merge, pick
from llmguard_proxy.config.values import (
    Amount,
    Count,
    File,
    HeaderName,
    Headers,
    HttpUrl,
    Keys,
    Port,
    Positive,
    Repeats,
    Secret,
    SecretUrl,
    Shares,
    StoreUrl,
    Text,
    Tries,
    Weight,
    Zone,
    as_hash,
)
from llmguard_proxy.domain import bare_name
from llmguard_proxy.events import NOTICE_TYPES

OnLimit = Literal["auto", "finish", "reject", "ask", "annotate", "observe"]
Suspect = Literal["notify", "stop", "ignore"]
Kept = Literal["loops", "budget", "steps", "timeouts", "retries"]

_WINDOW, _WARN_AT = 30, 5


def _setting(default: Any, description: str, *, shown: bool = True) -> Any:
    """Declare a field. A default of `...` makes it required."""
    return Field(default, description=description, repr=shown)


def _conflict(key: tuple[str, ...], why: str) -> PydanticCustomError:
    """Make the error for a value that conflicts with others. `key` starts at its section."""
    return PydanticCustomError("conflict", "{why}", {"key": key, "why": why})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @field_validator("on_limit", "on_failure", "suspect", mode="before", check_fields=False)
    @classmethod
    def _in_any_case(cls, choice: object) -> object:
        return choice.strip().lower() if isinstance(choice, str) else choice


class Listen(Section):
    host: Text = _setting("127.0.0.1", "The address to listen on. Needs a restart.")
    port: Port = _setting(8787, "0 picks a free port. Needs a restart.")
    max_body_mb: Positive = _setting(64.0, "A larger request, sent or decoded, gets 413.")
    unready_seconds: Amount = _setting(0.0, "At shutdown, how long to be not ready but serve.")
    drain_seconds: Amount = _setting(25.0, "How long calls in flight get at shutdown.")
    body_seconds: Positive = _setting(60.0, "How long a request's body gets to arrive.")
    max_calls: Count = _setting(4096, "Calls in flight at once.")
    max_buffered_mb: Positive = _setting(256.0, "All bodies held in memory together.")


class Upstream(Section):
    base_url: HttpUrl = _setting(
        ..., "The base URL that your SDK used before the proxy.", shown=False
    )
    request_usage: bool = _setting(True, "Ask for usage in streams where the client did not.")
    ca_file: File | None = _setting(None, "Certificates to trust, in PEM.")
    api_key: Secret | None = _setting(None, "The provider's key. Only together with clients.")
    key_header: HeaderName | None = _setting(
        None, "The header that carries api_key. null is the API's usual one."
    )
    free: bool = _setting(False, "Its calls cost no dollars, as at a local server.")


class Limits(Section):
    session_tokens: Count | None = _setting(20_000_000, "Input plus output tokens of a session.")
    cached_weight: Weight = _setting(0.1, "The weight of a cached input token in the budget.")
    session_cost_usd: Positive | None = _setting(None, "Dollars that a session may spend.")
    session_calls: Count | None = _setting(None, "Model calls of a session.")
    session_minutes: Positive | None = _setting(None, "Minutes from a session's first call.")
    session_subagents: Count | None = _setting(None, "Subagents that a session may start.")
    run_steps: Count | None = _setting(1000, "Model calls for one request from the user.")
    nudge_at: Shares = _setting(
        (0.7, 0.9), "How full a limit is when the model is asked to wrap up."
    )


class Loops(Section):
    enabled: bool = _setting(True, "Whether to look for loops.")
    on_limit: OnLimit | None = _setting(None, "For loops alone. null follows the main on_limit.")
    window: Repeats = _setting(_WINDOW, "Steps looked at. Widens to fit the three counts below.")
    warn_at: Repeats | None = _setting(_WARN_AT, "The repeat that brings a note to the model.")
    stop_at: Repeats | None = _setting(8, "The repeat that is stopped.")
    breaker_at: Repeats | None = _setting(10, "The same for one call and result, in any order.")
    wait_stop_at: Count | None = _setting(60, "The same for a deliberate wait, one a minute.")
    allow_progress: bool = _setting(True, "false counts every repeat, whatever came back.")
    suspect: Suspect = _setting("notify", "Work that only looks stuck: notify, stop or ignore.")
    reply_repeat_chars: Count | None = _setting(
        48_000, "A streamed reply that has only repeated itself for this long is cut."
    )
    ignore_tools: tuple[Text, ...] = _setting((), "Tools whose calls never count.")

    def ignores(self, tool: str) -> bool:
        return tool in self.ignore_tools or bare_name(tool) in self.ignore_tools

    @model_validator(mode="after")
    def _warn_before_stop(self) -> Self:
        # A `warn_at` up to its default always passes, so that `stop_at: 3` works alone.
        if self.warn_at and self.stop_at and self.warn_at > max(self.stop_at, _WARN_AT):
            raise _conflict(("warn_at",), f"must not be above stop_at, which is {self.stop_at}")
        return self

    @model_validator(mode="after")
    def _fit_window(self) -> Self:
        """Widen the window to the largest repeat count, or refuse one that was set too small."""
        needed = max(self.warn_at or 0, self.stop_at or 0, self.breaker_at or 0)
        if self.window < min(needed, _WINDOW):
            why = f"must be at least {needed}, the largest of warn_at, stop_at and breaker_at"
            raise _conflict(("window",), why)
        object.__setattr__(self, "window", max(self.window, needed))
        return self


class Retry(Section):
    max_retries: Tries | None = _setting(3, "For one call. 0 never retries; null never gives up.")
    base_delay: Amount = _setting(0.5, "Seconds before the first retry; then it doubles.")
    max_delay: Amount = _setting(30.0, "The longest pause, in seconds.")
    patience: Amount = _setting(0.0, "Seconds that a call waits out an outage or a usage limit.")


class Timeouts(Section):
    connect: Positive | None = _setting(10.0, "Seconds to reach the provider.")
    idle: Positive | None = _setting(900.0, "Seconds of silence from the provider.")
    queue: Amount | None = _setting(300.0, "Seconds that a call waits behind holds.")
    ask: Positive | None = _setting(3600.0, "Seconds that a call waits for a person.")


class Unlimited(Section):
    default: bool = _setting(False, "Whether sessions are unlimited unless told otherwise.")
    allow_header: bool = _setting(True, "Whether X-Agent-Unlimited may switch it.")
    chat_command: bool = _setting(False, "Whether a user's /unlimited message may switch it.")
    keep: tuple[Kept, ...] = _setting((), "Which stay: loops, budget, steps, timeouts, retries.")


class Sessions(Section):
    headers: tuple[HeaderName, ...] = _setting(
        ("x-session-id", "x-claude-code-session-id", "session-id"),
        "Headers that name a session, after X-Agent-Session and /s/ID.",
    )
    expire_after_days: Positive | None = _setting(30.0, "Idle days until a session is forgotten.")


class Cap(Section):
    tokens: Count | None = _setting(None, "Tokens in one such period.")
    cost_usd: Positive | None = _setting(None, "Dollars in one such period.")


class EachUser(Section):
    daily: Cap = _setting(Cap(), "Caps on each user's day.")
    monthly: Cap = _setting(Cap(), "Caps on each user's month.")


class Client(Section):
    key: Keys = _setting(..., "Its API key, or sha256:HEX of that. A list gives it several.")
    team: Text | None = _setting(None, "A label under which its spend is summed.")
    profile: Text | None = _setting(None, "The profile of its sessions.")
    models: tuple[Text, ...] = _setting((), "The models that it may call, as globs. Empty: all.")
    max_calls: Count | None = _setting(None, "Its calls in flight at once. Further ones wait.")
    hourly: Cap = _setting(Cap(), "Caps on all its sessions together, in one hour.")
    daily: Cap = _setting(Cap(), "The same in one day.")
    monthly: Cap = _setting(Cap(), "The same in one calendar month.")
    each_user: EachUser = _setting(EachUser(), "Caps on each X-Agent-User that it sends.")
    allow_unlimited: bool = _setting(False, "Whether it may switch unlimited mode on.")


class Price(Section):
    input: Amount = _setting(..., "Dollars for a million input tokens.")
    output: Amount = _setting(..., "Dollars for a million output tokens.")
    cached_input: Amount | None = _setting(None, "The same, read from the cache. null: as input.")
    cache_write: Amount | None = _setting(None, "The same, written to the cache. null: as input.")
    cache_write_1h: Amount | None = _setting(
        None, "The same, written for an hour. null: as cache_write."
    )


class Spend(Section):
    keep_days: Positive | None = _setting(400.0, "Days for which the ledger keeps an hour's spend.")

    @property
    def keep_seconds(self) -> float:
        return float("inf") if self.keep_days is None else self.keep_days * 86_400


class Storage(Section):
    url: StoreUrl | None = _setting(
        None, "A file or redis:// URL. null: the state folder. Needs a restart.", shown=False
    )
    on_failure: Literal["allow", "reject"] = _setting(
        "allow", "While the store is down: allow calls, or reject them with 503."
    )


class Slack(Section):
    webhook_url: SecretUrl | None = _setting(None, "An incoming webhook.")
    bot_token: Secret | None = _setting(None, "A bot's token, which lets notices share a thread.")
    channel: Text | None = _setting(None, "Where the bot posts. Put a #name in quotes.")
    api_url: HttpUrl = _setting("https://slack.com/api/", "Slack's Web API.")

    @model_validator(mode="after")
    def _bot_has_channel(self) -> Self:
        if self.bot_token and not self.channel:
            raise _conflict(("bot_token",), "needs a channel beside it (put a #name in quotes)")
        return self


class Webhook(Section):
    url: SecretUrl | None = _setting(None, "Where notices are posted as JSON.")
    secret: Secret | None = _setting(None, "Signs them, as Standard Webhooks specifies.")


class Notify(Section):
    at: Shares = _setting((0.9,), "How full a budget is when a notice goes out.")
    mute: tuple[Text, ...] = _setting((), "Types of notice that go only to the log.")
    slack: Slack = _setting(Slack(), "By webhook or by bot.")
    webhook: Webhook = _setting(Webhook(), "For any other service.")

    @model_validator(mode="after")
    def _mute_known_types(self) -> Self:
        if not set(self.mute) <= set(NOTICE_TYPES):
            raise _conflict(("mute",), f"may list only {', '.join(NOTICE_TYPES)}")
        return self


class Admin(Section):
    token: Secret | None = _setting(None, "null generates one, in the file admin-token.")
    tokens: dict[str, Secret] = _setting({}, "Further tokens, each under its operator's name.")
    public_url: HttpUrl | None = _setting(None, "Where people reach the proxy; notices link to it.")

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        owners = {self.token: "admin.token"}
        for name, token in self.tokens.items():
            if (owner := owners.setdefault(token, name)) != name:
                raise _conflict(("tokens", name), f"must differ from the token of {owner}")
        return self

    @model_validator(mode="after")
    def _link_holds_no_secret(self) -> Self:
        url = urlsplit(self.public_url or "")
        if "@" in url.netloc or url.query or url.fragment:
            raise _conflict(("public_url",), "must have no user, password, query or fragment")
        return self


class Tracing(Section):
    endpoint: HttpUrl | None = _setting(
        None, "A receiver of OTLP over HTTP. Needs a restart.", shown=False
    )
    headers: Headers = _setting({}, "Sent with the spans, such as a key. Needs a restart.")


class Policy(Section):
    """The settings that a profile can override."""

    on_limit: OnLimit = _setting(
        "auto", "At a limit: auto, finish, reject, ask, annotate or observe."
    )
    limits: Limits = _setting(Limits(), "What a session may spend.")
    loops: Loops = _setting(Loops(), "When an agent counts as stuck.")
    retry: Retry = _setting(Retry(), "When the provider fails.")
    timeouts: Timeouts = _setting(Timeouts(), "How long to wait.")

    def is_within(self, other: "Policy") -> bool:
        """Whether this is no looser than `other` in any guard."""
        return strictness.is_within(self, other)


_POLICIES = TypeAdapter(dict[str, Policy])
_UPSTREAMS = {
    "openai": Upstream(base_url="https://api.openai.com/v1"),
    "anthropic": Upstream(base_url="https://api.anthropic.com"),
    "gemini": Upstream(base_url="https://generativelanguage.googleapis.com"),
}
_PROFILES = {
    "strict": {"limits": {"session_tokens": 15_000, "cached_weight": 1.0, "run_steps": 60}}
}
# Users had profiles of this name before it was built in, so theirs replaces it whole.
_OVERNIGHT = {"overnight": {"loops": {"suspect": "stop"}, "retry": {"patience": 21_600}}}


class Settings(Policy):
    listen: Listen = _setting(Listen(), "The proxy's own socket.")
    upstreams: dict[str, Upstream] = _setting(_UPSTREAMS, "Providers. /u/NAME picks one by name.")
    unlimited: Unlimited = _setting(Unlimited(), "The switch that lifts a session's guards.")
    profile: Text | None = _setting(None, "The profile of sessions that name no other.")
    profiles: dict[str, dict[str, Any]] = _setting(
        _PROFILES | _OVERNIGHT, "Sets of guard settings that a session can pick by name."
    )
    sessions: Sessions = _setting(Sessions(), "How sessions are named, and how long they last.")
    hourly: Cap = _setting(Cap(), "Caps on all sessions together in one hour, in every mode.")
    daily: Cap = _setting(Cap(), "The same in one day.")
    monthly: Cap = _setting(Cap(), "The same in one calendar month.")
    timezone: Zone = _setting("UTC", "Where days and months begin, such as Europe/Berlin.")
    clients: dict[str, Client] = _setting({}, "Who may call. With none, anyone may.")
    prices: dict[str, Price] = _setting({}, "Your own prices, by model. A name may be a glob.")
    spend: Spend = _setting(Spend(), "The ledger that the spend command reads.")
    store: Storage = _setting(Storage(), "Where sessions are kept.")
    notify: Notify = _setting(Notify(), "Who is told of every stop.")
    admin: Admin = _setting(Admin(), "The admin API and the console.")
    traces: Tracing = _setting(Tracing(), "An OpenTelemetry span for each model call.")

    def __hash__(self) -> int:
        """Hash by identity, so that a cache tells one version of the settings from the next."""
        return id(self)

    @cached_property
    def policies(self) -> dict[str | None, Policy]:
        """Each profile laid over the base settings; None is the base alone."""
        base = self.model_dump(include=set(Policy.model_fields))
        named = {name: merge(base, overrides) for name, overrides in self.profiles.items()}
        return {name: Policy.model_validate(data) for name, data in [(None, base), *named.items()]}

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @cached_property
    def key_owners(self) -> dict[str, str]:
        """The clients' names, by the hash of each of their keys."""
        return {as_hash(key): name for name, client in self.clients.items() for key in client.key}

    def of_guards(self) -> dict[str, Any]:
        """Give the settings that decide a session's stops, where they are not the defaults."""
        names = {*Policy.model_fields, "profile", "profiles", "unlimited"}
        return self.model_dump(mode="json", include=names, exclude_defaults=True)

    def team_of(self, client: str) -> str:
        return (self.clients[client].team if client in self.clients else None) or ""

    def profile_of(self, client: str) -> str | None:
        """Name the profile of this client's sessions, unless they pick another."""
        return (self.clients[client].profile if client in self.clients else None) or self.profile

    def may_go_unlimited(self, client: str) -> bool:
        return client not in self.clients or self.clients[client].allow_unlimited

    @field_validator("upstreams", "profiles", mode="before")
    @classmethod
    def _over_built_in(cls, given: object, info: ValidationInfo) -> object:
        upstreams = {name: upstream.model_dump() for name, upstream in _UPSTREAMS.items()}
        if not isinstance(given, dict):
            return given
        if info.field_name == "upstreams":
            return merge(upstreams, given)
        return merge(_PROFILES | ({} if "overnight" in given else _OVERNIGHT), given)

    @field_validator("profiles")
    @classmethod
    def _typed_profiles(cls, profiles: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Validate each profile as merged over the base settings, and keep only its own keys."""
        base = Policy.model_construct(**info.data).model_dump()
        laid = {name: merge(base, overrides) for name, overrides in profiles.items()}
        return pick(_POLICIES.dump_python(_POLICIES.validate_python(laid)), profiles)

    @model_validator(mode="after")
    def _profiles_exist(self) -> Self:
        named = {("clients", name, "profile"): each.profile for name, each in self.clients.items()}
        for key, profile in [(("profile",), self.profile), *named.items()]:
            if profile is not None and profile not in self.profiles:
                raise _conflict(key, f"must be a name under profiles: {', '.join(self.profiles)}")
        return self

    @model_validator(mode="after")
    def _keys_are_guarded(self) -> Self:
        for name, upstream in self.upstreams.items():
            if upstream.api_key and not self.clients:
                why = "needs clients, or anyone who can reach the proxy could spend on it"
                raise _conflict(("upstreams", name, "api_key"), why)
        return self

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        owners: dict[str, str] = {}
        for name, client in self.clients.items():
            for entry in client.key:
                if (owner := owners.setdefault(as_hash(entry), name)) != name:
                    why = f"must differ from the key of {owner}"
                    raise _conflict(("clients", name, "key"), why)
        return self
