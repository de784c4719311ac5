"""The limits in force for one session: its profile, its added budget and the unlimited switch."""

from collections.abc import Callable
from operator import attrgetter

from msgspec import Struct

from llmguard_proxy.config.models import Daily, Policy, Settings
from llmguard_proxy.domain import picodollars
from llmguard_proxy.guards.budget import Caps
from llmguard_proxy.sessions.caller import default_profile, may_go_unlimited
from llmguard_proxy.sessions.records import Session

LIFTED_BY_UNLIMITED = frozenset({"loops", "budget", "steps", "timeouts", "retries"})

# All that `rules_for` reads of a session.
_TERMS = attrgetter(
    "client",
    "profile",
    "unlimited_by_operator",
    "unlimited_by_caller",
    "added_tokens",
    "added_cost",
)
MAX_KNOWN = 1024


class Rules(Struct, frozen=True, kw_only=True):
    profile: str | None
    policy: Policy
    unlimited: bool
    lifted: frozenset[str]
    caps: Caps
    daily: dict[str, Caps]  # by client; "" is all sessions together
    caps_cost: bool  # by either of those
    max_retries: int | None
    idle_seconds: float | None


class Rulebook:
    """Few sessions differ in what their rules depend on, so those are worked out once."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._made_from = settings()
        self._known: dict[object, Rules] = {}

    def of(self, session: Session) -> Rules:
        settings, terms = self._settings(), _TERMS(session)
        if settings is self._made_from and terms in self._known:
            return self._known[terms]
        if settings is not self._made_from or len(self._known) > MAX_KNOWN:
            self._made_from, self._known = settings, {}
        return self._known.setdefault(terms, rules_for(session, settings))


def rules_for(session: Session, settings: Settings) -> Rules:
    named = session.profile in settings.profiles
    profile = session.profile if named else default_profile(session.client, settings)
    policy = settings.policies[profile]
    unlimited = _is_unlimited(session, settings)
    lifted = LIFTED_BY_UNLIMITED.difference(settings.unlimited.keep) if unlimited else frozenset()
    caps = Caps() if "budget" in lifted else _caps(session, policy)
    daily = _daily_caps(session.client, settings)
    return Rules(
        profile=profile,
        policy=policy,
        unlimited=unlimited,
        lifted=lifted,
        caps=caps,
        daily=daily,
        caps_cost=any(each.cost is not None for each in (caps, *daily.values())),
        max_retries=None if "retries" in lifted else policy.retry.max_retries,
        idle_seconds=None if "timeouts" in lifted else policy.timeouts.idle,
    )


def _daily_caps(client: str, settings: Settings) -> dict[str, Caps]:
    sections = {"": settings.daily}
    if client in settings.clients:
        sections[client] = settings.clients[client].daily
    return {
        owner: _daily(daily)
        for owner, daily in sections.items()
        if daily.tokens is not None or daily.cost_usd is not None
    }


def keep_seconds(settings: Settings) -> float:
    days = settings.sessions.expire_after_days
    return float("inf") if days is None else days * 86_400


def _is_unlimited(session: Session, settings: Settings) -> bool:
    if session.unlimited_by_operator is not None:
        return session.unlimited_by_operator
    switch, chosen = settings.unlimited, session.unlimited_by_caller
    if chosen is False or not may_go_unlimited(session.client, settings):
        return False
    # A caller's choice lapses when the settings take the right to it away.
    return switch.default or bool(chosen and (switch.allow_header or switch.chat_command))


def _caps(session: Session, policy: Policy) -> Caps:
    tokens, usd = policy.limits.session_tokens, policy.limits.session_cost_usd
    return Caps(
        None if tokens is None else tokens + session.added_tokens,
        None if usd is None else picodollars(usd) + session.added_cost,
        policy.limits.session_calls,
    )


def _daily(daily: Daily) -> Caps:
    return Caps(daily.tokens, None if daily.cost_usd is None else picodollars(daily.cost_usd))
