import pytest

from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.dialects.compaction import asks_for_summary
from tests.support.dialects import read, request

TRANSCRIPT = "[User]: hello\n[Assistant]: hi\n" * 2000


@pytest.mark.parametrize(
    "prompt",
    [
        "Summarize the conversation so far.",
        "summarise our chat",
        "Context is nearly full. Please condense this session into a few lines.",
        "No tools now.\n\nYour job is to write a thorough summary of the conversation so far, with",
        "Your task is to create a summary of the RECENT portion of the conversation — the part",
        "We are at a checkpoint. Write a handoff summary for the model that takes over.",
        "Produce a continuation summary that lets you pick the work up again.",
        "Give me a short prompt for continuing our conversation above.",
        "Update the running summary below using the conversation history above.",
        f"Summarize the following conversation:\n{TRANSCRIPT}",
        f"<conversation>\n{TRANSCRIPT}</conversation>\n\nMerge the two. Construct one new summary.",
        "请总结以上对话，保留关键信息。",
    ],
    ids=lambda prompt: prompt[:30],
)
def test_a_request_for_a_summary_of_the_conversation(prompt):
    assert asks_for_summary(prompt)


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "continue",
        "Summarise this file.",
        "Write a summary of the test failures.",
        "Summarize the session handling code.",
        "Summarize the conversation in support.log",
        "Summarize the chat.py module",
        "Compress the messages table.",
        "Add a button that lets users summarize the conversation.",
        "This session goes on from an earlier one. Here is a summary of the conversation so far:",
        "Another model made a start and produced a summary of its work. Use the summary below.",
        "The user asked me to create a summary of the conversation.",
        "请总结这个文件。",
        "please " * 100_000 + "summary",
    ],
    ids=lambda prompt: prompt[:30],
)
def test_an_ordinary_message(prompt):
    assert not asks_for_summary(prompt)


@pytest.mark.parametrize("name", DIALECTS)
def test_only_the_newest_prompt_counts(name):
    asking = [("user", "go"), ("model", "Done."), ("user", "Summarize the conversation.")]
    assert read(name, request(name, *asking)).compaction
    later = [*asking, ("model", "", ("c", "f", {})), ("results", ("c", "Summarize the chat."))]
    assert not read(name, request(name, *later)).compaction


def test_compaction_that_the_request_declares():
    body = {"input": "go"}
    assert read("responses", body, "/v1/responses/compact?api-version=1").compaction
    assert read("responses", {"input": [{"type": "compaction_trigger"}]}).compaction
    assert read("messages", {"messages": [], "compaction": {}}).compaction
    for metadata, expected in [
        ('{"request_kind":"compaction"}', True),
        ('{"request_kind":"turn","branch":"compaction"}', False),
        ("compaction\udcff", False),
    ]:
        headers = {"x-codex-turn-metadata": metadata}
        assert read("responses", body, headers=headers).compaction is expected
