"""Installed outside the checkout, as a stranger would install it. Needs a package index."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from llmguard_proxy import __version__
from tests.support import ROOT, program
from tests.support.chats import chat
from tests.support.proxies import Proxy, start_process

pytestmark = pytest.mark.timeout(600)

UV = Path(sys.executable).with_name("uv")
# Taken before the fixtures hide the user's settings, which the installers need to find an index.
OUTSIDE = dict(os.environ)

HOST = "https://llm.invalid"
# It ignores the base URL variables, so only the tunnel can answer it.
AGENT = f"""
from urllib.request import Request, urlopen
call = Request("{HOST}/v1/chat/completions", {json.dumps(chat()).encode()})
call.add_header("Content-Type", "application/json")
print(urlopen(call).headers["X-Agent-Guard"])
"""


def run(*command, env=None):
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def source(kind, folder):
    if kind == "git":
        program("git")
        return f"git+{ROOT.as_uri()}"
    run(UV, "build", "--out-dir", folder, ROOT, env=OUTSIDE)  # the wheel is made from the sdist
    return next(folder.glob("*.whl"))


def install(installer, kind, folder):
    run(sys.executable, "-m", "venv", folder / "env")
    python = folder / "env" / "bin" / "python"
    pip = [python, "-m", "pip", "install"]
    uv = [UV, "pip", "install", "--python", python]
    run(*(uv if installer == "uv" else pip), source(kind, folder / "dist"), env=OUTSIDE)
    return python


@pytest.mark.parametrize("kind", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
async def test_an_installed_copy_runs_the_demo_a_job_the_proxy_and_the_console(
    installer, kind, tmp_path, http, page
):
    python = await asyncio.to_thread(install, installer, kind, tmp_path)
    command = python.with_name("llmguard-proxy")

    assert run(command, "--version") == f"llmguard-proxy {__version__}\n"
    assert "[llmguard] Stopped" in run(command, "demo", "test loop")
    run(command, "config", "init")
    assert "session_tokens" in (tmp_path / "config.yaml").read_text()
    assert list(tmp_path.glob("env/lib/*/site-packages/llmguard_proxy/py.typed"))

    job = ["--intercept", "--mock", "--name=nightly", f"--set=upstreams.own.base_url={HOST}"]
    assert run(command, "run", *job, "--", python, "-c", AGENT) == "ok\n"
    [spent] = json.loads(run(command, "spend", "--by=model", "--json"))["rows"]
    assert (spent["model"], spent["calls"], spent["cost_usd"] > 0) == ("gpt-4o", 1, True)

    process, url = await start_process(["--mock"], tmp_path / "serve.log", python=python)
    try:
        assert (await Proxy(url, http).post(chat())).guard == "ok"
        await page.goto(run(command, "sessions", "console").strip() + "&page=sessions")
        await expect(page.get_by_text("nightly · gpt-4o")).to_be_visible()
    finally:
        process.terminate()
        assert process.wait() == 0
