"""Chat Completions requests, written as conversations."""

import json
from itertools import count


def chat(*parts, prompt="fix the build", **options):
    """A request whose history is the prompt, then these messages and steps."""
    messages, ids = [user(prompt)], count()
    for part in parts:
        messages += [part] if isinstance(part, dict) else _step(*part, f"call_{next(ids)}")
    return {"model": "gpt-4o", "messages": messages, **options}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def repeats(times):
    return [("read_file", {"path": "a.txt"}, "the same text")] * times


def work(steps):
    return [("read_file", {"path": f"{n}.txt"}, f"the text of file {n}") for n in range(steps)]


def _step(name, arguments, result, call_id):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]
