"""Other people's servers, run on loopback for as long as a test needs them."""

import socket
import subprocess
import time
from contextlib import contextmanager

START_SECONDS = 100


def free_ports(number):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(number)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def serving(command, log, is_ready, **options):
    """Start the command, wait until `is_ready()`, and kill it afterwards."""
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        end = time.monotonic() + START_SECONDS
        while not is_ready():
            assert process.poll() is None and time.monotonic() < end, log.read_text()[-4000:]
            time.sleep(0.2)
        yield process
    finally:
        process.kill()
        process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
