"""The clients under test. Each is set up from its recipe in docs/clients.md, so those stay true."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import ROOT

AGENTS = Path(__file__).parent / "agents"
DOCUMENTED_URL = "http://127.0.0.1:8787"


def recipe(heading):
    """The first code block under a heading."""
    page = (ROOT / "docs" / "clients.md").read_text()
    return re.search(rf"^### {heading}\n.*?^```\w+\n(.*?)^```", page, re.M | re.S)[1]


@dataclass
class Client:
    heading: str  # of its recipe
    command: str
    variables: dict = field(default_factory=dict)
    file: str = ""  # where the recipe goes, unless it is a list of variables
    resume: str = ""  # the words that go on with the last conversation; a library needs none

    def point_at(self, url, desk):
        text = recipe(self.heading).replace(DOCUMENTED_URL, url)
        if self.file:
            desk.write(self.file, text)
        else:
            desk.variables |= re.findall(r"^export (\w+)=(\S+)$", text, re.M)

    async def say(self, desk, *prompts, under=()):
        """How each process ended. A library takes all the prompts in one."""
        desk.variables |= self.variables
        command = [*under, *shlex.split(self.command)]
        if not self.resume:
            return [await desk.run(*command, *prompts)]
        first, *rest = prompts
        ended = [await desk.run(*command, first)]
        return ended + [await self.go_on(desk, prompt, under) for prompt in rest]

    async def go_on(self, desk, prompt, under=()):
        return await desk.run(*under, *shlex.split(f"{self.command} {self.resume}"), prompt)


def library(heading, script, **variables):
    interpreter = "node" if script.endswith(".mjs") else "python"
    return Client(heading, shlex.join([interpreter, str(AGENTS / script)]), variables)


def codex(options=""):
    command = f"codex exec --sandbox danger-full-access {options}"
    return Client("Codex", command, file="~/.codex/config.toml", resume="resume --last")


def opencode(model):
    return Client("opencode", f"opencode run -m {model}", file="opencode.json", resume="--continue")


def claude(options=""):
    return Client("Claude Code", f"claude --allowedTools Bash {options} -p", resume="--continue")


OPENAI, ANTHROPIC = "OpenAI SDK and its frameworks", "Anthropic SDK"
LIBRARIES = {
    "openai": library(OPENAI, "openai_sdk.py"),
    "anthropic": library(ANTHROPIC, "anthropic_sdk.py"),
    "anthropic-unthreaded": library(ANTHROPIC, "anthropic_unthreaded.py"),
    "google-genai": library("Google Gen AI SDK", "google_sdk.py"),
    "openai-agents": library(OPENAI, "openai_agents.py"),
    "openai-agents-chained": library(OPENAI, "openai_agents_chained.py"),
    "langchain": library(OPENAI, "langchain_agent.py"),
    "pydantic-ai": library(OPENAI, "pydantic_agent.py", MODEL="openai:gpt-4.1"),
    "pydantic-ai-messages": library(
        ANTHROPIC, "pydantic_agent.py", MODEL="anthropic:claude-sonnet-4-6"
    ),
    "vercel": library(OPENAI, "vercel.mjs"),
}
PROGRAMS = {"codex": codex(), "opencode": opencode("openai/gpt-5.5"), "claude": claude()}
# The same programs send quite different requests for these models.
VARIANTS = {
    "codex-gpt-5.5": codex("--model gpt-5.5"),
    "opencode-messages": opencode("anthropic/claude-sonnet-4-6"),
    "opencode-gemini": opencode("google/gemini-2.5-pro"),
    "claude-sonnet-4-6": claude("--model claude-sonnet-4-6"),
}
