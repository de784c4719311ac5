"""What makes a command a job: its name, its end in time, and its mark in the environment."""

import argparse
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path

from llmguard_proxy.cli.flags import read_as
from llmguard_proxy.config import values
from llmguard_proxy.config.models import Policy, Settings
from llmguard_proxy.config.places import admin_tokens
from llmguard_proxy.domain import Job, storable

RUN_VARIABLE = "LLMGUARD_RUN"
# Without this, Claude Code leaves a waiting call every ten minutes, in spite of the keep-alives.
PATIENT_CLAUDE = {"CLAUDE_ENABLE_STREAM_WATCHDOG": "0"}


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--for",
        dest="seconds",
        type=read_as(values.Duration),
        metavar="TIME",
        help="end the job after this long, such as 45m or 8h",
    )
    add(
        "--until",
        type=read_as(values.TimeOfDay),
        metavar="HH:MM",
        help="end the job at this local time",
    )
    add(
        "--end-on-stop",
        action="store_true",
        help="end the command at a stop that no new message lifts; --for and --until imply it",
    )
    add("--name", type=read_as(values.Text), help="the job's name (the program's and the folder's)")


def job_of(args: argparse.Namespace, program: str, settings: Settings, began: float) -> Job:
    """Describe the job. Its default name leaves out the arguments, which may hold a prompt."""
    project = Path.cwd().name
    name = args.name or Path(program).name + (f" in {project}" if project else "")
    ends = [(began + args.seconds, "--for")] if args.seconds else []
    ends += [(next_time(args.until, began), "--until")] if args.until else []
    end, flag = min(ends) if ends else (None, "")
    return Job(storable(name), storable(project), began, end, flag, settings.of_guards())


def next_time(wanted: time, now: float) -> float:
    """Find when the local clock next shows this time.

    A time that daylight saving repeats comes twice. One that it skips comes as much later.
    """
    moments = []
    for days in range(3):
        local = datetime.combine(date.fromtimestamp(now) + timedelta(days), wanted)
        first = local.timestamp()
        moments += [first, max(first, local.replace(fold=1).timestamp())]
    return min(moment for moment in moments if moment > now)


def environment(variables: Mapping[str, str], session: str, settings: Settings) -> dict[str, str]:
    """Mark the command's environment as a job's, and take the admin tokens out of it."""
    tokens = admin_tokens(settings).values()
    kept = {
        name: value
        for name, value in variables.items()
        if name.upper().partition("__")[0] != "LLMGUARD_ADMIN" and value.strip() not in tokens
    }
    # Any command gets it, since a script passes it on. The user's own value wins.
    defaults = PATIENT_CLAUDE if _calls_may_wait(settings.policies[settings.profile]) else {}
    return defaults | kept | {RUN_VARIABLE: session}


def _calls_may_wait(policy: Policy) -> bool:
    return policy.retry.patience > 0 or "ask" in (policy.on_limit, policy.loops.on_limit)
