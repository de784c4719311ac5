"""`llmguard-proxy demo`, run as a user runs it."""

import asyncio
import io
import os
import re
import socket
import subprocess
import sys

import pytest
from rich.console import Console

from llmguard_proxy.demo.console import JOBS
from llmguard_proxy.demo.scenes import choose
from llmguard_proxy.demo.story import Story
from llmguard_proxy.demo.tour import tour
from llmguard_proxy.domain import UserError
from tests.support.proxies import eventually

COMMAND = [sys.executable, "-m", "llmguard_proxy", "demo"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """All the folders where the demo could leave something."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def test_the_tour_meets_each_guard_whatever_the_users_settings_and_leaves_nothing(home):
    (home / "config.yaml").write_text("unlimited: {default: true}")
    env = {**os.environ, "LLMGUARD_LOOPS__ENABLED": "false", "COLUMNS": "100"}

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env["HTTP_PROXY"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        done = subprocess.run(COMMAND, env=env, capture_output=True, text=True, check=True)

    assert done.stderr == ""
    assert re.findall(r"with the proxy +(.+?): (\d+) call", done.stdout) == [
        ("stopped", "8"),
        ("finished", "1"),
        ("stopped", "5"),
        ("stopped", "11"),
        ("cut off", "100"),
        ("finished", "41"),
    ]
    assert re.findall(r"without it +(.+?): (\d+) call", done.stdout) == [
        ("cut off", "100"),
        ("failed, 429", "0"),
        *[("cut off", "100")] * 3,
        ("finished", "41"),
    ]
    assert "350,000 tokens" in done.stdout  # 100 calls of the budget scene's 3,500
    assert re.search(r"note +\[llmguard\]", done.stdout)
    assert re.search(r"stop +\[llmguard\]", done.stdout)
    assert re.search(r"retry +2 of 3: the provider said 503", done.stdout)
    assert [path.name for path in home.iterdir()] == ["config.yaml"]


@pytest.mark.parametrize(
    ("prompt", "title"),
    [
        ("test loop", "Loop"),
        ("测试死循环", "Loop"),
        ("测试重试", "Retry"),
        ("测试预算", "Budget"),
        ("please Test Steps", "Step limit"),
        ("test unlimited", "Unlimited"),
    ],
)
def test_a_prompt_picks_one_scene(prompt, title):
    assert [scene.title for scene in choose(prompt)] == [title]


def test_any_other_prompt_is_told_the_ones_that_work():
    with pytest.raises(UserError, match='try "test loop"'):
        choose("write a poem")


async def test_a_narrow_terminal_that_knows_only_ascii_shows_a_scene(tmp_path):
    screen = io.TextIOWrapper(io.BytesIO(), encoding="ascii")

    await tour(choose("test retry 4"), tmp_path, Story(Console(file=screen, width=50)), port=0)

    screen.seek(0)
    shown = screen.read()
    assert "failed, 503" in shown
    assert max(map(len, shown.splitlines())) <= 50


def test_a_port_in_use_gets_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run(
            [*COMMAND, "--console", "--port", port], capture_output=True, text=True
        )

    assert done.returncode == 2
    [sentence] = done.stderr.splitlines()
    assert port in sentence


@pytest.mark.slow
async def test_the_console_is_filled_and_open_until_the_demo_is_ended(home, http):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A script's background job starts with SIGINT ignored.
    script = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    process = await asyncio.create_subprocess_exec(*script, *COMMAND, "--console", **pipes)
    try:
        line = (await process.stdout.readline()).decode()
        console, token = re.search(r"(http://\S+/admin/)#token=(\S+)", line).groups()
        signed_in = {"Authorization": f"Bearer {token}"}

        async def once_one_waits():
            async with http.get(console + "api/sessions", headers=signed_in) as response:
                sessions = (await response.json())["sessions"]
            return any(session["waiting"] for session in sessions) and sessions

        sessions = await eventually(once_one_waits)
        query = {"by": "client", "from": "2020-01-01T00:00:00Z"}
        async with http.get(console + "api/spend", params=query, headers=signed_in) as response:
            spend = {row["client"]: row for row in (await response.json())["rows"]}
    finally:
        process.terminate()
        _, errors = await process.communicate()

    reasons = {session["reason"] for session in sessions}
    assert reasons == {None, "loop", "token_budget", "step_limit", "operator"}
    assert [session["id"] for session in sessions if session["suspect"]] == ["deploy-preview"]
    assert any(session["unlimited"] for session in sessions)
    assert all(session["cost_usd"] for session in sessions if session["calls"])
    assert {job.session for job in JOBS} <= {session["id"] for session in sessions}
    # The first 4 of its 16 like calls use up the budget that `observe` does not enforce.
    saved = spend["docs"]["over_limit_cost_usd"]
    assert saved == pytest.approx(spend["docs"]["cost_usd"] * 12 / 16, rel=0.001)
    assert spend["night-shift"]["cached_input_tokens"] == pytest.approx(49 * 135_000, rel=0.001)
    assert errors == b""
    assert os.listdir(home) == []  # noqa: PTH208
