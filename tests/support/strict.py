"""The mock provider, made as strict as the real ones: it answers 400 to what they refuse.

Written from the providers' rules, with no code from `dialects`. Where only some servers have a
rule and a client could keep it everywhere, it holds for every model.
"""

import json
from itertools import pairwise, takewhile

from llmguard_proxy.demo.provider import Mock, Refusal

RECOVERY_BETA = "thinking-binding-controls-2026-08-01"
THINKING = ("thinking", "redacted_thinking")
CALLS = ("function_call", "custom_tool_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output")


def require(condition, message):
    if not condition:
        raise Refusal(400, message)


class Strict(Mock):
    def __init__(self):
        super().__init__()
        self.refused = []  # the message of each 400
        self.dropped_thinking = 0  # blocks that were let go under the recovery beta
        self._issued = {}  # every answer, item and conversation, by id
        self._successors = {}  # the item that followed each reasoning item
        self._signed = {}  # by signature: what was signed, and all that came before it

    def answer(self, api, asked):
        try:
            self._check(asked)
            answer, streamed = super().answer(api, asked)
        except Refusal as refusal:
            if refusal.status == 400:
                self.refused.append(str(refusal))
            raise
        self._record(asked.body, answer)
        return answer, streamed

    def _check(self, asked):
        if "/chat/completions" in asked.path:
            check_chat(asked.body)
        elif "/responses" in asked.path:
            self._check_responses(asked.body)
        elif "/messages" in asked.path:
            self._check_messages(asked.body, asked.headers)
        elif "/models/" in asked.path:
            self._check_gemini(asked.body.get("generateContentRequest", asked.body))

    def _record(self, body, answer):
        items = answer.get("output", [])
        self._issued |= {thing["id"]: thing for thing in (answer, *items) if "id" in thing}
        if "conversation" in answer:
            self._issued[answer["conversation"]["id"]] = answer
        self._successors |= {item["id"]: after["id"] for item, after in pairwise(items)}
        for block in answer.get("content", ()):
            if "signature" in block:
                self._signed[block["signature"]] = (block, prefix(body, len(body["messages"])))
        for candidate in answer.get("candidates", ()):
            for part in candidate["content"]["parts"]:
                if "thoughtSignature" in part:
                    self._signed[part["thoughtSignature"]] = (part, None)

    def _known(self, name):
        require(name in self._issued, f"Item with id '{name}' not found.")
        return self._issued[name]

    def _check_responses(self, body):
        names = [body[key] for key in ("previous_response_id", "conversation") if body.get(key)]
        require(len(names) < 2, "previous_response_id and conversation are mutually exclusive.")
        kept = [self._known(name["id"] if isinstance(name, dict) else name) for name in names]
        given = [] if isinstance(body["input"], str) else body["input"]
        items = [self._resolve(item) for item in given]
        for item, after in pairwise([*items, {}]):
            if item.get("type") == "reasoning" and "id" in item:
                follows = after.get("id") == self._successors[item["id"]]
                require(follows, "A reasoning item was provided without its following item.")
            require(item.get("type") != "compaction_trigger" or not after, "Trigger must be last.")
        check_outputs([*(kept[0].get("output", []) if kept else []), *items])

    def _resolve(self, item):
        """Clients make up ids for their own items, but those of the model's must be ours."""
        kind = item.get("type")
        if kind == "item_reference":
            return self._known(item["id"])
        if "id" in item and (kind in (*CALLS, "reasoning") or item.get("role") == "assistant"):
            sealed = self._known(item["id"]).get("encrypted_content")
            require(item.get("encrypted_content", sealed) == sealed, "Cannot verify the content.")
        return item

    def _check_messages(self, body, headers):
        previous = (body.get("thread") or {}).get("previous_message_id")
        kept = [self._known(previous)] if previous else []
        check_results([*kept, *body["messages"]])
        check_system_messages(body)
        forgiving = asks_for_recovery(body, headers)
        for index, message in enumerate(body["messages"]):
            for block in blocks(message["content"]):
                if block["type"] in THINKING:
                    self._check_thinking(block, body, index, forgiving)

    def _check_thinking(self, block, body, index, forgiving):
        signed, before = self._signed.get(block.get("signature"), (None, None))
        where = f"messages.{index}.content.0"
        require(block == signed, f"{where}: `thinking` blocks cannot be modified.")
        if before != prefix(body, index):
            require(
                forgiving,
                f"{where}: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation.",
            )
            self.dropped_thinking += 1

    def _check_gemini(self, body):
        for content, after in pairwise([*body["contents"], {"parts": []}]):
            calls = [part for part in content["parts"] if "functionCall" in part]
            answers = [part for part in after["parts"] if "functionResponse" in part]
            require(len(calls) == len(answers), "Each function call needs one function response.")
            if calls:
                signature = calls[0].get("thoughtSignature") or ""
                signed = signature.replace("-", "+").replace("_", "/") in self._signed
                require(signed, "Function call is missing a valid thought_signature.")


