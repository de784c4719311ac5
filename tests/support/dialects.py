"""One run, and one streamed answer, written out in each dialect."""

import json

from hypothesis import strategies

from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.domain import OPENING_CHARS

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "gemini": "/v1beta/models/m:generateContent",
}
HISTORY_FIELDS = {
    "chat": "messages",
    "responses": "input",
    "messages": "messages",
    "gemini": "contents",
}


def read(name, body, path=None, headers=None):
    return DIALECTS[name].read(body, path or PATHS[name], headers or {})


def request(name, *script, **options):
    """A script holds ("user", text), ("model", text, *calls) and ("results", *results).

    A call is (id, name, arguments), and a result is (id, text).
    """
    history = [item for entry in script for item in _WRITERS[name](*entry)]
    return {"model": "m", HISTORY_FIELDS[name]: history, **options}


def _chat(kind, *rest):
    if kind == "results":
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in rest]
    message = {"role": "user" if kind == "user" else "assistant", "content": rest[0] or None}
    for id, name, arguments in rest[1:]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    return [message]


def _responses(kind, *rest):
    if kind == "results":
        return [{"type": "function_call_output", "call_id": id, "output": out} for id, out in rest]
    if kind == "user":
        return [{"role": "user", "content": rest[0]}]
    items = [{"type": "reasoning", "id": "rs_1", "summary": []}]
    if rest[0]:
        content = [{"type": "output_text", "text": rest[0]}]
        items.append({"type": "message", "role": "assistant", "content": content})
    return items + [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in rest[1:]
    ]


def _messages(kind, *rest):
    if kind == "results":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in rest]
        return [{"role": "user", "content": blocks}]
    if kind == "user":
        return [{"role": "user", "content": rest[0]}]
    blocks = [{"type": "thinking", "thinking": "hmm", "signature": "s"}]
    blocks += [{"type": "text", "text": rest[0]}] if rest[0] else []
    blocks += [{"type": "tool_use", "id": id, "name": n, "input": args} for id, n, args in rest[1:]]
    return [{"role": "assistant", "content": blocks}]


def _gemini(kind, *rest):
    if kind == "results":
        results = [{"id": id, "name": "f", "response": {"output": text}} for id, text in rest]
        return [{"role": "user", "parts": [{"functionResponse": one} for one in results]}]
    if kind == "user":
        return [{"role": "user", "parts": [{"text": rest[0]}]}]
    parts = [{"text": "hmm", "thought": True}, {"text": rest[0]}]
    parts += [{"functionCall": {"id": id, "name": n, "args": args}} for id, n, args in rest[1:]]
    return [{"role": "model", "parts": parts}]


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}

# Every stream below says this, makes these calls, and uses 100 tokens in (60 cached) and 20 out.
WORDS = ["Héllo ", '"wörld"', " 世界\n"]
CALLS = [("c1", "read", {"path": "é.txt", "lines": [1, 2]}), ("c2", "list", {})]


def stream_events(name):
    return {
        "chat": _chat_events,
        "responses": _responses_events,
        "messages": _messages_events,
        "gemini": _gemini_events,
    }[name]()


def chunk(delta=None, finish=None, **fields):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    return {"id": "a1", "model": "m-1", "choices": [choice], "usage": None, **fields}


def _halves(arguments):
    text = json.dumps(arguments, ensure_ascii=False) if arguments else ""
    return text[:5], text[5:]


def _chat_events():
    events = [chunk({"role": "assistant"}), *(chunk({"content": word}) for word in WORDS)]
    for index, (id, name, arguments) in enumerate(CALLS):
        pieces = [{"id": id, "function": {"name": name}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(arguments)]
        events += [chunk({"tool_calls": [{"index": index, **piece}]}) for piece in pieces]
    details = {"cached_tokens": 60}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": details}
    return [*events, chunk(finish="tool_calls"), chunk(choices=[], usage=usage), "[DONE]"]


def _responses_events():
    items = _responses("model", "".join(WORDS), *CALLS)
    begun = {"id": "a1", "model": "m-1", "status": "in_progress", "output": [], "usage": None}
    details = {"cached_tokens": 60}
    usage = {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": details}
    done = {**begun, "status": "completed", "output": items, "usage": usage}
    return [
        {"type": "response.created", "response": begun},
        *({"type": "response.output_text.delta", "delta": word} for word in WORDS),
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": done},
    ]


def _messages_events():
    def block(index, start, deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"id": "a1", "model": "m-1", "usage": usage}}]
    words = [{"type": "text_delta", "text": word} for word in WORDS]
    events += block(0, {"type": "text", "text": ""}, words)
    for index, (id, name, arguments) in enumerate(CALLS, 1):
        halves = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        events += block(index, {"type": "tool_use", "id": id, "name": name, "input": {}}, halves)
    last = {"input_tokens": None, "output_tokens": 20}
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": last}
    return [*events, ending, {"type": "message_stop"}]


def _gemini_events():
    def event(parts, usage, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        names = {"responseId": "a1", "modelVersion": "m-1"}
        return {"candidates": [candidate], "usageMetadata": usage, **names}

    early = {"promptTokenCount": 90}
    last = {**early, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 60}
    last |= {"candidatesTokenCount": 5, "thoughtsTokenCount": 15}
    [content] = _gemini("model", "", *CALLS)
    words = [event([{"text": word}], early) for word in WORDS]
    return [*words, event(content["parts"], last, finishReason="STOP")]


def sse(*events, newline="\n"):
    lines = [e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events]
    return "".join(f"data: {line}{newline}{newline}" for line in lines).encode()


def cuts():
    """Where to split some bytes, as shares of their length."""
    return strategies.lists(strategies.integers(0, 10_000).map(lambda n: n / 10_000), max_size=30)


def split(data, shares):
    edges = [0, *sorted(int(share * len(data)) for share in shares), len(data)]
    return [data[edges[n] : edges[n + 1]] for n in range(len(edges) - 1)]


def run_meter(name, *chunks, hide_usage=False, text_chars=OPENING_CHARS):
    """The meter after the end of the stream, and the bytes that the client got."""
    meter = DIALECTS[name].meter(text_chars=text_chars, hide_usage=hide_usage)
    return meter, b"".join([*map(meter.feed, chunks), meter.flush()])
