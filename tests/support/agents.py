"""One small agent for each API, and for each way of leaving the history with the provider.

Each keeps its history as real clients do, sends back all that the model gave it, and has one
tool, `bash`, which pretends to run `echo`.
"""

import base64
import copy
import json
from dataclasses import dataclass

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


@dataclass
class Step:
    reply: object
    text: str = ""  # the model's, or an error's
    command: str | None = None

    @property
    def guard(self):
        return self.reply.guard

    @property
    def session(self):
        return self.reply.headers["X-Agent-Session"]


def guards(steps):
    return [step.guard for step in steps]


class Agent:
    def __init__(self, proxy, prompt, *, headers=None, stream=False, system="You fix builds."):
        self.proxy, self.headers, self.stream, self.system = proxy, headers or {}, stream, system
        self.history, self.options = [], {}
        self.has_tools = True
        self.run_tool = lambda command: command.removeprefix("echo ")
        self.say(prompt)

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def fork(self):
        """The same conversation so far, to go on separately."""
        twin = copy.copy(self)
        twin.history, twin.options = copy.deepcopy((self.history, self.options))
        return twin

    async def step(self):
        """One model call, and the tool call that it asks for."""
        reply = await self.send(self.path, {**self.body(), **self.options})
        if reply.status != 200:
            return Step(reply, reply.json["error"]["message"])
        answer = self.gather(events(reply.body)) if self.stream else reply.json
        return Step(reply, *self.take(answer))

    async def run(self, steps=50):
        """Go on until a final answer, an error, or that many steps."""
        done = [await self.step()]
        while done[-1].command and len(done) < steps:
            done.append(await self.step())
        return done

    async def send(self, path, body):
        return await self.proxy.post(body, path, headers=self.headers)


def events(stream):
    lines = stream.decode().splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]


class Chat(Agent):
    path = "/v1/chat/completions"
    model = "mistral-large-latest"  # the strictest about the order of roles

    def body(self):
        tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
        return {
            "model": self.model,
            "messages": [{"role": "system", "content": self.system}, *self.history],
            "stream": self.stream,
            **({"tools": tools} if self.has_tools else {}),
        }

    def gather(self, chunks):
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
        message = {"role": "assistant", "content": "".join(d.get("content") or "" for d in deltas)}
        if parts := [call for delta in deltas for call in delta.get("tool_calls", ())]:
            arguments = "".join(part["function"]["arguments"] for part in parts)
            function = {"name": parts[0]["function"]["name"], "arguments": arguments}
            message["tool_calls"] = [
                {"id": parts[0]["id"], "type": "function", "function": function}
            ]
        return {"choices": [{"message": message}]}

    def take(self, answer):
        message, command = answer["choices"][0]["message"], None
        self.history.append(message)
        for call in message.get("tool_calls") or ():
            command = json.loads(call["function"]["arguments"])["command"]
            result = self.run_tool(command)
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return message["content"] or "", command


class Responses(Agent):
    path = "/v1/responses"
    count_path = "/v1/responses/input_tokens"

    def body(self):
        tools = [{"type": "function", "name": "bash", "parameters": SCHEMA}]
        return {
            "model": "gpt-4.1",
            "instructions": self.system,
            "input": self.history,
            "include": ["reasoning.encrypted_content"],
            "stream": self.stream,
            **({"tools": tools} if self.has_tools else {}),
        }

    def gather(self, events):
        assert events[-1]["type"] == "response.completed"
        return events[-1]["response"]

    def keep(self, answer):
        self.history += answer["output"]

    def take(self, answer):
        self.keep(answer)
        item = answer["output"][-1]
        if item["type"] != "function_call":
            return "".join(part["text"] for part in item.get("content", ())), None
        command = json.loads(item["arguments"])["command"]
        output = {"call_id": item["call_id"], "output": self.run_tool(command)}
        self.history.append({"type": "function_call_output", **output})
        return "", command


class ChainedResponses(Responses):
    def keep(self, answer):
        self.history, self.options["previous_response_id"] = [], answer["id"]


