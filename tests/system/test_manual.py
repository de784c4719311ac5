"""The README's three ways in and the first walk run in a shell, from the pages' own text.

Only the addresses change, and each proxy gets `--mock`.
"""

import asyncio
import os
import re
import shlex
import sys
import time
from pathlib import Path

import pytest

from tests.support import ROOT, program
from tests.support.manual import README, blocks, section, text
from tests.support.proxies import eventually
from tests.support.redis import running_redis

WALK = ROOT / "docs/getting-started.md"
[AGENT] = blocks(text(WALK), "python")
# The same agent, but it finds the proxy through OPENAI_BASE_URL.
PLAIN_AGENT = re.sub(r'base_url="[^"]*", ', "", AGENT)
DOCUMENTED_URL = "http://127.0.0.1:8787"
STOPPED = "[llmguard] Stopped: The same call to bash has been made 8 times"


class Shell:
    """Runs lines one by one, and keeps their variables and folder as a terminal would."""

    def __init__(self, home):
        self.home = home
        self.server = None
        self.url = "http://127.0.0.1:1"  # Nothing listens here; `serve` replaces it.
        path = os.pathsep.join([str(home), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.variables = os.environ | {
            "HOME": str(home),
            "PWD": str(home),
            "PATH": path,
            "LLMGUARD_LISTEN__PORT": "0",
        }

    async def paste(self, block, exit_code=0):
        """Run each line, and give what each printed. `serve` is left running."""
        block = re.sub(r"llmguard-proxy (serve|run)\b", r"\g<0> --mock", block)
        return [
            await (self._serve(line) if " serve " in line else self._run(line, exit_code))
            for line in block.splitlines()
        ]

    async def python(self, code):
        return await self._run(f"python -c {shlex.quote(code)}", exit_code=0)

    async def _start(self, script, log):
        with log.open("wb") as output:
            return await asyncio.create_subprocess_exec(
                *(program("bash"), "-c", script.replace(DOCUMENTED_URL, self.url)),
                cwd=self.variables["PWD"],
                env=self.variables,
                stdout=output,
                stderr=output,
            )

    async def _run(self, line, exit_code):
        log, saved = self.home / "line.log", self.home / "variables"
        process = await self._start(f"trap 'env -0 > \"$HOME/variables\"' EXIT; {line}", log)
        assert await process.wait() == exit_code, f"{line}\n{log.read_text()}"
        self.variables = dict(pair.split("=", 1) for pair in saved.read_text().split("\0")[:-1])
        return log.read_text()

    async def _serve(self, line):
        log = self.home / "serve.log"
        self.server = await self._start(f"exec {line}", log)
        await eventually(lambda: "Console" in log.read_text() or self.server.returncode, 60)
        assert self.server.returncode is None, log.read_text()
        self.url = re.search(r"listening on (\S+)", log.read_text())[1]
        return log.read_text()


@pytest.fixture
async def shell(tmp_path):
    opened = Shell(tmp_path)
    yield opened
    if opened.server and opened.server.returncode is None:
        opened.server.kill()
        await opened.server.wait()


async def signed_in(http, printed_link):
    """Follow a console's link, and give the sessions that it shows."""
    page, token = printed_link.strip().split("#token=")
    async with http.get(f"{page}api/sessions", headers={"Authorization": f"Bearer {token}"}) as got:
        return (await got.json())["sessions"]


async def test_one_job_overnight(shell):
    """The walk's agent stands in for both commands; tests/clients runs the real Claude Code."""
    for name in "claude", "my-loop.sh":
        (shell.home / name).write_text(f"#!/usr/bin/env python\n{PLAIN_AGENT}")
        (shell.home / name).chmod(0o755)
    shell.variables["TZ"] = f"NOON{time.gmtime().tm_hour - 12:+}"  # `--until` is far away.
    [block] = blocks(section(README, "One job overnight"), "sh")

    agent, script = await shell.paste(block, exit_code=3)

    for printed in agent, script:
        assert STOPPED in printed
        assert re.search(r"llmguard-proxy: 8 steps, [\d,]+ tokens .* \$0\.0", printed)


async def test_your_own_machine(shell, http):
    way = section(README, "Your own machine")
    [banner] = await shell.paste(re.search(r"`(llmguard-proxy serve.*?)`", way)[1])
    [block] = blocks(way, "sh")

    *_, link = await shell.paste(block)

    for export in re.findall(r"^export .*", block, re.M):
        assert f"{export.replace(DOCUMENTED_URL, shell.url)}\n" in banner
    assert STOPPED in await shell.python(PLAIN_AGENT)
    assert [session["reason"] for session in await signed_in(http, link)] == ["loop"]


async def test_a_team(shell, http, tmp_path):
    async def me(key):
        async with http.get(f"{shell.url}/me", headers={"Authorization": f"Bearer {key}"}) as got:
            return await got.json()

    def key_in(printed):
        return re.search(r"^llmg-\S+$", "".join(printed), re.M)[0]

    shell.variables["OPENAI_API_KEY"] = "the-providers-key"
    [first] = blocks(section(README, "A team"), "sh")
    [second] = blocks(text(ROOT / "docs/teams.md"), "sh")
    async with running_redis(tmp_path) as redis:
        ann = key_in(await shell.paste(first.replace("redis://127.0.0.1:6379", redis.url)))
        assert STOPPED in await shell.python(AGENT.replace("unused", ann))
        month = (await me(ann))["monthly"]
        assert 0 < month["cost_usd"] < month["limits"]["cost_usd"] == 200
        assert (await me("the-providers-key"))["error"]["code"] == "invalid_api_key"
        assert redis.command("DBSIZE") > 0

        bob = key_in(await shell.paste(second))

        async def applied():
            return (await me(bob)).get("timezone") == "Europe/Berlin"

        await eventually(applied)
        assert (await me(bob))["daily"]["limits"]["cost_usd"] == 20


async def test_getting_started(shell, http):
    serve, look, limit = blocks(text(WALK), "sh")
    await shell.paste(serve)

    assert STOPPED in await shell.python(AGENT)

    listed, shown, _, link = await shell.paste(look)
    assert re.search(r"first +stopped: loop", listed)
    assert "8 times" in shown
    assert [session["state"] for session in await signed_in(http, link)] == ["active"]

    await shell.paste(limit)

    async def applied():
        [session] = await signed_in(http, link)
        return session["limits"]["session_cost_usd"] == 20

    await eventually(applied)
