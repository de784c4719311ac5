"""Compares two policies, since a client may pick only a profile that is no looser than its own."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmguard_proxy.config.models import OnLimit, Policy, Section

_LIMITS = (
    "session_tokens",
    "session_cost_usd",
    "session_minutes",
    "session_calls",
    "session_subagents",
    "run_steps",
)
_LOOP_LIMITS = ("warn_at", "stop_at", "breaker_at", "wait_stop_at", "reply_repeat_chars")


def is_within(ours: "Policy", theirs: "Policy") -> bool:
    return (
        _firmness(ours.on_limit) >= _firmness(theirs.on_limit)
        and _at_most(ours.limits, theirs.limits, *_LIMITS)
        and ours.limits.cached_weight >= theirs.limits.cached_weight
        and _at_most(ours.retry, theirs.retry, "max_retries")
        and _at_most(ours.timeouts, theirs.timeouts, "connect", "idle", "queue")
        and (not theirs.loops.enabled or _catches_as_many_loops(ours, theirs))
    )


def _catches_as_many_loops(our_policy: "Policy", their_policy: "Policy") -> bool:
    ours, theirs = our_policy.loops, their_policy.loops
    our_mode = ours.on_limit or our_policy.on_limit
    their_mode = theirs.on_limit or their_policy.on_limit
    return (
        ours.enabled
        and _firmness(our_mode) >= _firmness(their_mode)
        and _at_most(ours, theirs, *_LOOP_LIMITS)
        and (ours.suspect == "stop" or theirs.suspect in (ours.suspect, "ignore"))
        and ours.window >= theirs.window
        and ours.allow_progress <= theirs.allow_progress
        and set(ours.ignore_tools) <= set(theirs.ignore_tools)
    )


def _firmness(mode: "OnLimit") -> int:
    """Rank a mode. All those that keep a call from the provider rank alike."""
    return {"observe": 0, "annotate": 1}.get(mode, 2)


def _at_most(ours: "Section", theirs: "Section", *limits: str) -> bool:
    """Say whether each of our limits is at most theirs. None is no limit."""
    pairs = ((getattr(ours, limit), getattr(theirs, limit)) for limit in limits)
    return all(cap is None or (own is not None and own <= cap) for own, cap in pairs)
