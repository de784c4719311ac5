"""What the proxy costs, beside a bare relay, nginx and LiteLLM. Prints Markdown."""

import argparse
import gc
import math
import os
import platform
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import report, rounds, subjects
from benchmarks.agent import Wrong
from benchmarks.probes import PROBES, Bench
from benchmarks.processes import Server, allow_many_connections
from benchmarks.report import DIRECT, Results
from benchmarks.rounds import Load
from benchmarks.subjects import GUARDED, SUBJECTS
from benchmarks.workloads import MAIN, WORKLOADS


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    whole = {"subjects": list(SUBJECTS), "workloads": list(WORKLOADS), "probes": list(PROBES)}
    quick = {"subjects": ["floor", "proxy"], "workloads": list(MAIN), "probes": []}
    for flag, names in whole.items():
        add(f"--{flag}", nargs="*", choices=names, metavar="NAME", help=", ".join(names))
    add("--quick", action="store_true", help="only the floor and the proxy, on the main workloads")
    add("--rounds", type=int, default=3, metavar="N", help="3 by default")
    add("--connections", type=int, default=8, metavar="N", help="8 by default")
    add("--scale", type=float, default=1, metavar="X", help="times the usual work of a round")
    parser.set_defaults(**(quick if parser.parse_args().quick else whole))
    args = parser.parse_args()
    if min(args.rounds, args.connections, args.scale) <= 0:
        parser.error("--rounds, --connections and --scale must be above 0")
    return args


async def run(args: argparse.Namespace, folder: Path) -> list[str]:
    """The report's paragraphs."""
    heading = _conditions(args)
    async with subjects.mock(folder) as mock:
        results, idle = await _compare(args, mock, folder)
        targets = list(report.cost_targets(results))
        for name in args.probes:
            _progress(name)
            targets += await PROBES[name](Bench(mock, folder, args.rounds, args.scale))
    tables = report.sections(results, idle) if results else []
    return [heading, report.targets_table(targets) if targets else "", *tables]


async def _compare(
    args: argparse.Namespace, mock: Server, folder: Path
) -> tuple[Results, dict[str, float]]:
    """The rounds, and each subject's memory before them."""
    results: Results = {name: {} for name in args.workloads}
    async with AsyncExitStack() as stack:
        servers = {
            name: await stack.enter_async_context(start(mock.url, folder))
            for name, start in SUBJECTS.items()
            if name in args.subjects and results
        }
        for server in servers.values():
            await server.at_rest()
        idle = {name: server.memory_mib() for name, server in servers.items()}
        for number in range(args.rounds):
            for name in results:
                _progress(f"round {number + 1} of {args.rounds}: {name}")
                turns = [(DIRECT, mock), *servers.items()]
                # Nobody always follows the same neighbour.
                for subject, server in reversed(turns) if number % 2 else turns:
                    if load := _load(args, name, subject):
                        played = await _play(load, subject, server, mock, warm=number > 0)
                        results[name].setdefault(subject, []).append(played)
    return results, idle


def _load(args: argparse.Namespace, name: str, subject: str) -> Load | None:
    workload = WORKLOADS[name]
    requests = workload.litellm_requests if subject == "litellm" else workload.requests
    if not requests or (subject == DIRECT and name not in MAIN):
        return None
    return Load(workload, math.ceil(requests * args.scale), args.connections)


async def _play(
    load: Load, subject: str, server: Server, mock: Server, *, warm: bool
) -> rounds.Round:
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


def _progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    args = parse()
    allow_many_connections()
    gc.disable()  # a pause of the client's would pass for a subject's latency
    try:
        with tempfile.TemporaryDirectory() as folder:
            print("\n\n".join(filter(None, uvloop.run(run(args, Path(folder))))))
    except Wrong as wrong:
        sys.exit(f"benchmarks: {wrong}")


if __name__ == "__main__":
    main()
