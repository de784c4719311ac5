"""The limits in force for one session: its profile, its added budget and the unlimited switch."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from llmguard_proxy.config.models import OnLimit, Policy, Settings
from llmguard_proxy.domain import Json, Verdict, picodollars
from llmguard_proxy.guards.accounts import NO_CAPS, Account, Caps, shared_accounts
from llmguard_proxy.guards.deadline import Deadline
from llmguard_proxy.sessions.state.records import Session

LIFTED_BY_UNLIMITED = frozenset({"loops", "budget", "steps", "timeouts", "retries"})
LENIENT: tuple[OnLimit, ...] = ("annotate", "observe")


class Rules(Struct, frozen=True, kw_only=True):
    profile: str | None
    overrides: Json  # the settings that the profile has of its own
    policy: Policy
    unlimited: bool
    lifted: frozenset[str]
    caps: Caps  # of the session's own account
    shared: tuple[Account, ...]
    capped: tuple[Account, ...]  # those of the shared accounts that can stop a call
    caps_cost: bool  # some account has a cap in dollars
    watches_loops: bool
    stops_loops: bool
    deadlines: Sequence[Deadline] = ()  # the earliest first
    max_retries: int | None
    idle_seconds: float | None

    def in_profile(self, verdict: Verdict) -> Verdict:
        """Make a verdict name the profile's setting, wherever that outranks the main one."""
        names = []
        for name in verdict.setting.split(" or "):
            section, _, key = name.partition(".")
            is_own = key in self.overrides.get(section, ())
            names.append(f"profiles.{self.profile}.{name}" if is_own else name)
        return replace(verdict, setting=" or ".join(names))


def rules_for(session: Session, settings: Settings) -> Rules:
    added = session.added_tokens, session.added_cost
    unlimited = is_unlimited(session, settings)
    rules = _rules(settings, session.client, session.user, session.profile, unlimited, added)
    minutes = None if "budget" in rules.lifted else rules.policy.limits.session_minutes
    if session.job or minutes is not None:
        return replace(rules, deadlines=_deadlines(session, minutes))
    return rules


@lru_cache(maxsize=1024)  # Each call needs its rules three times, and most sessions have the same.
def _rules(
    settings: Settings,
    client: str,
    user: str,
    chosen: str | None,
    unlimited: bool,
    added: tuple[int, int],
) -> Rules:
    profile = chosen if chosen in settings.profiles else settings.profile_of(client)
    policy = settings.policies[profile]
    lifted = LIFTED_BY_UNLIMITED.difference(settings.unlimited.keep) if unlimited else frozenset()
    caps = NO_CAPS if "budget" in lifted else _caps(policy, *added)
    shared = shared_accounts(client, user, settings)
    watches_loops = policy.loops.enabled and "loops" not in lifted
    return Rules(
        profile=profile,
        overrides=settings.profiles[profile] if profile else {},
        policy=policy,
        unlimited=unlimited,
        lifted=lifted,
        caps=caps,
        shared=shared,
        capped=tuple(account for account in shared if account.caps != NO_CAPS),
        caps_cost=any(each.cost is not None for each in (caps, *(a.caps for a in shared))),
        watches_loops=watches_loops,
        stops_loops=watches_loops and (policy.loops.on_limit or policy.on_limit) not in LENIENT,
        max_retries=None if "retries" in lifted else policy.retry.max_retries,
        idle_seconds=None if "timeouts" in lifted else policy.timeouts.idle,
    )


def is_unlimited(session: Session, settings: Settings) -> bool:
    if session.unlimited_by_operator is not None:
        return session.unlimited_by_operator
    switch, chosen = settings.unlimited, session.unlimited_by_caller
    # A caller's choice lapses when the settings take the right to it away.
    asked = chosen and (switch.allow_header or switch.chat_command)
    wanted = asked or (switch.default and chosen is not False)
    return bool(wanted) and settings.may_go_unlimited(session.client)


def _deadlines(session: Session, minutes: float | None) -> list[Deadline]:
    job, deadlines = session.job, []
    if job and job.ends is not None:
        deadlines.append(Deadline(job.began, job.ends, job.flag))
    if minutes is not None:
        end = session.created + minutes * 60
        deadlines.append(Deadline(session.created, end, "limits.session_minutes"))
    return sorted(deadlines, key=lambda deadline: deadline.end)


def _caps(policy: Policy, added_tokens: int, added_cost: int) -> Caps:
    tokens, usd = policy.limits.session_tokens, policy.limits.session_cost_usd
    return Caps(
        None if tokens is None else tokens + added_tokens,
        None if usd is None else picodollars(usd) + added_cost,
        policy.limits.session_calls,
    )
