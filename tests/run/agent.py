"""A small agent: `agent.py TIMES [CODE]` repeats one step until it has made that many calls.

It uses only the standard library, which starts quickly and obeys HTTP_PROXY as the SDKs do.
"""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def step(number):
    function = {"name": "read_file", "arguments": "{}"}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "the same text"}
    return [{"role": "assistant", "tool_calls": [call]}, result]


def ask(messages):
    body = json.dumps({"model": os.environ.get("MODEL", "gpt-4o"), "messages": messages})
    headers = {"Content-Type": "application/json", **json.loads(os.environ.get("HEADERS", "{}"))}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    try:
        with urlopen(Request(url, body.encode(), headers)) as response:
            return json.load(response)["choices"][0]["message"]["content"]
    except HTTPError as error:
        return json.load(error)["error"]["message"]


def work(times):
    messages = [{"role": "user", "content": "fix the build"}]
    for number in range(times):
        print(text := ask(messages), flush=True)
        if text != "done":
            return
        messages += step(number)


if __name__ == "__main__":
    work(int(sys.argv[1]))
    sys.exit(int(sys.argv[2]) if sys.argv[2:] else 0)
