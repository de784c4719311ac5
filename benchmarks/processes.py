"""Servers on loopback: starting one, and reading what it uses."""

import asyncio
import os
import resource
import socket
import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil  # type: ignore[import-untyped]
from msgspec import Struct

from benchmarks.agent import Wrong

ROOT = Path(__file__).parents[1]
MIB = 2**20
START_SECONDS, STOP_SECONDS = 120, 5
REST_SECONDS, REST_SHARE, REST_TRIES = 0.03, 0.05, 1000


class Server(Struct, frozen=True):
    url: str
    pids: tuple[int, ...]
    store_pids: tuple[int, ...] = ()  # those of `pids` that are Redis's
    other_urls: tuple[str, ...] = ()  # of further replicas

    def cpu_seconds(self) -> float:
        return sum(map(_cpu_seconds, self.pids))

    def store_cpu_seconds(self) -> float:
        return sum(map(_cpu_seconds, self.store_pids))

    def memory_mib(self) -> float:
        return float(sum(psutil.Process(pid).memory_info().rss for pid in self.pids) / MIB)

    def descriptors(self) -> int:
        return sum(psutil.Process(pid).num_fds() for pid in self.pids)

    async def at_rest(self) -> None:
        """Returns once it has done what it does on the side, such as loading prices or logging."""
        for _ in range(REST_TRIES):
            before = self.cpu_seconds()
            await asyncio.sleep(REST_SECONDS)
            if self.cpu_seconds() - before < REST_SECONDS * REST_SHARE:
                return
        raise Wrong("a server keeps working with no calls to serve")


def _cpu_seconds(pid: int) -> float:
    if sys.platform == "linux":
        # psutil counts in ticks of 10 ms here. This is the clock that clock_getcpuclockid names.
        return time.clock_gettime(~pid << 3 | 2)
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def allow_many_connections() -> None:
    """For this process and all that it starts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192), hard))


@asynccontextmanager
async def serving(
    command: list[object], port: int, folder: Path, env: Mapping[str, str] | None = None
) -> AsyncIterator[Server]:
    """It gets none of the user's settings, keys or folders, and its output goes to a file."""
    log = folder / f"{port}.log"
    own = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": str(ROOT), **(env or {})}
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *map(str, command), cwd=folder, env=own, stdout=output, stderr=output
        )
    try:
        await _until_listening(process, port, log)
        children = (child.pid for child in psutil.Process(process.pid).children(recursive=True))
        yield Server(f"http://127.0.0.1:{port}", (process.pid, *children))
    finally:
        await _end(process)


async def _until_listening(process: asyncio.subprocess.Process, port: int, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.returncode is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        await asyncio.sleep(0.005)
    output = await asyncio.to_thread(log.read_text)
    raise Wrong(f"a server did not start. Its output ends:\n{output[-2000:]}")


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), STOP_SECONDS)
        except TimeoutError:
            process.kill()
    await process.wait()
