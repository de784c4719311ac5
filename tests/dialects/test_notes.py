import pytest

from llmguard_proxy.dialects import DIALECTS, chat, gemini, messages, responses
from tests.support.dialects import HISTORY_FIELDS, read, request

NOTE = "[llmguard] Try another way."
BLOCK = {"type": "text", "text": NOTE}
ITEM = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": NOTE}]}
STEP = [
    ("user", "go"),
    ("model", "", ("c1", "f", {}), ("c2", "f", {})),
    ("results", ("c1", "one"), ("c2", "two")),
]
RUN = [*STEP, ("model", "Done."), ("user", "again"), *STEP[1:], ("user", "hurry"), *STEP[1:]]


def noted(name, script, notes, **options):
    body = request(name, *script, **options)
    DIALECTS[name].add_notes(body, notes)
    return body[HISTORY_FIELDS[name]]


@pytest.mark.parametrize("name", DIALECTS)
def test_putting_notes_back_gives_the_same_prefix_every_time(name):
    notes, sent = {}, []
    for length in (1, 3, 5, 8, 10):
        newest = len(read(name, request(name, *RUN[:length])).turns) - 1
        notes[newest] = f"[llmguard] note {newest}"
        history = noted(name, RUN[:length], notes)
        assert history[: len(sent)] == sent
        assert notes[newest] in str(history[-1])
        sent = history
    assert str(sent).count("[llmguard]") == 5


@pytest.mark.parametrize("name", DIALECTS)
def test_a_note_goes_before_a_prefill_and_stays_there(name):
    plain, prefill = noted(name, STEP, {1: NOTE}), ("model", "The answer is")
    expected = plain + request(name, prefill)[HISTORY_FIELDS[name]]
    assert noted(name, [*STEP, prefill], {1: NOTE}) == expected
    assert noted(name, [*STEP, prefill, ("user", "and?")], {1: NOTE})[:-1] == expected


@pytest.mark.parametrize("name", DIALECTS)
def test_a_note_for_a_turn_that_is_gone_is_left_out(name):
    assert noted(name, STEP, {2: NOTE, -1: NOTE}) == noted(name, STEP, {})


@pytest.mark.parametrize("name", DIALECTS)
def test_an_opening_with_no_message_gets_one(name):
    body = request(name)
    DIALECTS[name].add_notes(body, {0: NOTE})
    assert read(name, body).turns[0].said == NOTE


def test_chat_adds_to_the_last_result_as_a_string_or_as_parts():
    assert [m["content"] for m in noted("chat", STEP, {1: NOTE})[2:]] == ["one", f"two\n\n{NOTE}"]
    parts = [*STEP[:2], ("results", ("c2", [{"type": "text", "text": "two"}]))]
    expected = [{"type": "text", "text": f"two\n\n{NOTE}"}]
    assert noted("chat", parts, {1: NOTE})[-1]["content"] == expected


def test_responses_adds_a_message_before_a_compaction_trigger():
    body = request("responses", *STEP)
    body["input"].append({"type": "compaction_trigger"})
    responses.add_notes(body, {1: NOTE})
    assert body["input"][-2:] == [ITEM, {"type": "compaction_trigger"}]


def test_responses_keeps_a_note_before_an_answer_that_opens_with_an_unknown_item():
    body = request("responses", *STEP)
    body["input"].insert(1, {"type": "daydream"})
    responses.add_notes(body, {0: NOTE})
    assert body["input"][1:3] == [ITEM, {"type": "daydream"}]


def test_responses_with_a_string_for_input():
    body = {"input": "go"}
    responses.add_notes(body, {0: NOTE})
    assert body == {"input": [{"role": "user", "content": "go"}, ITEM]}


def test_messages_adds_a_block_after_the_results_and_before_a_system_message():
    body = request("messages", *STEP)
    results = list(body["messages"][-1]["content"])
    body["messages"].append({"role": "system", "content": "be quick"})
    messages.add_notes(body, {1: NOTE})
    assert body["messages"][-2]["content"] == [*results, BLOCK]


def _results_after(*extra_blocks):
    body = request("messages", *STEP)
    body["messages"][1]["content"] += extra_blocks
    messages.add_notes(body, {1: NOTE})
    return body["messages"][-1]["content"]


def test_messages_holds_only_results_while_a_server_tool_is_unanswered():
    search = {"type": "server_tool_use", "id": "s1"}
    _, last = _results_after(search)
    assert last["content"] == [{"type": "text", "text": "two"}, BLOCK]
    found = {"type": "web_search_tool_result", "tool_use_id": "s1"}
    assert _results_after(search, found)[-1] == BLOCK


def test_messages_prefers_a_result_that_the_model_reads_to_one_for_its_code():
    body = request("messages", *STEP)
    body["messages"][1]["content"][-1]["caller"] = {"type": "code_execution_20260120"}
    messages.add_notes(body, {1: NOTE})
    for_model, for_code = body["messages"][-1]["content"]
    assert (for_model["content"][-1], for_code["content"]) == (BLOCK, "two")


def test_messages_holds_only_results_where_the_answer_is_out_of_sight():
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    [message] = noted("messages", [("results", ("c1", ""))], {0: NOTE}, thread=thread)
    assert message["content"] == [{"type": "tool_result", "tool_use_id": "c1", "content": [BLOCK]}]


def test_gemini_adds_a_key_to_the_last_response():
    _, last = noted("gemini", STEP, {1: NOTE})[-1]["parts"]
    assert last["functionResponse"]["response"] == {"output": "two", "llmguard": NOTE}


def test_gemini_token_counts_get_the_same_note():
    body = {"generateContentRequest": request("gemini", *STEP)}
    assert len(read("gemini", body, "/v1beta/models/m:countTokens").turns) == 2
    gemini.add_notes(body, {1: NOTE})
    assert body["generateContentRequest"]["contents"] == noted("gemini", STEP, {1: NOTE})


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({"stream": True}, {"include_usage": True}),
        ({"stream": True, "stream_options": None}, {"include_usage": True}),
        (
            {"stream": True, "stream_options": {"include_usage": False, "other": 1}},
            {"include_usage": True, "other": 1},
        ),
    ],
)
def test_chat_asks_for_usage_once(body, options):
    assert chat.ask_for_usage(body)
    assert body["stream_options"] == options
    assert not chat.ask_for_usage(body)


@pytest.mark.parametrize("body", [{}, {"stream": False}, {"stream": True, "stream_options": 7}])
def test_chat_leaves_other_requests_alone(body):
    before = dict(body)
    assert not chat.ask_for_usage(body)
    assert body == before


REFUSAL = b'{"error":{"message":"This thinking block is bound to a different conversation."}}'


def test_thinking_bound_to_a_lost_note_is_dropped_by_the_provider_on_one_more_try():
    body = request("messages", *STEP, thinking={"type": "adaptive"})
    assert messages.recover(body, {}, b'{"error":{"message":"prompt is too long"}}') is None
    headers = messages.recover(body, {"anthropic-beta": "a, b"}, REFUSAL)
    assert headers == {"anthropic-beta": "a,b,thinking-binding-controls-2026-08-01"}
    assert body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert body["messages"] == request("messages", *STEP)["messages"]
    assert messages.recover(body, headers, REFUSAL) is None


def test_with_thinking_off_the_proxy_removes_it():
    body = request("messages", *STEP)
    assert messages.recover(body, {}, REFUSAL) == {}
    assert [block["type"] for block in body["messages"][1]["content"]] == ["tool_use", "tool_use"]
    assert "thinking" not in body
    assert messages.recover(body, {}, REFUSAL) is None
