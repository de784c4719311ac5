"""The limits in force for one session: its profile, its added budget and the unlimited switch."""

from msgspec import Struct

from llmguard_proxy.config.models import Daily, Policy, Settings
from llmguard_proxy.domain import picodollars
from llmguard_proxy.guards.budget import Caps
from llmguard_proxy.sessions.caller import default_profile, may_go_unlimited
from llmguard_proxy.sessions.records import Session

LIFTED_BY_UNLIMITED = frozenset({"loops", "budget", "steps", "timeouts", "retries"})


class Rules(Struct, frozen=True):
    profile: str | None
    policy: Policy
    unlimited: bool
    lifted: frozenset[str]
    caps: Caps
    daily: dict[str, Caps]  # by client; "" is all sessions together

    @property
    def max_retries(self) -> int | None:
        return None if "retries" in self.lifted else self.policy.retry.max_retries

    @property
    def idle_seconds(self) -> float | None:
        return None if "timeouts" in self.lifted else self.policy.timeouts.idle

    @property
    def caps_cost(self) -> bool:
        return any(caps.cost is not None for caps in (self.caps, *self.daily.values()))


def rules_for(session: Session, settings: Settings) -> Rules:
    named = session.profile in settings.profiles
    profile = session.profile if named else default_profile(session.client, settings)
    policy = settings.policies[profile]
    unlimited = _is_unlimited(session, settings)
    lifted = LIFTED_BY_UNLIMITED.difference(settings.unlimited.keep) if unlimited else frozenset()
    caps = Caps() if "budget" in lifted else _caps(session, policy)
    return Rules(profile, policy, unlimited, lifted, caps, daily_caps(session.client, settings))


def daily_caps(client: str, settings: Settings) -> dict[str, Caps]:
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
