import json
import os
import sys
import time
from pathlib import Path

import pytest
from aiohttp import web

from llmguard_proxy.config.places import state_folder, user_file
from llmguard_proxy.pricing import listed
from tests.run.files import write

AGENT = ["--", sys.executable, "-S", Path(__file__).with_name("agent.py")]


def python(code):
    return ["--", sys.executable, "-S", "-c", code]


async def test_the_agent_keeps_its_output_and_its_code(run):
    ended = await run(*AGENT, 3, 7)

    assert (ended.code, ended.out) == (7, "done\n" * 3)
    assert "3 steps, 45 tokens (30 in, 15 out), $0.0002" in ended.err
    assert len(ended.err.splitlines()) == 1
    report = ended.report
    assert (report["state"], report["calls"], report["tokens"]["total"]) == ("active", 3, 45)
    assert report["id"] in ended.err


async def test_the_agent_starts_once_the_prices_are_loaded(run, monkeypatch):
    load = listed.load

    def load_slowly():
        time.sleep(0.3)
        snapshot = load()
        Path("loaded").touch()
        return snapshot

    monkeypatch.setattr(listed, "load", load_slowly)

    assert (await run("--", "test", "-e", "loaded")).code == 0


async def test_a_stopped_agent_gives_3_though_it_ends_well(run, provider):
    ended = await run(*AGENT, 100)

    assert (ended.code, len(provider.received)) == (3, 8)
    assert (ended.report["state"], ended.report["reason"]) == ("stopped", "loop")
    assert ended.report["finding"] in ended.err


@pytest.mark.parametrize(
    ("flag", "value", "reason"),
    [
        ("--tokens", "20", "token_budget"),
        ("--cost", "0.0001", "cost_budget"),
        ("--steps", "2", "step_limit"),
    ],
)
async def test_a_limit_wins_over_a_profile_and_the_file(run, provider, flag, value, reason):
    write(
        "own.yaml",
        "unlimited: {default: true}\n"
        "profiles: {big: {limits: {session_tokens: 9000, session_cost_usd: 9, run_steps: 90}}}",
    )

    ended = await run("--config", "own.yaml", "--profile", "big", flag, value, *AGENT, 4)

    assert (ended.code, ended.report["reason"], len(provider.received)) == (3, reason, 2)
    assert flag in ended.err


async def test_an_agent_whose_last_call_spends_the_budget_was_not_stopped(run):
    ended = await run("--tokens", "20", *AGENT, 2)

    assert (ended.code, ended.report["state"], ended.report["reason"]) == (0, "active", None)


async def test_what_is_only_observed_is_no_stop(run):
    ended = await run("--tokens", "20", "--set", "on_limit=observe", *AGENT, 4)

    assert (ended.code, ended.report["calls"]) == (0, 4)


async def test_a_model_with_no_price_is_not_called_free(run, provider, monkeypatch):
    monkeypatch.setenv("MODEL", "home-made")
    provider.default["model"] = "home-made"

    ended = await run(*AGENT, 1)

    assert ended.report["cost_usd"] is None
    assert "cost unknown" in ended.err


async def test_a_call_that_was_refused_is_explained(run, provider, monkeypatch):
    monkeypatch.setenv("MODEL", "home-made")

    ended = await run("--cost", "1", *AGENT, 1)

    assert provider.received == []
    assert "prices" in ended.out
    assert "no call" not in ended.err


async def test_a_providers_failure_points_at_the_log(run, provider):
    provider.script = [lambda _: web.json_response({"error": {"message": "bad key"}}, status=401)]

    ended = await run(*AGENT, 1)

    log = state_folder() / "runs" / f"{ended.report['id']}.log"
    assert f"failed at the provider: 1. See {log}" in ended.err


async def test_it_warns_if_no_call_came_through(run):
    ended = await run(*python("pass"))

    assert (ended.code, ended.report["calls"]) == (0, 0)
    assert "no call came through" in ended.err


async def test_an_agent_that_names_its_own_session_is_still_accounted_for(run, monkeypatch):
    monkeypatch.setenv("HEADERS", json.dumps({"X-Agent-Session": "its-own"}))

    ended = await run(*AGENT, 100)

    assert (ended.code, ended.report["id"], ended.report["calls"]) == (3, "its-own", 8)


