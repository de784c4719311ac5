import pytest
from msgspec.structs import replace

from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.domain import ToolCall, ToolResult, Turn
from tests.support.dialects import HISTORY_FIELDS, read, request

each_dialect = pytest.mark.parametrize("name", DIALECTS)

RUN = [
    ("user", "fix it"),
    ("model", "Looking.", ("c1", "read", {"b": 1, "a": "é"}), ("c2", "list", {})),
    ("results", ("c1", "text"), ("c2", "a b")),
    ("user", "a reminder"),
    ("model", "Done."),
    ("user", "thanks"),
    ("user", "go on"),
]
TURNS = [
    Turn(said="fix it", last_said="fix it"),
    Turn(
        "Looking.",
        (ToolCall("c1", "read", '{"a":"é","b":1}'), ToolCall("c2", "list", "{}")),
        (ToolResult("c1", "text"), ToolResult("c2", "a b")),
        "a reminder",
        "a reminder",
    ),
    Turn("Done.", said="thanks\n\ngo on", last_said="go on"),
]
STEP = [("user", "go"), ("model", "", ("c1", "look", {}))]


@each_dialect
def test_one_run_gives_the_same_turns_in_every_dialect(name):
    conversation = read(name, request(name, *RUN))
    assert list(conversation.turns) == TURNS
    assert conversation.model == "m"
    assert not (conversation.streamed or conversation.structured() or conversation.compaction)


def test_turns_index_like_a_list():
    turns = read("chat", request("chat", *RUN)).turns
    assert (len(turns), turns[-1], turns[-3], turns[1:]) == (3, TURNS[2], TURNS[0], TURNS[1:])
    with pytest.raises(IndexError):
        turns[-4]


@each_dialect
def test_old_turns_are_not_read_until_they_are_asked_for(name):
    body = request(name, *RUN)
    turns = read(name, body).turns
    body[HISTORY_FIELDS[name]][0].update(request(name, ("user", "later"))[HISTORY_FIELDS[name]][0])
    assert turns[0].said == "later"


@each_dialect
def test_a_prefill_is_no_turn_yet(name):
    assert list(read(name, request(name, *RUN[:4], ("model", "Do"))).turns) == TURNS[:2]


@each_dialect
def test_an_empty_history_still_has_its_opening(name):
    assert list(read(name, request(name)).turns) == [Turn()]
    assert list(read(name, request(name, ("model", "Hi"))).turns) == [Turn()]


@pytest.mark.parametrize("name", ["chat", "responses", "messages"])
def test_turns_survive_what_clients_do_to_a_history(name):
    def as_blocks(holder):
        for field in ("content", "output"):
            if isinstance(text := holder.get(field), str):
                holder[field] = [{"type": "text", "text": text, "cache_control": {"type": "x"}}]
            elif isinstance(text, list):
                holder[field] = list(map(as_blocks, text))
        return holder

    body = request(name, *RUN)
    history = body[HISTORY_FIELDS[name]] = list(map(as_blocks, body[HISTORY_FIELDS[name]]))
    history.insert(1, {"role": "system", "content": "be brief"})
    history.append({"role": "system", "content": [{"type": "text", "text": "be quick"}]})
    assert list(read(name, body).turns) == [*TURNS[:-1], replace(TURNS[-1], instructed="be quick")]


def test_unknown_items_neither_start_a_turn_nor_end_an_answer():
    unknown = {"type": "telepathy_call", "call_id": "t", "id": "t"}
    items = [one for item in request("responses", *RUN)["input"] for one in (unknown, item)]
    assert list(read("responses", {"input": [*items, unknown]}).turns) == TURNS


@each_dialect
@pytest.mark.parametrize("history", [None, 7, True])
def test_a_body_without_a_history_is_an_unknown_shape(name, history):
    with pytest.raises(UnknownShape):
        read(name, {"model": "m", HISTORY_FIELDS[name]: history})


@each_dialect
def test_arguments_that_differ_only_past_64_bits_stay_different(name):
    steps = [("model", "", ("c", "get", {"id": 2**70 + 1})), ("results", ("c", "none"))]
    assert read(name, request(name, *steps)).turns[1].calls[0].arguments == f'{{"id":{2**70 + 1}}}'


def test_older_function_calls_and_free_text_tools_in_chat():
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT  1"}}
    messages = [
        {"role": "assistant", "function_call": {"name": "f", "arguments": '{"cut": '}},
        {"role": "function", "name": "f", "content": "bad JSON"},
        {"role": "assistant", "content": "Trying SQL."},
        {"role": "assistant", "tool_calls": [custom]},
        {"role": "tool", "tool_call_id": "c", "content": {"rows": 1}},
    ]
    conversation = read("chat", {"messages": messages, "functions": [{"name": "f"}]})
    assert conversation.turns[1:] == [
        Turn("", (ToolCall("", "f", '{"cut": '),), (ToolResult("", "bad JSON"),)),
        Turn("Trying SQL.", (ToolCall("c", "sql", "SELECT  1"),), (ToolResult("c", '{"rows":1}'),)),
    ]
    assert conversation.tools == {"f"}


