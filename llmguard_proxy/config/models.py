"""The settings, with their types and defaults."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SecretStr

OnLimit = Literal["auto", "finish", "reject", "annotate", "observe"]
Kept = Literal["loops", "budget", "steps", "timeouts", "retries"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Listen(Section):
    host: str = "127.0.0.1"
    port: int = 8787
    max_body_mb: float = 64
    drain_seconds: float = 25
    body_seconds: float = 60  # for a request's body to arrive
    max_calls: int = 4096  # in flight at once
    max_buffered_mb: float = 256  # all bodies held in memory together


class Upstream(Section):
    base_url: str
    request_usage: bool = True
    ca_file: Path | None = None
    api_key: SecretStr | None = None


class Limits(Section):
    session_tokens: int | None = 20_000_000
    cached_weight: float = 0.1
    session_cost_usd: float | None = None
    session_calls: int | None = None
    run_steps: int | None = 1000
    nudge_at: tuple[float, ...] = (0.7, 0.9)


class Loops(Section):
    enabled: bool = True
    on_limit: OnLimit | None = None
    window: int = 30
    warn_at: int | None = 5
    stop_at: int | None = 8
    breaker_at: int | None = 10
    wait_stop_at: int | None = 60
    allow_progress: bool = True
    ignore_tools: tuple[str, ...] = ()


class Retry(Section):
    max_retries: int | None = 3
    base_delay: float = 0.5
    max_delay: float = 30


class Timeouts(Section):
    connect: float | None = 10
    idle: float | None = 900
    queue: float | None = 300


class Unlimited(Section):
    default: bool = False
    allow_header: bool = True
    chat_command: bool = False
    keep: tuple[Kept, ...] = ()


class Sessions(Section):
    headers: tuple[str, ...] = ("x-session-id", "x-claude-code-session-id", "session-id")
    expire_after_days: float | None = 30


class Daily(Section):
    tokens: int | None = None
    cost_usd: float | None = None


class Client(Section):
    key: SecretStr
    profile: str | None = None
    daily: Daily = Daily()
    allow_unlimited: bool = False


class Price(Section):
    input: float
    output: float
    cached_input: float | None = None  # None: as input
    cache_write: float | None = None


class Storage(Section):
    url: str | None = None
    on_failure: Literal["allow", "reject"] = "allow"


class Slack(Section):
    webhook_url: SecretStr | None = None
    bot_token: SecretStr | None = None
    channel: str | None = None
    api_url: str = "https://slack.com/api/"


class Webhook(Section):
    url: SecretStr | None = None
    secret: SecretStr | None = None


class Notify(Section):
    at: tuple[float, ...] = (0.9,)
    slack: Slack = Slack()
    webhook: Webhook = Webhook()


class Admin(Section):
    token: SecretStr | None = None


class Policy(Section):
    """The settings that a profile can override."""

    on_limit: OnLimit = "auto"
    limits: Limits = Limits()
    loops: Loops = Loops()
    retry: Retry = Retry()
    timeouts: Timeouts = Timeouts()


class Settings(Policy):
    listen: Listen = Listen()
    upstreams: dict[str, Upstream] = {
        "openai": Upstream(base_url="https://api.openai.com/v1"),
        "anthropic": Upstream(base_url="https://api.anthropic.com"),
        "gemini": Upstream(base_url="https://generativelanguage.googleapis.com"),
    }
    unlimited: Unlimited = Unlimited()
    profile: str | None = None
    profiles: dict[str, dict[str, Any]] = {
        "strict": {"limits": {"session_tokens": 15_000, "cached_weight": 1, "run_steps": 60}}
    }
    sessions: Sessions = Sessions()
    daily: Daily = Daily()
    clients: dict[str, Client] = {}
    prices: dict[str, Price] = {}
    store: Storage = Storage()
    notify: Notify = Notify()
    admin: Admin = Admin()

    @cached_property
    def policies(self) -> dict[str | None, Policy]:
        """Each profile laid over the base settings; None is the base alone."""
        base = self.model_dump(include=set(Policy.model_fields))
        named = {name: merge(base, overrides) for name, overrides in self.profiles.items()}
        return {name: Policy.model_validate(data) for name, data in {None: base, **named}.items()}


def merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both else value
    return merged
