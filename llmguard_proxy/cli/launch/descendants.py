"""Finding and ending the processes that a command has started, and no others."""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil  # type: ignore[import-untyped]

# For a process to exit after SIGTERM, and then after SIGKILL.
TERM_SECONDS, KILL_SECONDS = 5.0, 2.0
LOOK_SECONDS = 0.05
PR_SET_CHILD_SUBREAPER = 36


class Descendants:
    """The command's processes. Make this before it starts, to set our earlier children apart.

    A shell can leave us such children, as the `tee` in `run … 2> >(tee log)`.
    """

    def __init__(self, variable: str, value: str) -> None:
        self._variable, self._value = variable, value
        self._others = set(psutil.Process().children(recursive=True))
        self._other_groups = {_group(process) for process in self._others}
        self._found: list[psutil.Process] = []

    def end(self, command: int | None) -> list[int]:
        """Ask them all to exit, kill those that stay, and give the ids of any that still do.

        `command` is the id of the command's own process, unless that has exited.
        """
        with suppress(psutil.Error):
            self._found = [psutil.Process(command)] if command else []
        for process in self._living():
            with suppress(psutil.Error):
                process.terminate()
        patience = time.monotonic() + TERM_SECONDS
        while (left := self._living()) and time.monotonic() < patience + KILL_SECONDS:
            for process in left if time.monotonic() >= patience else ():
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(LOOK_SECONDS)
        return [process.pid for process in left]

    def _living(self) -> list[psutil.Process]:
        """List the living descendants, parents first, so that no script restarts an ended child."""
        adopted = [
            child
            for child in psutil.Process().children()
            if child not in self._others and _group(child) not in self._other_groups
        ]
        marked = filter(self._is_marked, psutil.process_iter())
        found: dict[psutil.Process, None] = {}
        for process in (*self._found, *adopted, *marked):
            with suppress(psutil.Error):
                if process not in found and process.is_running():
                    found |= dict.fromkeys([process, *process.children(recursive=True)])
        self._found = [process for process in found if _is_alive(process)]
        return self._found

    def _is_marked(self, process: psutil.Process) -> bool:
        """Say whether a process inherited the job's variable, as an orphan that we missed has."""
        try:
            return bool(process.environ().get(self._variable) == self._value)
        except (psutil.Error, OSError):
            return False


@contextmanager
def adopting_orphans() -> Iterator[None]:
    """On Linux, become the parent of each descendant that loses its own."""
    _set_subreaper(1)
    try:
        yield
    finally:
        _set_subreaper(0)


def reap_until_exit(pid: int) -> None:
    """Collect adopted orphans as they exit, until this child does. It is left to its owner."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (
                child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            ) and child.si_pid != pid:
                os.waitpid(child.si_pid, 0)


def _set_subreaper(on: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (on, 0, 0, 0)))


def _group(process: psutil.Process) -> int:
    with suppress(OSError):
        if sys.platform != "win32":
            return os.getpgid(process.pid)
    return int(process.pid)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
