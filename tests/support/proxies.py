"""A proxy under test, in this process or as a real `serve` process, and how to talk to it."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import aiohttp

ADMIN_TOKEN = "admin-token-for-tests"


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def guard(self):
        return self.headers.get("X-Agent-Guard")

    @property
    def reason(self):
        return self.headers.get("X-Agent-Guard-Reason")


@dataclass
class Proxy:
    url: str
    http: aiohttp.ClientSession
    app: object = None  # in this process: the running `app.App`
    events: list = field(default_factory=list)  # in this process: all that it reported
    process: subprocess.Popen | None = None  # for `serve`, with the two files below
    config: Path | None = None
    log: Path | None = None

    async def send(self, method, path, **options):
        async with self.http.request(method, self.url + path, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def post(self, body, path="/v1/chat/completions", *, session=None, headers=None):
        named = {"X-Agent-Session": session} if session else {}
        headers = {"Content-Type": "application/json", **named, **(headers or {})}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return await self.send("POST", path, data=data, headers=headers)

    async def admin(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        return await self.send(method, "/admin/api" + path, json=body, headers=headers)

    async def session(self, name):
        return (await self.admin("GET", "/sessions/" + quote(name, safe=""))).json

    async def metrics(self):
        return (await self.send("GET", "/metrics")).body.decode()


async def start_process(arguments, log, python=sys.executable, **options):
    """Start `serve` on a free port, and give the process and its URL once it listens."""
    command = [python, "-m", "llmguard_proxy", "serve", "--port", "0", *arguments]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)  # noqa: ASYNC220
    while not (found := re.search(r"listening on (http://\S+)", log.read_text())):
        assert process.poll() is None, log.read_text()
        await asyncio.sleep(0.02)
    return process, found[1]


async def eventually(check, seconds=20):
    """Wait until `check`, async or not, gives something true; and give that."""
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.02)
