"""Chat Completions streams for the scripted provider."""

import json

from aiohttp import web


def event(data):
    return b"data: " + json.dumps(data).encode() + b"\n\n"


def delta(text):
    return event({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]})


FINISH = event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
USAGE = event({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})
DONE = b"data: [DONE]\n\n"


async def open_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


def stream(*events):
    async def answer(request):
        response = await open_stream(request)
        for each in events:
            await response.write(each)
        return response

    return answer
