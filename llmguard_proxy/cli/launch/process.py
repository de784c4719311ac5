"""The agent's process. It gets the terminal as it is, and each signal once."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from llmguard_proxy.cli.launch.descendants import reap_until_exit
from llmguard_proxy.cli.launch.plan import Launch

# A terminal sends the first three to the agent itself. Windows has only some of them.
FROM_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
PASSED_ON = (*FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Agent(Struct):
    process: subprocess.Popen[bytes] | None = None
    adopts: bool = False  # whether its orphans become our children
    own_group: bool = False
    missed: list[int] = []  # signals that came while it was being started

    @property
    def pid(self) -> int | None:
        """Its process id, until it has exited."""
        return self.process.pid if self.process and self.process.returncode is None else None

    def start(self, launch: Launch) -> None:
        """Start the agent, or raise OSError.

        With a terminal the agent stays in our process group, as one job of the shell. Without
        one it gets its own, or a signal sent to ours would reach it a second time through us.
        """
        self.own_group = sys.platform != "win32" and _foreground_group() is None
        self.process = subprocess.Popen(
            [launch.program, *launch.arguments],
            env=launch.variables,
            close_fds=False,  # what the shell opened for it, such as <(…); ours are not inherited
            process_group=0 if self.own_group else None,
        )
        for number in self.missed:
            self.pass_on(number)

    def wait(self) -> int:
        """Wait for the agent, and return its exit code as a shell would."""
        assert self.process
        if self.adopts:
            reap_until_exit(self.process.pid)
        code = self.process.wait()
        return 128 - code if code < 0 else code

    def pass_on(self, number: int, _frame: object = None) -> None:
        if self.process is None:
            self.missed.append(number)
        elif self.process.returncode is None and not _was_typed(number):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(-self.process.pid if self.own_group else self.process.pid, number)


@contextmanager
def signals_to(agent: Agent) -> Iterator[None]:
    """Pass signals on to the agent and keep running, since it may make a last call."""
    numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
    # What `nohup` or the shell has switched off stays off, for the agent too.
    heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    for number in heard:
        signal.signal(number, agent.pass_on)
    try:
        yield
    finally:
        # People press Ctrl-C more than once. Settling the last calls takes a bounded time.
        for number in heard:
            signal.signal(number, signal.SIG_IGN)


def _was_typed(number: int) -> bool:
    if signal.Signals(number).name not in FROM_KEYBOARD:
        return False
    return sys.platform == "win32" or _foreground_group() == os.getpgrp()


def _foreground_group() -> int | None:
    """Find our terminal's foreground process group, even if all streams are redirected."""
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None
