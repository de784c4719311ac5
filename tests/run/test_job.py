"""A job from evening to morning: its end, its account and its notice."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from llmguard_proxy.cli import ending, unguarded
from llmguard_proxy.cli.launch import descendants
from llmguard_proxy.cli.tally import Tally
from llmguard_proxy.events import CallEnded
from tests.run.files import write
from tests.support.provider import Provider, completion
from tests.support.proxies import eventually

pytest.importorskip("termios")

AGENT = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("agent.py"))])
# Makes its standard input the controlling terminal, as a login does, and becomes the command.
LOGIN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


def shell(script):
    return ["--", "sh", "-c", script]


def python(code):
    here = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import agent, os, time\n"
    return ["--", sys.executable, "-S", "-c", here + code]


def is_alive(pid_file):
    try:
        return psutil.Process(int(Path(pid_file).read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(ending, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(ending, "SETTLE_SECONDS", 0.5)
    monkeypatch.setattr(ending, "PATIENCE_SECONDS", 3)
    monkeypatch.setattr(descendants, "TERM_SECONDS", 0.5)


@pytest.fixture
async def endings(aiohttp_server, monkeypatch):
    hook, app = Provider(), web.Application()
    app.router.add_post("/", hook.handle)
    server = await aiohttp_server(app)
    monkeypatch.setenv("LLMGUARD_NOTIFY__WEBHOOK__URL", str(server.make_url("/")))
    return lambda: [r.json["data"] for r in hook.received if r.json["type"] == "session.ended"]


async def test_a_budget_ends_a_script_that_restarts_its_agent(run, provider, endings):
    script = shell(f"while :; do {AGENT} 4; sleep 0.1; done")

    ended = await run("--tokens", "20", "--end-on-stop", "--name", "night", *script)

    assert (ended.code, len(provider.received)) == (3, 2)
    assert "[llmguard] Stopped" in ended.out
    command = f"llmguard-proxy sessions resume --add-tokens N {ended.report['id']}"
    [notice] = endings()
    assert (notice["reason"], notice["tokens"], notice["calls"]) == ("token_budget", 30, 2)
    assert '"night" was ended' in notice["text"]
    assert command in notice["way_on"]
    assert command in ended.err
    assert command not in ended.out


async def test_a_job_that_makes_no_call_ends_in_time_and_is_listed_as_stopped(run, start):
    beside = await start(store={"url": None})

    ended = await run("--for", "0.3s", *shell("trap '' TERM; sleep 100"))

    session = await beside.session(ended.report["id"])
    assert (ended.code, session["state"], session["reason"]) == (3, "stopped", "time_limit")
    assert ended.report["stops"] == 1
    assert "a longer --for" in ended.err


@pytest.mark.slow
async def test_the_summary_is_written_before_the_command_is_ended(run, provider):
    async def slowly(_):
        await asyncio.sleep(1)
        return completion("my summary")

    provider.script = [completion(), slowly]
    code = """
opening = [{"role": "user", "content": "fix the build"}]
agent.ask(opening); time.sleep(2)
print(agent.ask(opening + agent.step(0)), flush=True); time.sleep(100)"""

    ended = await run("--for", "2s", *python(code))

    assert (ended.code, ended.out, ended.report["stops"]) == (3, "my summary\n", 1)
    assert b"[llmguard]" in provider.received[-1].body


@pytest.mark.slow
async def test_session_minutes_ends_a_command_that_has_gone_quiet(run):
    limit = ["--set", "limits.session_minutes=0.005", "--end-on-stop"]

    ended = await run(*limit, *shell(f"{AGENT} 1; sleep 100"))

    assert (ended.code, ended.report["reason"]) == (3, "time_limit")


@pytest.mark.slow
async def test_an_operator_in_another_process_ends_it(run, start, provider, monkeypatch):
    beside = await start(store={"url": None})
    monkeypatch.setenv("HEADERS", json.dumps({"X-Agent-Session": "nightly"}))
    job = asyncio.create_task(run("--end-on-stop", *shell(f"{AGENT} 1; touch called; sleep 100")))
    await eventually(Path("called").exists)

    await beside.admin("POST", "/sessions/nightly/stop")

    ended = await job
    assert (ended.code, ended.report["reason"], ended.report["stops"]) == (3, "operator", 1)


HARNESS = """
messages, stops = [{"role": "user", "content": "fix the build"}], 0
for number in range(200):
    if (text := agent.ask(messages)) == "done":
        messages += agent.step(number)
        continue
    messages += [{"role": "assistant", "content": text}, {"role": "user", "content": "go on"}]
    if (stops := stops + 1) == STOPS:
        break
