"""The strict provider refuses what real ones do. Without this, its silence would prove nothing."""

import pytest

from tests.support.agents import (
    CARRYING,
    KEEPING,
    ChainedResponses,
    Chat,
    ConversationResponses,
    Gemini,
    Messages,
    Responses,
    ThreadedMessages,
)
from tests.support.proxies import Proxy
from tests.support.strict import RECOVERY_BETA

USER = {"role": "user", "content": "a note"}
SYSTEM = {"role": "system", "content": [{"type": "text", "text": "a note"}]}
TEXT = {"type": "text", "text": "a note"}
SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
RECOVERY = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.fixture
def direct(strict, http):
    return Proxy(strict.url, http)


def insert(index, item):
    return lambda agent: agent.history.insert(index, item)


def append(item):
    return lambda agent: agent.history.append(item)


def remove(index):
    return lambda agent: agent.history.pop(index)


def options(**values):
    return lambda agent: agent.options.update(values)


def edit(index, **values):
    return lambda agent: agent.history[index].update(values)


def add_block(index, position, block):
    return lambda agent: agent.history[index]["content"].insert(position, dict(block))


def edit_block(index, position, **values):
    return lambda agent: agent.history[index]["content"][position].update(values)


def edit_part(index, **values):
    return lambda agent: agent.history[index]["parts"][0].update(values)


NEWER_CLAUDE = options(model="claude-opus-5-6")
EDITED_PROMPT = edit_block(0, 0, text="test loop, please")

# Each changes a conversation of two steps.
REFUSED = [
    (Chat, [insert(2, USER)], "followed by tool messages"),
    (Chat, [remove(-1)], "followed by tool messages"),
    (Chat, [remove(1)], "must answer a tool call"),
    (Chat, [append(USER)], "'user' after role 'tool'"),
    (Chat, [append(SYSTEM)], "'system' after role 'tool'"),
    (Chat, [options(model="o1-mini")], "does not support 'system'"),
    (Responses, [insert(2, USER)], "without its following item"),
    (Responses, [edit(1, encrypted_content="other")], "Cannot verify"),
    (Responses, [insert(3, USER)], "before the next message"),
    (Responses, [remove(-1)], "No tool output"),
    (Responses, [append({"type": "compaction_trigger"}), append(USER)], "must be last"),
    (Responses, [append({"type": "item_reference", "id": "msg_made_up"})], "not found"),
    (Responses, [append({"role": "assistant", "id": "msg_made_up", "content": []})], "not found"),
    (ChainedResponses, [options(previous_response_id="resp_made_up")], "not found"),
    (ChainedResponses, [options(conversation="conv_1")], "mutually exclusive"),
    (ChainedResponses, [insert(0, USER)], "No tool output"),
    (ConversationResponses, [options(conversation="conv_made_up")], "not found"),
    (ConversationResponses, [edit(0, call_id="call_made_up")], "No tool call"),
    (Messages, [add_block(-1, 0, TEXT)], "immediately after"),
    (Messages, [insert(-1, USER)], "immediately after"),
    (Messages, [add_block(3, 1, SERVER_CALL), add_block(4, 1, TEXT)], "may hold only"),
    (Messages, [edit_block(3, 1, caller={"type": "code"}), add_block(4, 1, TEXT)], "may hold only"),
    (Messages, [append(SYSTEM)], "does not support role"),
    (Messages, [NEWER_CLAUDE, append(SYSTEM), lambda a: a.say("go")], "not precede"),
    (Messages, [edit_block(1, 0, thinking="Other thoughts.")], "cannot be modified"),
    (Messages, [add_block(1, 0, {"type": "redacted_thinking", "data": "x"})], "cannot be modified"),
    (Messages, [EDITED_PROMPT], "bound to a different conversation"),
    (Messages, [add_block(2, 1, TEXT)], "bound to a different conversation"),
    (Messages, [options(system="Another.")], "bound to a different conversation"),
    (Messages, [options(tools=[])], "bound to a different conversation"),
    (Messages, [options(thinking=RECOVERY)], "Extra inputs"),
    (ThreadedMessages, [options(thread={"previous_message_id": "msg_made_up"})], "not found"),
    (ThreadedMessages, [edit(0, content=[dict(TEXT)])], "immediately after"),
    (Gemini, [edit_part(1, thoughtSignature=None)], "thought_signature"),
    (Gemini, [remove(-1)], "one function response"),
]
ACCEPTED = [
    *[(agent, []) for agent in CARRYING + KEEPING],
    (Chat, [options(model="gpt-4.1"), append(USER)]),
    (Responses, [append(USER)]),
    (Messages, [add_block(-1, 1, TEXT)]),
    (Messages, [NEWER_CLAUDE, append(SYSTEM)]),
    (Messages, [edit(0, content="test loop"), options(max_tokens=5)]),
]


async def changed(agent, changes):
    await agent.run(2)
    for change in changes:
        change(agent)
    return await agent.step()


@pytest.mark.parametrize(("agent", "changes", "complaint"), REFUSED)
async def test_it_refuses(direct, strict, agent, changes, complaint):
    step = await changed(agent(direct, "test loop"), changes)

    assert step.reply.status == 400
    assert complaint in step.text
    assert strict.refused == [step.text]


@pytest.mark.parametrize(("agent", "changes"), ACCEPTED)
async def test_it_accepts(direct, agent, changes):
    step = await changed(agent(direct, "test loop"), changes)

    assert step.reply.status == 200, step.text


@pytest.mark.parametrize(
    ("kind", "status", "dropped"), [("adaptive", 200, 2), ("disabled", 400, 0)]
)
async def test_the_recovery_drops_thinking_that_no_longer_fits(
    direct, strict, kind, status, dropped
):
    agent = Messages(direct, "test loop", headers={"anthropic-beta": f"other, {RECOVERY_BETA}"})

    step = await changed(agent, [EDITED_PROMPT, options(thinking={**RECOVERY, "type": kind})])

    assert (step.reply.status, strict.dropped_thinking) == (status, dropped)
