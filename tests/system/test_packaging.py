"""Installed outside the checkout, as a stranger would install it. Needs a package index."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from llmguard_proxy import __version__
from tests.support import ROOT, program
from tests.support.chats import chat
from tests.support.proxies import Proxy, start_process

pytestmark = pytest.mark.timeout(600)

UV = Path(sys.executable).with_name("uv")
# Taken before the fixtures hide the user's settings, which the installers need to find an index.
OUTSIDE = dict(os.environ)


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
async def test_an_installed_copy_runs_the_demo_the_proxy_and_the_console(
    installer, kind, tmp_path, http
):
    python = await asyncio.to_thread(install, installer, kind, tmp_path)
    command = python.with_name("llmguard-proxy")

    assert run(command, "--version") == f"llmguard-proxy {__version__}\n"
    assert "[llmguard] Stopped" in run(command, "demo", "test loop")
    run(command, "config", "init")
    assert "session_tokens" in (tmp_path / "config.yaml").read_text()
    assert list(tmp_path.glob("env/lib/*/site-packages/llmguard_proxy/py.typed"))

    process, url = await start_process(["--mock"], tmp_path / "serve.log", python=python)
    try:
        proxy = Proxy(url, http)
        assert (await proxy.post(chat())).guard == "ok"
        page = (await proxy.send("GET", "/admin/")).body.decode()
        files = re.findall(r'(?:src|href)="([\w./]+\.(?:js|css|svg))"', page)
        assert {(await proxy.send("GET", f"/admin/{name}")).status for name in files} == {200}
    finally:
        process.terminate()
        assert process.wait() == 0
