"""OpenAI Chat Completions."""

from collections.abc import Sequence

from benchmarks.apis.interface import KEY
from benchmarks.script import SCHEMA, SYSTEM, TOOL, Said
from llmguard_proxy.demo.apis import chat
from llmguard_proxy.domain import Json, Usage

MODEL = "gpt-4o"
HEADERS = {"Authorization": f"Bearer {KEY}"}

stream = chat.stream


def path(streamed: bool) -> str:
    return "/v1/chat/completions"


def request(task: str, history: Sequence[object], streamed: bool) -> Json:
    opening = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    return {
        "model": MODEL,
        "messages": [*opening, *history],
        "tools": [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}],
        **({"stream": True, "stream_options": {"include_usage": True}} if streamed else {}),
    }


def step(said: Said, result: str) -> list[Json]:
    return [_message(said), {"role": "tool", "tool_call_id": said.call_id, "content": result}]


def _message(said: Said) -> Json:
    function = {"name": TOOL, "arguments": said.arguments}
    call = {"id": said.call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": said.text, "tool_calls": [call]}


def answer(said: Said, usage: Usage) -> Json:
    return {
        "id": f"chatcmpl-{said.call_id}",
        "object": "chat.completion",
        "created": 1_750_000_000,
        "model": MODEL,
        "choices": [{"index": 0, "message": _message(said), "finish_reason": "tool_calls"}],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
        },
    }


def read(answer: Json) -> Said:
    return _join([answer["choices"][0]["message"]])


def read_stream(events: list[Json]) -> Said:
    return _join([choice["delta"] for event in events for choice in event["choices"]])


def _join(parts: list[Json]) -> Said:
    calls = [call for part in parts for call in part.get("tool_calls") or ()]
    text = "".join(part.get("content") or "" for part in parts)
    return Said(text, calls[0]["id"], "".join(call["function"]["arguments"] for call in calls))
