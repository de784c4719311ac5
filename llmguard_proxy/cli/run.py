"""`llmguard-proxy run -- CMD`: one agent, one session, and a proxy that lasts as long as it."""

import argparse
import asyncio
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from llmguard_proxy.app import App, running
from llmguard_proxy.cli import account, flags, intercept, report_file, terminal
from llmguard_proxy.cli.ending import Ending, Watch
from llmguard_proxy.cli.job import RUN_VARIABLE, add_job_flags, environment, job_of
from llmguard_proxy.cli.launch import prepare
from llmguard_proxy.cli.launch.descendants import Descendants, adopting_orphans
from llmguard_proxy.cli.launch.logfile import log_file, open_log
from llmguard_proxy.cli.launch.process import Agent, signals_to
from llmguard_proxy.cli.result import Result
from llmguard_proxy.cli.tally import Tally
from llmguard_proxy.cli.terminal import say
from llmguard_proxy.cli.unguarded import warn_if_quiet
from llmguard_proxy.config.load import find_file, load
from llmguard_proxy.config.models import Settings
from llmguard_proxy.config.trees import merge
from llmguard_proxy.domain import Job, Json, UserError
from llmguard_proxy.sessions.standing import Standing
from llmguard_proxy.store.interface import StoreError

Overrides = list[tuple[str, object]]

CANNOT_START, NOT_FOUND = 126, 127  # as in a shell
LIMITS = {"tokens": "session_tokens", "cost": "session_cost_usd", "steps": "run_steps"}
# `run` takes a free port, since `serve` may be using the one in the settings.
OWN_SOCKET = [("listen.host", "127.0.0.1"), ("listen.port", 0)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- CMD [ARG ...]"
    parser.epilog = "The exit code is the agent's own, or 3 after a stop."
    parser.add_argument("--tokens", metavar="N", help="stop after this many tokens, such as 2M")
    parser.add_argument("--cost", metavar="USD", help="stop after this many dollars")
    parser.add_argument("--steps", metavar="N", help="allow this many model calls for a prompt")
    add_job_flags(parser)
    intercept.add_flag(parser)
    parser.add_argument("--report", type=Path, metavar="F", help="write the account here, as JSON")
    flags.add_serve_flags(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD", help="the agent")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UserError("run needs a command, as in: llmguard-proxy run -- claude -p hello")
    if args.report:
        report_file.check_writable(args.report)
    program = shutil.which(command[0])
    if program is None and not Path(command[0]).is_file():
        return _cannot_run(command[0], "there is no such command", NOT_FOUND)
    return flags.run_loop(_guard([program or command[0], *command[1:]], args))


async def _guard(command: Sequence[str], args: argparse.Namespace) -> int:
    session, began = f"run-{secrets.token_hex(4)}", time.time()
    tally, log = Tally(session), log_file(session)
    async with AsyncExitStack() as stack:
        only = await flags.start_mock(stack) if args.mock else args.upstream
        settings = _settings(args, {}, only)
        write_log = stack.enter_context(open_log(log, settings.sessions.expire_after_days))
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="llmguard-run-")))
        app = await stack.enter_async_context(running(settings, write_log, tally))
        launch = prepare(command, f"{app.url}/s/{session}", scratch)
        app.apply(_settings(args, launch.upstreams, only))
        launch.variables = environment(launch.variables, session, app.settings)
        job = app.proxy.job = job_of(args, command[0], app.settings, began)
        if intercepts := args.intercept:
            await stack.enter_async_context(
                intercept.intercepting(app, session, launch.variables, scratch, diverted=bool(only))
            )
        await app.gate.pricer.list.loaded()  # or the agent's first call would wait for it
        agent = Agent(adopts=args.end_on_stop or job.ends is not None)
        descendants = Descendants(RUN_VARIABLE, session) if agent.adopts else None
        with (
            signals_to(agent),
            terminal.modes_kept(),
            adopting_orphans() if agent.adopts else nullcontext(),
        ):
            try:
                agent.start(launch)
            except OSError as error:
                return _cannot_run(launch.program, str(error.strerror).lower(), CANNOT_START)
            warning = asyncio.create_task(warn_if_quiet(app, tally, intercepts=intercepts))
            code, ending, was_ended = await _see_out(agent, descendants, Watch(app, tally))
            warning.cancel()
        await app.drain()
        result = Result(
            job=job,
            tally=tally,
            standings=await _final_standings(app, tally, job, ending),
            at=time.time(),
            own_code=code,
            was_ended=was_ended,
            log=log,
            config=args.config,
            intercepts=intercepts,
        )
        app.report(account.ended_notice(result))
        if args.report:
            report_file.write_report(result, args.report)
        account.give_account(result)
    return result.code


async def _see_out(
    agent: Agent, descendants: Descendants | None, watch: Watch
) -> tuple[int, Ending | None, bool]:
    """Wait for the command. Give its exit code, the stop that ended the job, and if we ended it."""
    exited = asyncio.create_task(asyncio.to_thread(agent.wait))
    if descendants is None:
        return await exited, None, False
    over = asyncio.create_task(watch.until_over())
    await asyncio.wait([exited, over], return_when=asyncio.FIRST_COMPLETED)
    if over.done():
        over.result()
    else:
        over.cancel()
        await watch.look()
    was_ended = not exited.done()
    if watch.ending and (left := await asyncio.to_thread(descendants.end, agent.pid)):
        say(f"warning: cannot end these processes: {', '.join(map(str, left))}.")
    return await exited, watch.ending, was_ended


async def _final_standings(
    app: App, tally: Tally, job: Job, ending: Ending | None
) -> list[Standing]:
    """Record the stop that ended the job, and give it in the account even if the store is down."""
    if ending is None:
        return await tally.standings(app)
    with suppress(StoreError):
        await app.operator.end_job(ending.session, job, ending.stop)
    return [
        replace(each, stop=ending.stop) if each.session.id == ending.session else each
        for each in await tally.standings(app)
    ]


def _settings(args: argparse.Namespace, upstreams: Mapping[str, str], only: str | None) -> Settings:
    """Load the settings with the agent's `upstreams`, or with `only` in place of them all."""
    file = find_file(args.config, local=False)
    given: Overrides = [*OWN_SOCKET]
    for name, url in upstreams.items():
        given.append((f"upstreams.{name}.base_url", only or url))
        given.append((f"upstreams.{name}.api_key", None))  # the file's is for another server
    given += flags.upstream_overrides(only) if only else []
    given += flags.overrides(args)
    return load(file, given + _limits(args, load(file, given).profiles))


def _limits(args: argparse.Namespace, profiles: Mapping[str, Json]) -> Overrides:
    """Turn the limit flags into settings that beat every profile and `unlimited.default`."""
    typed = {key: getattr(args, flag) for flag, key in LIMITS.items()}
    limits = {key: value for key, value in typed.items() if value is not None}
    if not limits:
        return []
    return [
        ("limits", limits),
        ("profiles", {name: merge(own, {"limits": limits}) for name, own in profiles.items()}),
        ("unlimited.default", bool(args.unlimited)),
    ]


def _cannot_run(program: str, why: str, code: int) -> int:
    say(f"cannot run {program}: {why}.")
    return code