"""


async def test_a_third_loop_stop_ends_it(run, start):
    beside = await start(store={"url": None})

    ended = await run("--end-on-stop", *python(f"STOPS = 3{HARNESS}time.sleep(100)"))

    assert (ended.code, ended.report["reason"], ended.report["stops"]) == (3, "loop", 3)
    assert (await beside.session(ended.report["id"]))["state"] == "stopped"
    assert "new message" not in ended.err


async def test_a_stop_that_the_job_goes_on_from_is_counted_and_ends_nothing(run):
    code = f"STOPS = 1{HARNESS}time.sleep(1.5); print(agent.ask(messages))"

    ended = await run("--end-on-stop", *python(code))

    assert (ended.code, ended.out, ended.report["stops"]) == (0, "done\n", 1)
    assert "met 1 stop (the loop guard) and went on" in ended.err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to an ancestor")
@pytest.mark.parametrize("with_terminal", [True, False])
@pytest.mark.slow
async def test_it_ends_every_descendant_and_nothing_else(with_terminal):
    write(
        "job.sh",
        "setsid sleep 100 & echo $! > own-group\n"
        "(env -i setsid sleep 100 & echo $! > orphan)\n"
        "(trap '' TERM HUP; sleep 100 & echo $! > deaf)\n"
        "sleep 100",
    )
    run = shlex.join([sys.executable, "-m", "llmguard_proxy", "run", "--for", "2s", "sh", "job.sh"])
    command = ["sh", "-c", f"trap '' HUP; sleep 100 & echo $! > bystander; exec {run}"]
    ours, theirs = os.openpty()
    if with_terminal:
        command = [sys.executable, "-S", "-c", LOGIN, *command]
    stdin = theirs if with_terminal else subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *command, stdin=stdin, start_new_session=not with_terminal
    )

    code = await process.wait()

    alive = [name for name in ("own-group", "orphan", "deaf", "bystander") if is_alive(name)]
    for name in alive:
        psutil.Process(int(Path(name).read_text())).kill()  # noqa: ASYNC240
    os.close(ours)
    os.close(theirs)
    assert (code, alive) == (3, ["bystander"])


async def test_every_run_tells_how_it_ended_and_keeps_its_arguments_to_itself(run, endings):
    ended = await run("--for", "1h", *shell(f"{AGENT} 2 7 # private"))

    [notice] = endings()
    assert (ended.code, notice["calls"]) == (7, 2)
    assert {notice[key] for key in ("reason", "share", "way_on", "thread", "client")} == {None}
    assert f'"sh in {Path.cwd().name}" exited with code 7' in notice["text"]
    assert "private" not in json.dumps([notice, ended.report])


async def test_the_account_gives_models_and_cache_hits_and_no_failed_step(run, provider):
    cached = completion(tokens=(1000, 5))
    cached["usage"]["prompt_tokens_details"] = {"cached_tokens": 800}
    failure = web.json_response({"error": {"message": "no"}}, status=400)
    provider.script = [cached, lambda _: failure, completion(model="gpt-4o-mini")]

    ended = await run(*shell(f"{AGENT} 2; MODEL=gpt-4o-mini {AGENT} 1"))

    report = ended.report
    assert (report["calls"], report["steps"], report["failed_calls"]) == (3, 2, 1)
    assert report["cache_hit_rate"] == round(800 / 1010, 4)
    assert [(m["model"], m["tokens"]) for m in report["models"]] == [
        ("gpt-4o", 1005),
        ("gpt-4o-mini", 15),
    ]
    assert "2 steps, " in ended.err
    assert "gpt-4o: 1 call, 1,005 tokens (1,000 in, 80% of them cache hits, 5 out)" in ended.err


async def test_a_billable_call_with_no_usage_is_named(run, monkeypatch):
    def tally_of_one_such_call(session):
        tally = Tally(session)
        tally(CallEnded(dialect="other", outcome="answered", unmetered="/v1/images/generations"))
        return tally

    monkeypatch.setattr("llmguard_proxy.cli.run.Tally", tally_of_one_such_call)

    ended = await run(*python("pass"))

    assert ended.report["unmetered_calls"] == {"/v1/images/generations": 1}
    assert "/v1/images/generations (1)" in ended.err


async def test_a_quiet_minute_is_told_of_at_once(run, monkeypatch):
    monkeypatch.setattr(unguarded, "QUIET_SECONDS", 0.1)

    ended = await run(*shell("sleep 1; echo later >&2"))

    early, later, closing = ended.err.splitlines()
    assert ("--intercept" in early, later, "--intercept" in closing) == (True, "later", True)


async def test_the_command_gets_no_admin_token_and_cannot_resume_without_it(run, monkeypatch):
    write("own.yaml", "admin:\n  token: ${MY_TOKEN}")
    for name in ("MY_TOKEN", "LLMGUARD_ADMIN__TOKEN"):
        monkeypatch.setenv(name, "open-sesame")
    code = """
session, proxy = os.environ["LLMGUARD_RUN"], os.environ["OPENAI_BASE_URL"].partition("/s/")[0]
try:
    agent.urlopen(f"{proxy}/admin/api/sessions/{session}/resume", b"{}")
except agent.HTTPError as error:
    print(session, "open-sesame" in str(os.environ), error.code)"""

    ended = await run("--config", "own.yaml", *python(code))

    assert ended.out == f"{ended.report['id']} False 401\n"
