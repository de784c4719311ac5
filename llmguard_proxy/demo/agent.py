"""A small agent on Chat Completions. It has one tool, and knows nothing of any proxy."""

import json
from collections.abc import AsyncIterator, Mapping

import aiohttp
from msgspec import Struct

from llmguard_proxy.domain import Json

MODEL = "gpt-4.1"
SYSTEM = "You are a coding agent. Use the shell until the task is done."
SHELL = {
    "name": "bash",
    "description": "Run a shell command.",
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


class Step(Struct):
    status: int
    headers: Mapping[str, str]
    text: str = ""  # the model's final answer, or an error's message
    command: str = ""


class Agent:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        origin: str,
        headers: Mapping[str, str] | None = None,
        model: str = MODEL,
    ) -> None:
        self._http = http
        self._url = f"{origin}/v1/chat/completions"
        self._headers = headers
        self._model = model
        self._messages: list[Json] = [{"role": "system", "content": SYSTEM}]

    async def work(self, prompt: str, max_steps: int) -> AsyncIterator[Step]:
        """Call the model and run its commands, until it calls none or `max_steps` have passed."""
        self._messages.append({"role": "user", "content": prompt})
        for _ in range(max_steps):
            step = await self._step()
            yield step
            if not step.command:
                return

    async def _step(self) -> Step:
        tools = [{"type": "function", "function": SHELL}]
        request = {"model": self._model, "messages": self._messages, "tools": tools}
        async with self._http.post(self._url, json=request, headers=self._headers) as response:
            answer = await response.json()
        if not response.ok:
            return Step(response.status, response.headers, answer["error"]["message"])
        message = answer["choices"][0]["message"]
        self._messages.append(message)
        commands = [self._run(call) for call in message.get("tool_calls") or ()]
        text = message["content"] or ""
        return Step(response.status, response.headers, text, "; ".join(commands))

    def _run(self, call: Json) -> str:
        """Pretend to run a command, in a shell that knows only `echo`."""
        command: str = json.loads(call["function"]["arguments"])["command"]
        output = command.removeprefix("echo ")
        self._messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        return command