async def test_a_base_url_in_the_environment_becomes_the_upstream(run, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/compatible-mode/v1")

    await run(*AGENT, 1)
    await run("--upstream", provider.url + "/flagged/v1", *AGENT, 1)

    assert [call.path for call in provider.received] == [
        "/compatible-mode/v1/chat/completions",
        "/flagged/v1/chat/completions",
    ]


async def test_a_key_in_the_file_does_not_follow_such_a_base_url(run, provider, monkeypatch):
    write("own.yaml", "clients: {me: {key: mine}}\nupstreams: {openai: {api_key: real}}")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/elsewhere/v1")
    monkeypatch.setenv("HEADERS", json.dumps({"X-Agent-Key": "mine", "Authorization": "Bearer a"}))

    await run("--config", "own.yaml", *AGENT, 1)

    assert provider.received[0].headers["Authorization"] == "Bearer a"


async def test_the_mock_wins_over_the_environment(run, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)

    ended = await run("--mock", *AGENT, 1)

    assert ("mock" in ended.out, provider.received) == (True, [])


async def test_only_the_proxys_own_calls_go_through_http_proxy(run, provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.url)

    await run(*AGENT, 1)

    assert [call.path for call in provider.received] == [provider.url + "/v1/chat/completions"]


async def test_it_reads_the_users_file_but_not_the_projects(run, provider):
    write("config.yaml", "database: the agent's own")
    taken = provider.url.rpartition(":")[2]
    write(user_file(), f"limits: {{session_tokens: 4321}}\nlisten: {{port: {taken}}}")

    ended = await run(*AGENT, 1)

    assert (ended.code, ended.report["limits"]["session_tokens"]) == (0, 4321)


async def test_a_proxy_on_the_usual_store_sees_the_session(run, start):
    beside = await start(store={"url": None})

    ended = await run(*AGENT, 2)

    assert (await beside.session(ended.report["id"]))["calls"] == 2


async def test_that_proxys_operator_can_stop_it(run, start, monkeypatch):
    beside = await start(store={"url": None})
    monkeypatch.setenv("HEADERS", json.dumps({"X-Agent-Session": "nightly"}))
    await run(*AGENT, 1)
    await beside.admin("POST", "/sessions/nightly/stop")

    ended = await run(*AGENT, 1)

    assert (ended.code, ended.report["reason"]) == (3, "operator")


async def test_its_log_is_in_the_state_folder_for_as_long_as_the_session(run):
    (folder := state_folder() / "runs").mkdir()
    for name, days in ("old", 31), ("recent", 29):
        (file := folder / f"{name}.log").touch()
        os.utime(file, (0, time.time() - days * 86400))

    session = (await run(*AGENT, 2)).report["id"]

    assert {file.stem for file in folder.iterdir()} == {"recent", session}
    lines = map(json.loads, (folder / f"{session}.log").read_text().splitlines())
    assert [line["step"] for line in lines if line["event"] == "call"] == [1, 2]


async def test_death_by_a_signal_is_told_as_a_shell_tells_it(run):
    assert (await run(*python("import os; os.kill(os.getpid(), 9)"))).code == 128 + 9


async def test_the_agents_options_are_its_own(run):
    ended = await run(*python("import sys; print(sys.argv[1:])"), "--tokens", "--", "-h", "a b")

    assert ended.out == "['--tokens', '--', '-h', 'a b']\n"


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ([], 2, "needs a command"),
        (["--", "no-such-\x1bagent"], 127, r"no-such-\x1bagent: there is no such command"),
        (["--", "./notes.txt"], 126, "permission denied"),
        (["--tokens", "lots", *AGENT, 1], 2, "session_tokens must be"),
        (["--report", "no/folder/report.json", *AGENT, 1], 2, "cannot write no/folder/report.json"),
        (["--report", ".", *AGENT, 1], 2, "cannot write ."),
    ],
)
async def test_what_cannot_start_gets_one_sentence(run, provider, tmp_path, words, code, said):
    write("notes.txt", "")

    ended = await run(*words)

    assert (ended.code, provider.received) == (code, [])
    assert not (tmp_path / "report.json").exists()
    assert said in ended.err
    assert len(ended.err.splitlines()) == 1


async def test_an_earlier_report_outlives_a_run_that_cannot_start(run):
    write("report.json", "{}")

    assert (await run("--", "no-such-agent")).report == {}


async def test_with_the_store_down_it_owns_up_and_still_counts(run, unused_tcp_port):
    ended = await run("--set", f"store.url=redis://127.0.0.1:{unused_tcp_port}", *AGENT, 3)

    assert (ended.code, ended.report["calls"], ended.report["tokens_used"]) == (0, 3, 45)
    assert "the store failed" in ended.err


@pytest.mark.parametrize("flag", [["--tokens", "20"], []])
async def test_advice_under_a_profile_names_the_flag_which_beats_it(run, flag):
    profile = ["--profile", "strict", "--set", "profiles.strict.limits.session_tokens=25"]

    assert "a higher --tokens" in (await run(*profile, *flag, *AGENT, 4)).err
    assert (await run(*profile, "--tokens", "1k", *AGENT, 4)).code == 0
