"""What the proxy costs, beside a bare relay and against its targets. Prints Markdown."""

import argparse
import gc
import math
import os
import platform
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import report, rounds, subjects
from benchmarks.agent import Wrong
from benchmarks.probes import PROBES, Bench
from benchmarks.processes import Server, allow_many_connections
from benchmarks.report import DIRECT, Results, Target
from benchmarks.rounds import Load, Round
from benchmarks.subjects import GUARDED, ON_REDIS, SUBJECTS
from benchmarks.workloads import MAIN, WORKLOADS


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    whole = {"subjects": list(SUBJECTS), "workloads": list(WORKLOADS), "probes": list(PROBES)}
    usual = whole | {"subjects": ["floor", *GUARDED], "workloads": list(MAIN)}
    for flag, names in whole.items():
        add(f"--{flag}", nargs="*", choices=names, metavar="NAME", help=", ".join(names))
    add("--all", action="store_true", help="add nginx and LiteLLM, and play every workload on each")
    add("--rounds", type=int, default=5, metavar="N", help="5 by default")
    add("--connections", type=int, default=8, metavar="N", help="8 by default")
    add("--scale", type=float, default=1, metavar="X", help="times the usual work of a round")
    parser.set_defaults(**(whole if parser.parse_args().all else usual))
    args = parser.parse_args()
    if min(args.rounds, args.connections, args.scale) <= 0:
        parser.error("--rounds, --connections and --scale must be above 0")
    return args


async def run(args: argparse.Namespace, folder: Path) -> None:
    """Print each target as it is known, and then the details, even after a failure."""
    print(_conditions(args), report.targets_head(), sep="\n\n", flush=True)
    results: Results = {}
    idle_mib: dict[str, float] = {}
    try:
        async with subjects.mock(folder) as mock:
            async with _started(args, mock, folder) as servers:
                idle_mib = {name: server.memory_mib() for name, server in servers.items()}
                for name in args.workloads:
                    results[name] = await _compare(args, name, servers, mock)
                    _print_rows(report.cost_targets(results, name))
            for name in args.probes:
                _print_rows(await PROBES[name](Bench(mock, folder, args.rounds, args.scale)))
    finally:
        for paragraph in report.details(results, idle_mib):
            print(f"\n{paragraph}")


@asynccontextmanager
async def _started(
    args: argparse.Namespace, mock: Server, folder: Path
) -> AsyncIterator[dict[str, Server]]:
    """Start each subject that has something to play, and let it come to rest."""
    async with AsyncExitStack() as stack:
        servers = {
            subject: await stack.enter_async_context(start(mock.url, folder))
            for subject, start in SUBJECTS.items()
            if subject in args.subjects and any(_load(args, n, subject) for n in args.workloads)
        }
        for server in servers.values():
            await server.at_rest()
        yield servers


async def _compare(
    args: argparse.Namespace, name: str, servers: dict[str, Server], mock: Server
) -> dict[str, list[Round]]:
    """Play all the rounds of one workload, with the subjects taking turns."""
    played: dict[str, list[Round]] = {}
    turns = [(DIRECT, mock), *servers.items()]
    for number in range(args.rounds):
        # Nobody always follows the same neighbour.
        for subject, server in reversed(turns) if number % 2 else turns:
            if load := _load(args, name, subject):
                measured = await _play(load, subject, server, mock, warm=number > 0)
                played.setdefault(subject, []).append(measured)
    return played


def _load(args: argparse.Namespace, name: str, subject: str) -> Load | None:
    workload = WORKLOADS[name]
    requests = workload.litellm_requests if subject == "litellm" else workload.requests
    if not requests or (subject == DIRECT and name not in MAIN):
        return None
    if subject in ON_REDIS and name != "long" and not args.all:
        return None
    return Load(workload, math.ceil(requests * args.scale), args.connections)


async def _play(load: Load, subject: str, server: Server, mock: Server, *, warm: bool) -> Round:
    try:
        if not warm:
            await rounds.warm_up(server, load.workload.style)
        gc.collect()
        return await rounds.play(load, server, mock, guarded=subject in GUARDED)
    except (Wrong, aiohttp.ClientError) as wrong:
        raise Wrong(f"{subject}: {wrong}") from None


def _conditions(args: argparse.Namespace) -> str:
    return (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, load "
        f"{os.getloadavg()[0]:.1f} at the start; Python {platform.python_version()}. "
        f"Connections: {args.connections}. Rounds: {args.rounds}. Scale: {args.scale:g}."
    )


def _print_rows(targets: Iterable[Target]) -> None:
    for target in targets:
        print(report.target_row(target), flush=True)


def main() -> None:
    args = parse()
    allow_many_connections()
    gc.disable()  # a pause of the client's would pass for a subject's latency
    try:
        with tempfile.TemporaryDirectory() as folder:
            uvloop.run(run(args, Path(folder)))
    except Wrong as wrong:
        sys.exit(f"benchmarks: {wrong}")


if __name__ == "__main__":
    main()
