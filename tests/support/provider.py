"""A provider on loopback that answers as a test tells it to, and remembers what it was sent."""

import inspect
import json
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Received:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def completion(text="done", *, tokens=(10, 5), model="gpt-4o"):
    message = {"role": "assistant", "content": text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": tokens[0],
            "completion_tokens": tokens[1],
            "total_tokens": sum(tokens),
        },
    }


@dataclass
class Provider:
    """Answers with the next of `script`, then with `default`.

    An answer is a dict (sent as JSON), or a function, async or not, from aiohttp's request to
    a dict or a response.
    """

    url: str = ""
    script: list = field(default_factory=list)
    default: object = field(default_factory=completion)
    received: list = field(default_factory=list)

    async def handle(self, request):
        body = await request.read()
        self.received.append(Received(request.method, request.raw_path, request.headers, body))
        answer = self.script.pop(0) if self.script else self.default
        if callable(answer):
            answer = answer(request)
        if inspect.isawaitable(answer):
            answer = await answer
        return web.json_response(answer) if isinstance(answer, dict) else answer
