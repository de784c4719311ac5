import asyncio
import json
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from llmguard_proxy.cli import flags
from llmguard_proxy.cli.launch.process import PASSED_ON
from llmguard_proxy.cli.main import main


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(Path("report.json").read_text())


@pytest.fixture(autouse=True)
def own_home_and_upstreams(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("CODEX_HOME", "CODEX_API_KEY", "CLAUDE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI_API_BASE", "ANTHROPIC_API_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"LLMGUARD_UPSTREAMS__{name}__BASE_URL", provider.url)


@pytest.fixture
async def run(capfd, monkeypatch):
    """The command in this process and on the test's loop, which saves a start-up each time."""
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(
        flags, "run_loop", lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
    )

    async def run_one(*words):
        code = await asyncio.to_thread(main, ["run", "--report", "report.json", *map(str, words)])
        return Ended(code, *capfd.readouterr())

    handlers = {each: signal.getsignal(each) for each in signal.Signals if each.name in PASSED_ON}
    yield run_one
    for number, handler in handlers.items():
        signal.signal(number, handler)
