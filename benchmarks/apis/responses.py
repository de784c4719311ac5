"""OpenAI Responses, with the history sent each time."""

from collections.abc import Sequence

from benchmarks.apis.interface import KEY
from benchmarks.script import SCHEMA, SYSTEM, TOOL, Said
from llmguard_proxy.demo.apis import responses
from llmguard_proxy.domain import Json, Usage

MODEL = "gpt-4o"
HEADERS = {"Authorization": f"Bearer {KEY}"}

stream = responses.stream


def path(streamed: bool) -> str:
    return "/v1/responses"


def request(task: str, history: Sequence[object], streamed: bool) -> Json:
    return {
        "model": MODEL,
        "instructions": SYSTEM,
        "input": [{"role": "user", "content": task}, *history],
        "tools": [{"type": "function", "name": TOOL, "parameters": SCHEMA}],
        "store": False,
        "stream": streamed,
    }


def step(said: Said, result: str) -> list[Json]:
    output = {"type": "function_call_output", "call_id": said.call_id, "output": result}
    return [*_items(said), output]


def _items(said: Said) -> list[Json]:
    part = {"type": "output_text", "text": said.text, "annotations": []}
    call = {"call_id": said.call_id, "name": TOOL, "arguments": said.arguments}
    return [
        {"type": "message", "id": f"msg_{said.call_id}", "role": "assistant", "content": [part]},
        {"type": "function_call", "id": f"fc_{said.call_id}", **call},
    ]


def answer(said: Said, usage: Usage) -> Json:
    return {
        "id": f"resp_{said.call_id}",
        "object": "response",
        "created_at": 1_750_000_000,
        "status": "completed",
        "model": MODEL,
        "output": _items(said),
        "usage": {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.total,
        },
    }


def read(answer: Json) -> Said:
    message, call = answer["output"]
    return Said(message["content"][0]["text"], call["call_id"], call["arguments"])


def read_stream(events: list[Json]) -> Said:
    whole = read(events[-1]["response"])
    pieces = (event["delta"] for event in events if event["type"] == "response.output_text.delta")
    return Said("".join(pieces), whole.call_id, whole.arguments)
