"""Gemini's generateContent."""

from collections.abc import Iterator, Sequence

import orjson

from benchmarks.apis.interface import KEY
from benchmarks.script import SCHEMA, SYSTEM, TOOL, Said
from llmguard_proxy.demo.apis.interface import data, pieces
from llmguard_proxy.domain import Json, Usage

MODEL = "gemini-2.5-flash"
HEADERS = {"x-goog-api-key": KEY}


def path(streamed: bool) -> str:
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    return f"/v1beta/models/{MODEL}:{method}"


def request(task: str, history: Sequence[object], streamed: bool) -> Json:
    return {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": [{"role": "user", "parts": [{"text": task}]}, *history],
        "tools": [{"functionDeclarations": [{"name": TOOL, "parameters": SCHEMA}]}],
    }


def step(said: Said, result: str) -> list[Json]:
    response = {"id": said.call_id, "name": TOOL, "response": {"output": result}}
    return [_content(said), {"role": "user", "parts": [{"functionResponse": response}]}]


def _content(said: Said) -> Json:
    call = {"id": said.call_id, "name": TOOL, "args": orjson.loads(said.arguments)}
    return {"role": "model", "parts": [{"text": said.text}, {"functionCall": call}]}


def answer(said: Said, usage: Usage) -> Json:
    return {
        "candidates": [{"content": _content(said), "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.total,
        },
        "modelVersion": MODEL,
    }


def stream(body: Json, answer: Json) -> Iterator[bytes]:
    [candidate] = answer["candidates"]
    text, call = candidate["content"]["parts"]
    for piece in pieces(text["text"]):
        yield data({"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]})
    last = {**candidate, "content": {"role": "model", "parts": [call]}}
    yield data({**answer, "candidates": [last]})


def read(answer: Json) -> Said:
    return read_stream([answer])


def read_stream(events: list[Json]) -> Said:
    *texts, last = (part for event in events for part in event["candidates"][0]["content"]["parts"])
    text, call = "".join(part["text"] for part in texts), last["functionCall"]
    return Said(text, call["id"], orjson.dumps(call["args"]).decode())