@pytest.mark.parametrize(
    ("kind", "call", "output", "expected_call", "expected_result"),
    [
        ("custom_tool_call", {"name": "js", "input": "1 + 1"}, {"output": "2"},
         ("js", "1 + 1"), ("2", False)),
        ("shell_call", {"action": {"commands": ["ls"], "timeout_ms": None}},
         {"output": [{"stdout": "a", "stderr": "b", "outcome": {"exit_code": 2}}]},
         ("shell", '{"commands":["ls"]}'), ('a\nb\n{"exit_code":2}', True)),
        ("local_shell_call", {"id": "ls_1", "action": {"command": ["ls"]}},
         {"call_id": None, "id": "c", "output": "a"},
         ("local_shell", '{"command":["ls"]}'), ("a", False)),
        ("apply_patch_call", {"operation": {"path": "a"}}, {"status": "failed"},
         ("apply_patch", '{"path":"a"}'), ("", True)),
        ("computer_call", {"actions": [{"type": "wait"}]}, {"output": {"file_id": "f"}},
         ("computer", '[{"type":"wait"}]'), ("", False)),
        ("video_read_call", {"id": "v_1", "start_seconds": 3}, {"output": "frames"},
         ("video_read", '{"start_seconds":3}'), ("frames", False)),
        ("tool_search_call", {"arguments": {"q": "git"}},
         {"type": "tool_search_output", "tools": []},
         ("tool_search", '{"q":"git"}'), ("[]", False)),
    ],
)  # fmt: skip
def test_every_kind_of_responses_call(kind, call, output, expected_call, expected_result):
    items = [
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "tool_search_output", "execution": "server", "tools": []},
        {"type": kind, "call_id": "c", **call},
        {"type": f"{kind}_output", "call_id": "c", **output},
    ]
    _, turn = read("responses", {"input": items}).turns
    assert turn.calls == (ToolCall("c", *expected_call),)
    assert [(r.call_id, r.text, r.failed) for r in turn.results] == [("c", *expected_result)]


def test_gemini_in_snake_case_with_single_objects_for_lists():
    result = {"name": "f", "response": {"error": "no such file"}}
    body = {
        "system_instruction": {"parts": {"text": "be brief"}},
        "tools": {"function_declarations": [{"name": "f"}]},
        "contents": [
            {"parts": {"text": "go"}},
            {"role": "model", "parts": [{"function_call": {"name": "f"}}]},
            {"role": "function", "parts": [{"function_response": result}]},
        ],
    }
    conversation = read("gemini", body, "/v1beta/models/gemini-3:streamGenerateContent?key=a:b")
    assert list(conversation.turns) == [
        Turn(said="go", last_said="go"),
        Turn("", (ToolCall("", "f", "{}"),), (ToolResult("", "no such file", True),)),
    ]
    assert (conversation.model, conversation.streamed) == ("gemini-3", True)
    assert conversation.tools == {"f"}


def test_azure_names_the_model_in_the_path():
    path = "/openai/deployments/mine/chat/completions?api-version=1"
    assert read("chat", {"messages": []}, path).model == "mine"


def _after_screenshot(name, data):
    url = f"data:image/png;base64,{data}"
    body = request(name, *STEP, ("results", ("c1", "taken")))
    history = body[HISTORY_FIELDS[name]]
    text = {"type": "text", "text": "taken"}
    if name == "chat":  # its results cannot hold an image
        history.append(
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
        )
    elif name == "responses":
        history[-1]["output"] = [text, {"type": "input_image", "image_url": url}]
    elif name == "messages":
        history[-1]["content"][0]["content"] = [text, {"type": "image", "source": {"data": data}}]
    else:
        history[-1]["parts"][0]["functionResponse"]["parts"] = [{"inlineData": {"data": data}}]
    return read(name, body).turns[-1]


@each_dialect
def test_an_image_tells_results_apart_without_entering_their_text(name):
    turn = _after_screenshot(name, "AAAA")
    assert turn == _after_screenshot("chat", "AAAA")
    assert turn.results[0].text == "taken"
    assert turn.results[0].media != _after_screenshot(name, "BBBB").results[0].media


def test_a_message_that_is_only_an_image_is_still_said():
    def said(url):
        image = [{"type": "image_url", "image_url": {"url": url}}]
        return read("chat", request("chat", ("user", image))).turns[0].said

    assert "" != said("https://example.com/1.png") != said("https://example.com/2.png")


def test_a_flagged_error_is_a_failed_result():
    body = request("messages", *STEP, ("results", ("c1", "no")))
    body["messages"][-1]["content"][0]["is_error"] = True
    assert read("messages", body).turns[-1].results == (ToolResult("c1", "no", True),)


F = {"name": "f"}
FUNCTION = {"type": "function", **F}


