"""Every field of a request or an event, in turn, holds a value that does not belong there."""

from contextlib import suppress

import msgspec
import pytest

from llmguard_proxy.dialects import DIALECTS, wire
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.domain import Answer, Turn
from tests.support.dialects import CALLS, PATHS, read, request, run_meter, stream_events

ODD = [None, -1, "\ud83d", [], [None, [], {"type": []}], {"type": {}, "role": [], "id": {}}]
TOOL = {"type": "function", "name": "f", "function": {"name": "f"}}
OPTIONS = {
    "stream": True,
    "tools": [{**TOOL, "functionDeclarations": [{"name": "f"}]}],
    "tool_choice": {"type": "allowed_tools"},
    "previous_response_id": "resp_llmguard_0_!",
    "thread": {"previous_message_id": "msg_1"},
    "thinking": {"type": "disabled"},
    "system": "be brief",
}


def spoiled(value):
    """Copies of the value, each with one of its fields replaced by something odd."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        for inner in [*ODD, *spoiled(value[key])]:
            copy = value.copy()
            copy[key] = inner
            yield copy


def check_types(value, kind):
    assert msgspec.convert(msgspec.to_builtins(value), kind) is not None


@pytest.mark.parametrize("name", DIALECTS)
def test_an_odd_request_is_read_and_noted_or_is_an_unknown_shape(name):
    dialect, noted = DIALECTS[name], 0
    script = [("user", "go"), ("model", "Looking.", CALLS[0]), ("results", ("c1", "text"))]
    for raw in map(wire.dumps, spoiled(request(name, *script, **OPTIONS))):
        body = wire.loads(raw)
        with suppress(UnknownShape):
            conversation = read(name, body)
            for turn in conversation.turns:
                check_types(turn, Turn)
            assert conversation.voice
            conversation.structured()
            dialect.write_answer(body, PATHS[name], "[llmguard] stopped")
            dialect.drop_own_ids(body)
            dialect.ask_for_usage(body)
            dialect.add_notes(body, {len(conversation.turns) - 1: "a note"})
            assert b"a note" in wire.dumps(body), raw
            dialect.recover(body, {}, b"bound to a different conversation")
            noted += 1
    assert noted > 200


@pytest.mark.parametrize("name", DIALECTS)
def test_an_odd_event_never_breaks_the_relay(name):
    events = [event for event in stream_events(name) if event != "[DONE]"]
    lines = [b"data: %b\n\n" % wire.dumps(event) for event in events]
    for at, event in enumerate(events):
        for odd in [*ODD, *spoiled(event)]:
            stream = b"".join([*lines[max(at - 1, 0) : at], b"data: %b\n\n" % wire.dumps(odd)])
            meter, shown = run_meter(name, stream)
            assert shown == stream
            check_types(meter.answer(), Answer)
            check_types(DIALECTS[name].read_answer(wire.as_dict(odd)), Answer)
