"""A request whose history stays closed is read and changed just as a fully parsed one is."""

import json

import pytest
from msgspec import Raw

from llmguard_proxy.dialects import DIALECTS, code_assist, lazy, turns, wire
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.dialects.own_ids import Gap, invent_id
from tests.dialects.test_odd_values import OPTIONS, spoiled
from tests.support.dialects import HISTORY_FIELDS, PATHS, read, request

NOTE = "[llmguard] Try another way."
BINDING_ERROR = b"bound to a different conversation"
GAP = Gap("real", {"lost": "function_call_output"})
OURS = "[llmguard] Stopped."
# What a stop, a cut or a rarer feature leaves in a history.
RARE = {
    "chat": [{"role": "system", "content": "be brief"}],
    "gemini": [{"parts": {"text": "no role"}}],
    "messages": [
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c0"}]},
        {"role": "system", "content": [{"type": "tool_addition"}]},
        {"role": "assistant", "content": [{"type": "thinking"}, {"type": "text", "text": OURS}]},
        {"role": "assistant", "content": [{"type": "thinking", "signature": "s"}]},
    ],
    "responses": [
        {"type": "additional_tools", "tools": [{"name": "g"}]},
        {"type": "configuration_update", "text": {"format": {"type": "json_schema"}}},
        {"type": "function_call_output", "call_id": "lost"},
        {"type": "tool_search_call", "execution": "server"},
        {"type": "agent_message", "agent": "a"},
        {"role": "assistant", "id": "msg_1", "content": "So far"},
        {"type": "reasoning", "id": "rs_1"},
        {"role": "assistant", "content": OURS},
        {"id": invent_id("msg")},
    ],
}


def steps(count, result="text"):
    script = [("user", "go")]
    for n in range(count):
        script += [("model", "Looking.", (f"c{n}", "f", {})), ("results", (f"c{n}", result))]
    return script


def everything(name, raw, loads):
    """Give all that the proxy learns from a request, and what it makes of it."""
    dialect, body = DIALECTS[name], loads(raw)
    try:
        found = read(name, body)
    except UnknownShape:
        return None
    seen = [*found.turns, *found.trailing, found.voice, found.structured(), found.tools]
    seen.append(dialect.drop_own_ids(body))
    dialect.add_notes(body, dict.fromkeys(range(len(found.turns)), NOTE))
    noted = lazy.dumps(body)
    seen.append(dialect.recover(body := loads(noted), {}, BINDING_ERROR))
    return seen, noted, lazy.dumps(body)


@pytest.mark.parametrize("name", DIALECTS)
def test_closed_and_open_histories_give_the_same_whatever_a_field_holds(name):
    body, field = request(name, *steps(1), **OPTIONS), HISTORY_FIELDS[name]
    body["previous_response_id"] = invent_id("resp", GAP)
    body["thread"] = {"previous_message_id": invent_id("msg", GAP)}
    history = [*RARE[name], *body[field]]
    for items in [history, *spoiled(history)]:
        raw = wire.dumps({**body, field: items})
        assert everything(name, raw, lazy.loads) == everything(name, raw, wire.loads), raw


@pytest.mark.parametrize("name", DIALECTS)
def test_a_note_opens_no_item_but_its_own(name):
    body = lazy.loads(wire.dumps(request(name, *steps(20))))
    read(name, body)
    DIALECTS[name].drop_own_ids(body)
    DIALECTS[name].add_notes(body, {7: NOTE})
    items = body[HISTORY_FIELDS[name]]
    [changed] = [item for item in items if not all(isinstance(v, Raw) for v in item.values())]
    assert NOTE in str(changed)


def test_the_history_in_code_assists_envelope_stays_closed_too():
    inner = request("gemini", *steps(2), tools=[{"functionDeclarations": [{"name": "f"}]}])
    body = lazy.loads(wire.dumps({"model": "m", "request": inner}))
    found = code_assist.read(body, PATHS["gemini"], {})
    assert isinstance(body["request"]["contents"][1]["parts"], Raw)
    assert (found.tools, list(found.turns)) == ({"f"}, list(read("gemini", inner).turns))


@pytest.mark.parametrize("note", [NOTE, "\ud83d"], ids=ascii)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize(
    "value",
    [
        *(b'"\\ud83d"', b'"\xed\xa0\xbd"', b"NaN", b"1e999", b"-0.0", b'{"a":1,"a":2}'),
        *(b"123456789012345678901234567890", b"[" * 500 + b"]" * 500),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_odd_json_is_read_and_keeps_its_values_and_order(value, start, note):
    first = b'{"x":%b,"role":"tool","r\\u006fle":"us\\u0065r","content":"go"}' % value
    rest = b'{"content":"ok","role":"assistant"},{"x":%b,"role":"user","content":"on"}' % value
    for outside in (b"0", value):
        raw = b'%b{"z":%b,"messages":[%b,%b],"a":[%b]}' % (start, outside, first, rest, outside)
        body, expected = lazy.loads(raw), json.loads(raw)
        assert [turn.said for turn in read("chat", body).turns] == ["go", "on"]
        DIALECTS["chat"].add_notes(body, {1: note})
        expected["messages"][2]["content"] += f"\n\n{note}"
        assert json.dumps(json.loads(lazy.dumps(body))) == json.dumps(expected)


def test_a_value_that_is_not_utf8_is_passed_on_as_it_came():
    item = b'{"role":"user","name":"\xff","content":"go"}'
    body = lazy.loads(b'{"messages":[%b]}' % item)
    assert read("chat", body).turns[0].said == "go"
    DIALECTS["chat"].add_notes(body, {0: "note"})
    assert item.replace(b"go", b"go\\n\\nnote") in lazy.dumps(body)


@pytest.mark.parametrize(
    "raw", [b"", b"[]", b'{"tools":[{"model":"\xff"}]}', b'{"a":[' * 10**5], ids=len
)
def test_what_is_no_json_object_is_an_unknown_shape(raw):
    with pytest.raises(UnknownShape):
        lazy.loads(raw)


def test_only_the_ends_of_a_long_history_are_remembered_for_good():
    result = "x" * (turns.REMEMBERED_CHARS // 2)
    found = read("chat", lazy.loads(wire.dumps(request("chat", *steps(6, result))))).turns
    first_reading = list(found)
    assert found[0] is first_reading[0]
    assert found[-1] is first_reading[-1]
    assert found[1] is not first_reading[1]
    assert list(found) == first_reading
