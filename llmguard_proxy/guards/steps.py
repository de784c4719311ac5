"""The step limit: N calls of a run go through, and the last is asked for a summary."""

from llmguard_proxy.config.models import Limits
from llmguard_proxy.domain import Verdict
from llmguard_proxy.guards.budget import WRAP_UP, Share

SUMMARISE = "Call no more tools. Answer with a summary of what is done and what is left."


def judge(step: int, limits: Limits) -> Verdict | None:
    """`step` counts from 1."""
    limit = limits.run_steps
    if limit is None or step < limit:
        return None
    finding = (
        f"This run has reached its limit of {limit:,} steps."
        if step > limit
        else f"This run has reached the last of its {limit:,} steps."
    )
    return Verdict("step_limit", step > limit, finding, SUMMARISE, "limits.run_steps")


def shares_passed(step: int, limits: Limits) -> list[Share]:
    limit = limits.run_steps
    if limit is None or step >= limit:
        return []
    return [
        Share(f"step_limit:{share}:{limit}", share, _nearing(step, limit))
        for share in sorted(limits.nudge_at)
        if step / limit >= share
    ]


def _nearing(step: int, limit: int) -> Verdict:
    return Verdict("step_limit", False, f"This is step {step:,} of at most {limit:,}.", WRAP_UP)