@pytest.mark.parametrize(
    ("name", "options", "tools"),
    [
        ("chat", {"tools": [{"function": F}, {"custom": {"name": "g"}}]}, {"f", "g"}),
        ("chat", {"tools": [{"function": F}, {"type": "web_search"}]}, None),
        ("responses", {"tools": [FUNCTION]}, {"f"}),
        ("responses", {"tools": [FUNCTION, {"type": "shell"}]}, None),
        ("responses", {"tools": [FUNCTION, {"type": "namespace", "name": "n"}]}, None),
        ("responses", {"tools": [{**FUNCTION, "defer_loading": True}]}, None),
        ("responses", {"tools": [FUNCTION], "previous_response_id": "resp_1"}, None),
        ("responses", {"tools": [FUNCTION], "input": [{"type": "additional_tools"}]}, None),
        ("messages", {"tools": [F]}, {"f"}),
        ("messages", {"tools": [F, {"name": "ToolSearch"}]}, None),
        ("messages", {"tools": [{**F, "defer_loading": True}]}, None),
        ("messages", {"tools": [F, {"type": "bash_20250124", "name": "bash"}]}, None),
        ("messages", {"tools": [F], "thread": {"previous_message_id": "msg_1"}}, None),
        (
            "messages",
            {
                "tools": [F],
                "messages": [{"role": "system", "content": [{"type": "tool_addition"}]}],
            },
            None,
        ),
        ("gemini", {"tools": [{"functionDeclarations": [F]}]}, {"f"}),
        ("gemini", {"tools": [{"functionDeclarations": [F], "computerUse": {}}]}, None),
        ("gemini", {"tools": [{"functionDeclarations": [F]}], "cachedContent": "c"}, None),
        *((name, {"tools": []}, None) for name in DIALECTS),
    ],
)
def test_tools_are_known_only_where_the_list_is_complete(name, options, tools):
    assert read(name, request(name, **options)).tools == tools


@pytest.mark.parametrize(
    ("name", "options", "structured"),
    [
        ("chat", {"response_format": {"type": "json_schema"}}, True),
        ("chat", {"response_format": {"type": "text"}, "tool_choice": "auto"}, False),
        ("chat", {"tool_choice": "required"}, True),
        ("chat", {"tool_choice": {"type": "function", "function": F}}, True),
        ("chat", {"function_call": F}, True),
        (
            "chat",
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}},
            False,
        ),
        ("responses", {"text": {"format": {"type": "json_object"}}}, True),
        ("responses", {"text": {"verbosity": "low"}}, False),
        ("responses", {"tool_choice": {"type": "allowed_tools", "mode": "required"}}, True),
        ("messages", {"output_config": {"format": {"type": "json_schema"}}}, True),
        ("messages", {"output_config": {"effort": "low"}, "tool_choice": {"type": "auto"}}, False),
        ("messages", {"tool_choice": {"type": "any"}}, True),
        ("messages", {"tools": [{"name": "StructuredOutput"}]}, True),
        ("gemini", {"generationConfig": {"responseSchema": {"type": "OBJECT"}}}, True),
        ("gemini", {"generation_config": {"response_mime_type": "application/json"}}, True),
        ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}, True),
        ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": "AUTO"}}}, False),
    ],
)
def test_a_demand_for_structure(name, options, structured):
    assert read(name, request(name, **options)).structured() is structured


@pytest.mark.parametrize(
    ("name", "options", "previous", "kept"),
    [
        ("chat", {"store": True}, None, False),
        ("responses", {}, None, True),
        ("responses", {"store": False}, None, False),
        ("responses", {"previous_response_id": "resp_1", "input": None}, "resp_1", True),
        ("responses", {"conversation": "conv_1"}, "conv_1", True),
        ("responses", {"conversation": {"id": "conv_1"}}, "conv_1", True),
        ("messages", {}, None, False),
        ("messages", {"thread": {"type": "create"}}, None, True),
        ("messages", {"thread": {"previous_message_id": "msg_1"}}, "msg_1", True),
    ],
)
def test_history_kept_at_the_provider(name, options, previous, kept):
    conversation = read(name, request(name, **options))
    assert (conversation.previous, conversation.kept) == (previous, kept)


def _voice(name, system, tool, prompt):
    body = request(name, ("user", prompt))
    billing = {"type": "text", "text": f"x-anthropic-billing-header: {prompt}"}
    if name == "chat":
        body["messages"].insert(0, {"role": "system", "content": system})
        body["messages"].append({"role": "system", "content": prompt})
    body |= {
        "chat": {"tools": [{"function": tool}]},
        "responses": {"instructions": system, "tools": [tool]},
        "messages": {"system": [billing, {"type": "text", "text": system}], "tools": [tool]},
        "gemini": {
            "systemInstruction": {"parts": [{"text": system}]},
            "tools": [{"functionDeclarations": [tool]}],
        },
    }[name]
    return read(name, body).voice


@each_dialect
def test_the_voice_is_the_system_prompt_and_the_tools_alone(name):
    voice = _voice(name, "be brief", F, "a task")
    assert voice == _voice(name, "be brief", F, "a summary")
    assert voice != _voice(name, "write titles", F, "a task")
    assert voice != _voice(name, "be brief", {"name": "g"}, "a task")
