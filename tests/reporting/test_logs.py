import io
import json
import os
import re
import subprocess
import sys
import threading

import pytest

from llmguard_proxy.domain import Usage, Verdict, picodollars
from llmguard_proxy.events import (
    Announced,
    CallEnded,
    Faulted,
    Noticed,
    Retried,
    StoreFailed,
    StoreHealed,
)
from llmguard_proxy.reporting import logs
from llmguard_proxy.reporting.logs import Log
from tests.support.proxies import eventually


class Terminal(io.StringIO):
    def isatty(self):
        return True


def logged(stream, *events):
    log = Log(stream)
    for event in events:
        log(event)
    log.flush()
    return stream.getvalue()


def call(**changes):
    fields = {"dialect": "chat", "session": "job", "model": "gpt-4o", "step": 3, "status": 200}
    return CallEnded(**fields | {"outcome": "answered"} | changes)


ANSWERED = call(usage=Usage(1200, 1000, 0, 34), cost=picodollars(0.0021), upstream_seconds=1.5)
STOPPED = call(
    outcome="stopped",
    guard="stopped",
    verdict=Verdict("loop", True, "The same call 8 times.", "", "loops.stop_at", "generic_repeat"),
)
BOTH = pytest.mark.parametrize("stream", [io.StringIO, Terminal])


def test_a_call_is_one_json_line():
    answered, stopped = map(json.loads, logged(io.StringIO(), ANSWERED, STOPPED).splitlines())
    assert (answered["event"], answered["level"], answered["session"]) == ("call", "info", "job")
    assert (answered["tokens"]["total"], answered["cost_usd"]) == (1234, 0.0021)
    assert answered["upstream_ms"] == 1500
    assert (stopped["level"], stopped["setting"]) == ("warning", "loops.stop_at")
    assert stopped["cost_usd"] is None


def test_a_terminal_gets_words_and_colour(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    text = logged(Terminal(), ANSWERED, STOPPED)
    assert "\x1b[31mstopped" in text
    assert [line[10:] for line in re.sub(r"\x1b\[\d+m", "", text).splitlines()] == [
        "ok          job  step 3  gpt-4o  200  1,200 in, 34 out  $0.0021  1.50 s",
        "stopped     job  step 3  gpt-4o  200  The same call 8 times.  Setting: loops.stop_at",
    ]


@BOTH
def test_every_event_is_one_line(stream):
    notice = Noticed(kind="stopped", reason="loop", session="s", finding="Seen.", way_on="Resume.")
    events = [CallEnded(dialect="other"), notice, StoreFailed("full"), StoreHealed(2)]
    lines = logged(stream(), *events, Announced("Draining.")).splitlines()
    words = ["hung", "Seen. Resume.", "failed: full", "written to it: 2", "Draining."]
    assert all(word in line for word, line in zip(words, lines, strict=True))


@BOTH
@pytest.mark.parametrize(("of", "words"), [(3, "Retry 2 of 3 in"), (None, "Retry 2 in")])
def test_a_retry_gives_its_attempt(stream, of, words):
    retry = Retried(session="s", upstream="openai", attempt=2, of=of, cause="503", delay=1)
    assert words in logged(stream(), retry)


@BOTH
def test_a_fault_gives_its_type_and_frames_but_not_its_text(stream):
    try:
        raise KeyError("planted") from ValueError("planted")
    except KeyError as error:
        text = logged(stream(), Faulted("the loop guard", error))
    assert "KeyError in the loop guard" in text
    assert re.search(r"test_logs.py:\d+ in test_a_fault", text)
    assert "planted" not in text


@BOTH
@pytest.mark.parametrize(
    "name", ["a\r\n\x1b[2J", "\x9b2J\u2028\u202e", "\udcff", "x" * 10**5], ids=range(4)
)
def test_names_stay_on_their_line_and_do_nothing(stream, name, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    text = logged(stream(), call(session=name, model=name, thread=name))
    assert text.removesuffix("\n").isprintable()
    assert len(text) < 1500


def test_json_keeps_what_orjson_refuses():
    record = json.loads(logged(io.StringIO(), call(session="夜\udcff", usage=Usage(10**30))))
    assert (record["session"], record["tokens"]["input"]) == ("夜\udcff", 10**30)


async def test_lines_reach_a_file_with_no_flush(tmp_path):
    path = tmp_path / "log"
    with path.open("w") as stream:
        Log(stream)(ANSWERED)
        assert json.loads(await eventually(path.read_text))["step"] == 3


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_broken_pipe_or_closed_file_is_outlived():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stream:
        log = Log(stream)
        log(ANSWERED)
        log.flush()
    for closed in (log, Log(None)):
        closed(ANSWERED)
        closed.flush()


def test_a_stuck_stream_drops_lines_and_says_how_many(monkeypatch):
    stuck, freed = threading.Event(), threading.Event()

    class Stuck(io.StringIO):
        def write(self, text):
            stuck.set()
            freed.wait()
            return super().write(text)

    monkeypatch.setattr(logs, "MAX_WAITING", 5)
    log = Log(stream := Stuck())
    log(ANSWERED)
    stuck.wait()
    for _ in range(25):
        log(ANSWERED)
    freed.set()
    log.flush()
    *calls, last = stream.getvalue().splitlines()
    assert len(calls) == 6
    assert "dropped: 20." in last


def test_a_pipe_that_nobody_reads_does_not_keep_the_process_from_ending():
    script = """
import sys
from llmguard_proxy.events import Announced
from llmguard_proxy.reporting import logs
logs.FLUSH_SECONDS = 0.2
log = logs.Log(sys.stdout)
for _ in range(5000):
    log(Announced("x" * 100))
log.flush()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        assert process.wait(timeout=60) == 0