def check_chat(body):
    waiting, last_role = set(), None
    for message in body["messages"]:
        role = message["role"]
        if role == "tool":
            require(message["tool_call_id"] in waiting, "A tool message must answer a tool call.")
            waiting.remove(message["tool_call_id"])
        else:
            require(not waiting, "tool_calls must be followed by tool messages.")
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
        if body["model"].startswith("mistral") and last_role == "tool":
            require(role in ("tool", "assistant"), f"Unexpected role '{role}' after role 'tool'.")
        if body["model"] == "o1-mini":
            require(role != "system", "This model does not support 'system'.")
        last_role = role
    require(not waiting, "tool_calls must be followed by tool messages.")


def check_outputs(items):
    waiting = set()
    for item in items:
        if item.get("type") in CALLS:
            waiting.add(item["call_id"])
        elif item.get("type") in OUTPUTS:
            require(item["call_id"] in waiting, "No tool call found for this output.")
            waiting.remove(item["call_id"])
        elif "role" in item:
            require(not waiting, "No tool output found before the next message.")
    require(not waiting, "No tool output found for a tool call.")


def check_results(messages):
    nothing = {"content": []}
    for message, after in pairwise([nothing, *messages, nothing]):
        asked, given = blocks(message["content"]), blocks(after["content"])
        calls = [block for block in asked if block["type"] == "tool_use"]
        results = list(takewhile(lambda block: block["type"] == "tool_result", given))
        rest = given[len(results) :]
        require(
            {call["id"] for call in calls} == {result["tool_use_id"] for result in results}
            and all(block["type"] != "tool_result" for block in rest),
            "`tool_use` ids were found without `tool_result` blocks immediately after.",
        )
        if calls and is_suspended(asked):
            require(not rest, "This message may hold only `tool_result` blocks.")


def is_suspended(content):
    """A server tool has yet to run, or code that the model wrote is waiting for a result."""
    answered = {block.get("tool_use_id") for block in content}
    return any(
        (block["type"] == "server_tool_use" and block["id"] not in answered)
        or (block.get("caller") or {}).get("type", "direct") != "direct"
        for block in content
    )


def check_system_messages(body):
    roles = [message["role"] for message in body["messages"]]
    if "-4-" in body["model"]:
        require("system" not in roles, "This model does not support role 'system'.")
    misplaced = {("assistant", "system"), ("system", "user")} & set(pairwise(roles))
    require(not misplaced, "A system message must follow a user turn and not precede one.")


def asks_for_recovery(body, headers):
    thinking = body.get("thinking") or {}
    if "block_binding" not in thinking:
        return False
    betas = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",")]
    require(RECOVERY_BETA in betas, "thinking.block_binding: Extra inputs are not permitted.")
    require(thinking.get("type") in ("enabled", "adaptive"), "block_binding needs thinking on.")
    return thinking["block_binding"].get("prefix_mismatch_behavior") == "drop_block"


def prefix(body, length):
    """What a signature covers: the system prompt, the tools and the messages before it."""
    messages = [
        [message["role"], [b for b in blocks(message["content"]) if b["type"] not in THINKING]]
        for message in body["messages"][:length]
    ]
    covered = [blocks(body.get("system", [])), body.get("tools", []), messages]
    return json.dumps(without_cache_control(covered), sort_keys=True)


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def without_cache_control(value):
    if isinstance(value, dict):
        return {k: without_cache_control(v) for k, v in value.items() if k != "cache_control"}
    return [without_cache_control(v) for v in value] if isinstance(value, list) else value