class ConversationResponses(Responses):
    async def step(self):
        if "conversation" not in self.options:
            self.options["conversation"] = (await self.send("/v1/conversations", {})).json["id"]
        return await super().step()

    def keep(self, answer):
        self.history = []


class Messages(Agent):
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"

    def say(self, text):
        return super().say([{"type": "text", "text": text}])

    def body(self):
        # As Claude Code does, mark only the newest block for the cache.
        messages = copy.deepcopy(self.history)
        messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return {
            "model": "claude-sonnet-4-6",
            "max_tokens": 1024,
            "thinking": {"type": "adaptive"},
            "system": self.system,
            "messages": messages,
            "stream": self.stream,
            **({"tools": [{"name": "bash", "input_schema": SCHEMA}]} if self.has_tools else {}),
        }

    async def send(self, path, body):
        headers = {"anthropic-version": "2023-06-01", **self.headers}
        return await self.proxy.post(body, path, headers=headers)

    def gather(self, events):
        content = [event["content_block"] for event in events if "content_block" in event]
        for event in events:
            if event["type"] == "content_block_delta":
                block = content[event["index"]]
                [(field, piece)] = [pair for pair in event["delta"].items() if pair[0] != "type"]
                block[field] = block.get(field, "") + piece
        for block in content:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
        return {**events[0]["message"], "content": content}

    def keep(self, answer):
        self.history.append({"role": "assistant", "content": answer["content"]})

    def take(self, answer):
        self.keep(answer)
        block = answer["content"][-1]
        if block["type"] == "text":
            return block["text"], None
        command = block["input"]["command"]
        result = {"tool_use_id": block["id"], "content": self.run_tool(command)}
        self.history.append({"role": "user", "content": [{"type": "tool_result", **result}]})
        return "", command


class ThreadedMessages(Messages):
    """As Anthropic's tool runner: after the first request, neither history nor tools."""

    def body(self):
        body = super().body()
        if "thread" not in self.options:
            return {**body, "thread": {"type": "create"}}
        return {key: value for key, value in body.items() if key not in ("system", "tools")}

    def keep(self, answer):
        self.history = []
        self.options["thread"] = {"type": "continue", "previous_message_id": answer["id"]}


class Gemini(Agent):
    count_path = "/v1beta/models/gemini-2.5-pro:countTokens"

    @property
    def path(self):
        method = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
        return f"/v1beta/models/gemini-2.5-pro:{method}"

    def say(self, text):
        self.history.append({"role": "user", "parts": [{"text": text}]})
        return self

    def body(self):
        tools = [{"functionDeclarations": [{"name": "bash", "parameters": SCHEMA}]}]
        return {
            "systemInstruction": {"parts": [{"text": self.system}]},
            "contents": self.history,
            **({"tools": tools} if self.has_tools else {}),
        }

    def gather(self, chunks):
        parts = [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]
        calls = [part for part in parts if "functionCall" in part]
        parts = calls or [{"text": "".join(part["text"] for part in parts)}]
        return {"candidates": [{"content": {"role": "model", "parts": parts}}]}

    def take(self, answer):
        content = answer["candidates"][0]["content"]
        self.history.append(content)
        [part] = content["parts"]
        if "text" in part:
            return part["text"], None
        # Google's SDK decodes a signature, and encodes it again in the URL-safe alphabet.
        signature = base64.b64decode(part["thoughtSignature"])
        part["thoughtSignature"] = base64.urlsafe_b64encode(signature).decode()
        command = part["functionCall"]["args"]["command"]
        response = {"name": "bash", "response": {"output": self.run_tool(command)}}
        self.history.append({"role": "user", "parts": [{"functionResponse": response}]})
        return "", command


LOOP = ["ok"] * 5 + ["warned"] * 3 + ["stopped"]  # request N carries N - 1 repeats
CARRYING = [Chat, Responses, Messages, Gemini]  # these send the whole history each time
KEEPING = [ChainedResponses, ConversationResponses, ThreadedMessages]  # the provider keeps it
