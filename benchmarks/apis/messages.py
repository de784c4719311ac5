"""Anthropic Messages."""

from collections.abc import Sequence

import orjson

from benchmarks.apis.interface import KEY
from benchmarks.script import SCHEMA, SYSTEM, TOOL, Said
from llmguard_proxy.demo.apis import messages
from llmguard_proxy.domain import Json, Usage

MODEL = "claude-sonnet-4-5"
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}

stream = messages.stream


def path(streamed: bool) -> str:
    return "/v1/messages"


def request(task: str, history: Sequence[object], streamed: bool) -> Json:
    return {
        "model": MODEL,
        "max_tokens": 4096,
        "system": SYSTEM,
        "messages": [{"role": "user", "content": task}, *history],
        "tools": [{"name": TOOL, "input_schema": SCHEMA}],
        "stream": streamed,
    }


def step(said: Said, result: str) -> list[Json]:
    block = {"type": "tool_result", "tool_use_id": said.call_id, "content": result}
    return [{"role": "assistant", "content": _blocks(said)}, {"role": "user", "content": [block]}]


def _blocks(said: Said) -> list[Json]:
    call = {"id": said.call_id, "name": TOOL, "input": orjson.loads(said.arguments)}
    return [{"type": "text", "text": said.text}, {"type": "tool_use", **call}]


def answer(said: Said, usage: Usage) -> Json:
    return {
        "id": f"msg_{said.call_id}",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": _blocks(said),
        "stop_reason": "tool_use",
        "usage": {"input_tokens": usage.input, "output_tokens": usage.output},
    }


def read(answer: Json) -> Said:
    text, call = answer["content"]
    return Said(text["text"], call["id"], orjson.dumps(call["input"]).decode())


def read_stream(events: list[Json]) -> Said:
    text, call = (event["content_block"] for event in events if "content_block" in event)
    deltas = [event["delta"] for event in events if "delta" in event]
    text["text"] = "".join(delta.get("text", "") for delta in deltas)
    call["input"] = orjson.loads("".join(delta.get("partial_json", "") for delta in deltas))
    return read({"content": [text, call]})
