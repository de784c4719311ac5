"""`run` as a real process, with a terminal and without."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.proxies import eventually

pytest.importorskip("termios")

# Counts its signals. At SIGTERM it makes one last call, as an agent that sums up would.
LISTENER = f"""
import signal, sys
sys.path.append({str(Path(__file__).parent)!r})
import agent
heard = {{signal.SIGINT, signal.SIGHUP, signal.SIGTERM}}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", sys.stdin.isatty(), sys.stdout.isatty(), flush=True)
while (number := signal.sigwait(heard)) != signal.SIGTERM:
    print("heard", number.name, flush=True)
agent.work(1)
sys.exit(5)
"""
# Makes its standard input the controlling terminal, as a login does, and becomes the command.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
RUN = [sys.executable, "-m", "llmguard_proxy", "run", "--", sys.executable, "-S", "-c", LISTENER]


class Screen:
    def __init__(self, descriptor):
        self.descriptor, self.text = descriptor, ""
        os.set_blocking(descriptor, False)

    def read(self):
        with suppress(OSError):
            self.text += os.read(self.descriptor, 65536).decode()
        return self.text

    async def shows(self, words):
        await eventually(lambda: words in self.read())


@pytest.fixture
def launch():
    started = []

    def launch_one(command, ours, theirs, **options):
        process = subprocess.Popen(command, stdout=theirs, stderr=theirs, **options)
        os.close(theirs)
        started.append((process, ours))
        return process, Screen(ours)

    yield launch_one
    for process, ours in started:
        process.terminate()
        os.close(ours)


async def finish(process, screen):
    await asyncio.sleep(0.2)  # in which a second copy of the signal would arrive
    process.terminate()
    await screen.shows("1 step,")
    while process.poll() is None:  # an impatient user
        process.send_signal(signal.SIGINT)
        await asyncio.sleep(0.005)
    assert process.returncode == 5
    assert "done" in screen.text  # the proxy was still there for the last call


async def test_ctrl_c_reaches_the_agent_once_and_the_proxy_stays(launch):
    ours, theirs = os.openpty()
    process, screen = launch([sys.executable, "-S", "-c", LOGIN, *RUN], ours, theirs, stdin=theirs)
    await screen.shows("ready True True")

    # While `run` is paused, the agent's own copy cannot merge with one that `run` sends later.
    process.send_signal(signal.SIGSTOP)
    os.write(ours, b"\x03")
    await screen.shows("heard SIGINT")
    process.send_signal(signal.SIGCONT)

    await finish(process, screen)
    assert screen.text.count("heard") == 1


async def test_with_no_terminal_each_signal_is_passed_on_once(launch):
    process, screen = launch(RUN, *os.pipe(), stdin=subprocess.DEVNULL, start_new_session=True)
    await screen.shows("ready False False")

    process.send_signal(signal.SIGHUP)
    await screen.shows("heard SIGHUP")
    process.send_signal(signal.SIGSTOP)
    os.killpg(process.pid, signal.SIGINT)
    await asyncio.sleep(0.1)
    process.send_signal(signal.SIGCONT)
    await screen.shows("heard SIGINT")

    await finish(process, screen)
    assert screen.text.count("heard") == 2
