"""A job that has ended: its exit code, and how a person goes on after its stop."""

import shlex
from pathlib import Path

from msgspec import Struct

from llmguard_proxy.cli.tally import Tally
from llmguard_proxy.domain import Job, unpriced_model
from llmguard_proxy.sessions.policy.wording import price_remedy
from llmguard_proxy.sessions.standing import Standing
from llmguard_proxy.sessions.state.records import Stop

STOPPED = 3  # the exit code of `run` after a stop
# The proxy ends with the agent, so the way past one of these limits is a new run.
FLAGS = {
    "limits.session_tokens": "a higher --tokens",
    "limits.session_cost_usd": "a higher --cost",
    "limits.run_steps": "a higher --steps",
    "--for": "a longer --for",
    "--until": "a later --until",
}
# The options of `sessions resume`, for the stops that it lifts.
RESUME = {
    "token_budget": ["--add-tokens", "N"],
    "cost_budget": ["--add-cost-usd", "USD"],
    "operator": [],
    "loop": [],
}


class Result(Struct, frozen=True, kw_only=True):
    job: Job
    tally: Tally
    standings: list[Standing]
    at: float
    own_code: int  # the command's
    was_ended: bool  # by us, rather than by itself
    log: Path
    config: Path | None  # as given by --config
    intercepts: bool

    @property
    def main(self) -> Standing:
        """The session that stands for the job: a stopped one, or else the largest."""
        return max(self.standings, key=lambda each: (bool(each.stop), each.session.tokens))

    @property
    def code(self) -> int:
        return STOPPED if self.main.stop else self.own_code

    @property
    def stops(self) -> int:
        return sum(max(each.session.stops, bool(each.stop)) for each in self.standings)


def way_on(stop: Stop, standing: Standing, result: Result) -> str:
    """Say how to go on, now that there is no agent to send a message to."""
    config = ["--config", str(result.config.absolute())] if result.config else []
    if model := unpriced_model(stop.setting):
        return f"To go on, {price_remedy(model, *config)}, and start the job again."
    # A flag beats a profile's limit as it does the main one.
    setting = stop.setting.removeprefix(f"profiles.{standing.rules.profile}.")
    if setting in FLAGS:
        advice = f"To allow more, run it again with {FLAGS[setting]}."
    elif stop.reason == "loop":
        advice = "To go on, run it again with a prompt that says what to try instead."
    elif stop.reason == "operator" and not setting:
        advice = "To go on, run it again."
    elif setting.startswith("limits.") or not standing.way_on:
        advice = f"To allow more, raise {stop.setting} and run it again."
    else:
        advice = f"{standing.way_on} Then run it again."
    if stop.reason not in RESUME or setting.startswith("clients."):
        return advice
    id = standing.session.id
    words = ["llmguard-proxy", "sessions", "resume", *RESUME[stop.reason]]
    words += config
    command = shlex.join([*words, *["--"] * id.startswith("-"), id])
    return f"{advice} `{command}` lifts this session's stop, but starts no agent."
