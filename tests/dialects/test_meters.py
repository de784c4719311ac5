import json
import tracemalloc

import pytest
from hypothesis import given, settings, strategies

from llmguard_proxy.dialects import DIALECTS, chat, metering, wire
from llmguard_proxy.dialects import sse as events_module
from llmguard_proxy.dialects.interface import EventTooLarge
from llmguard_proxy.domain import OPENING_CHARS, ToolCall, Usage
from tests.support.dialects import (
    CALLS,
    WORDS,
    chunk,
    cuts,
    read,
    request,
    run_meter,
    split,
    sse,
    stream_events,
)

each_dialect = pytest.mark.parametrize("name", DIALECTS)
newlines = strategies.sampled_from(["\n", "\r\n"])
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def check_answer(name, meter):
    answer = meter.answer()
    turn = read(name, request(name, ("model", "".join(WORDS), *CALLS), ("user", "and?"))).turns[1]
    assert (answer.id, answer.model) == ("a1", "m-1")
    assert (answer.text, answer.calls) == (turn.text, turn.calls)
    assert (answer.usage, answer.usage_is_final) == (Usage(100, 60, 0, 20), True)
    assert meter.whole


@each_dialect
@settings(max_examples=30)
@given(shares=cuts(), newline=newlines)
def test_a_stream_split_anywhere_passes_unchanged_and_is_metered(name, shares, newline):
    stream = b": hello\n\n" + sse(*stream_events(name), newline=newline)
    meter, shown = run_meter(name, *split(stream, shares))
    assert shown == stream
    check_answer(name, meter)


@each_dialect
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_byte_by_byte_nothing_waits_and_only_the_last_byte_closes(name, newline):
    stream = sse(*stream_events(name), newline=newline)
    meter = DIALECTS[name].meter(text_chars=OPENING_CHARS, hide_usage=False)
    for at in range(len(stream)):
        assert not meter.closed
        assert meter.feed(stream[at : at + 1]) == stream[at : at + 1]
    assert meter.closed is (name != "gemini")
    check_answer(name, meter)


@settings(max_examples=60)
@given(shares=cuts(), newline=newlines)
def test_only_the_chunk_that_the_proxy_asked_for_is_hidden(shares, newline):
    *content, usage, done = [{"choices": [], "prompt_filter_results": []}, *stream_events("chat")]
    stream = sse(*content, usage, done, newline=newline)
    meter, shown = run_meter("chat", *split(stream, shares), hide_usage=True)
    assert shown == sse(*content, done, newline=newline)
    check_answer("chat", meter)


def test_while_hiding_each_event_still_passes_as_soon_as_it_is_whole():
    meter = chat.meter(text_chars=OPENING_CHARS, hide_usage=True)
    first, second = sse(chunk({"content": "a"})), sse(chunk({"content": "b"}))
    assert meter.feed(first + second[:9]) == first
    assert meter.feed(second[9:] + b"data: cut") == second
    assert meter.flush() == b"data: cut"


@pytest.mark.parametrize(
    ("event", "hidden"),
    [
        (chunk(finish="stop", usage=USAGE), False),
        (chunk(choices=[], usage=USAGE, error={"code": 500}), False),
        (chunk({"content": '"usage": {"choices": []}'}), False),
        (chunk(choices=[], usage="odd"), True),
        ({"usage": USAGE}, True),
    ],
)
def test_usage_beside_anything_the_client_needs_is_not_hidden(event, hidden):
    _, shown = run_meter("chat", sse(event), hide_usage=True)
    assert shown == (b"" if hidden else sse(event))


@each_dialect
def test_data_over_several_lines_and_no_last_blank_line(name):
    texts = [e if isinstance(e, str) else json.dumps(e, indent=1) for e in stream_events(name)]
    events = ["event: e\ndata:" + text.replace("\n", "\ndata:") for text in texts]
    check_answer(name, run_meter(name, "\n\n".join(events).encode())[0])


@settings(max_examples=30)
@given(shares=cuts(), indent=strategies.sampled_from([None, 2]))
def test_gemini_streams_an_array_without_alt_sse(shares, indent):
    stream = json.dumps(stream_events("gemini"), indent=indent, ensure_ascii=False).encode()
    meter, shown = run_meter("gemini", *split(stream, shares))
    assert shown == stream
    check_answer("gemini", meter)


def test_a_broken_array_gives_what_was_seen():
    meter, _ = run_meter("gemini", json.dumps(stream_events("gemini")).encode()[:-50])
    answer = meter.answer()
    assert (answer.text, answer.usage, answer.usage_is_final) == ("".join(WORDS), Usage(90), False)
    assert not meter.whole


def _long_stream(name, words):
    """The stream's start, then this many events of five characters."""
    events = stream_events(name)
    at = next(n for n, event in enumerate(events) if WORDS[0] in str(event))
    return sse(*events[:at]) + sse(events[at]).replace(WORDS[0].encode(), b"word ") * words


@each_dialect
def test_a_broken_stream_is_not_whole_and_its_output_is_estimated(name):
    meter, _ = run_meter(name, *split(_long_stream(name, 2000), [n / 50 for n in range(50)]))
    answer = meter.answer()
    assert not meter.whole
    assert not meter.closed
    assert not answer.pending
    assert answer.usage is None or not answer.usage_is_final
    assert answer.output_chars == pytest.approx(10_000, rel=0.02)


@each_dialect
def test_a_slow_stream_is_estimated_from_little_memory(name):
    events = _long_stream(name, 1000).split(b"\n\n")[:-1]
    meter = DIALECTS[name].meter(text_chars=0, hide_usage=False)
    tracemalloc.start()
    try:
        for event in events:
            meter.feed(event + b"\n\n")
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 25_000
    assert meter.answer().output_chars == pytest.approx(5000, rel=0.02)


@pytest.mark.parametrize("name", ["chat", "responses", "messages"])
def test_events_past_the_opening_text_are_not_parsed(name, monkeypatch):
    parsed = []
    monkeypatch.setattr(events_module, "parse", lambda raw: parsed.append(raw) or wire.parse(raw))
    meter, _ = run_meter(name, _long_stream(name, 1000) + sse(*stream_events(name)[-2:]))
    assert meter.answer().usage_is_final
    assert 0 < len(parsed) <= OPENING_CHARS / 5 + 3


def test_only_as_much_text_is_read_as_was_asked_for():
    stream = _long_stream("messages", 100)
    assert run_meter("messages", stream, text_chars=10**6)[0].answer().text == "word " * 100
    assert run_meter("messages", stream)[0].answer().text == ("word " * 100)[:OPENING_CHARS]


@pytest.mark.parametrize(
    ("name", "ending", "closed"),
    [
        ("chat", chunk(finish="stop"), False),
        ("chat", {"error": {"message": "overloaded"}}, False),
        ("chat", {"type": "image_generation.completed"}, False),
        ("responses", {"type": "error", "message": "overloaded"}, False),
        ("responses", {"type": "response.failed", "response": {}}, True),
        ("responses", {"type": "response.incomplete", "response": {}}, True),
        ("messages", {"type": "error", "error": {"type": "overloaded_error"}}, False),
        ("gemini", {"error": {"code": 503}}, False),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, False),
    ],
)
def test_other_endings(name, ending, closed):
    meter, _ = run_meter(name, _long_stream(name, 3), sse(ending))
    assert (meter.whole, meter.closed) == (True, closed)


@each_dialect
def test_text_that_quotes_an_ending_ends_nothing(name):
    quoted = json.dumps(sse(*stream_events(name)[-2:]).decode())[1:-1]
    meter, _ = run_meter(name, _long_stream(name, 1).replace(b"word ", quoted.encode()))
    assert not meter.whole
    assert not meter.answer().calls


def test_repeated_usage_is_never_summed_and_an_odd_one_does_not_replace_it():
    events = [chunk(usage={**USAGE, "completion_tokens": n}) for n in (1, 2, 3)]
    meter, _ = run_meter("chat", sse(*events, chunk(usage={"prompt_tokens": "?"}), "[DONE]"))
    assert meter.answer().usage == Usage(10, 0, 0, 3)


def test_groq_reports_usage_under_its_own_key():
    meter, _ = run_meter("chat", sse(chunk(x_groq={"usage": USAGE})))
    assert meter.answer().usage == Usage(10, 0, 0, 5)


@pytest.mark.parametrize("marks", [({"id": "a", "index": 0}, {"id": "b", "index": 0}), ({}, {})])
def test_whole_calls_without_indexes_of_their_own_stay_apart(marks):
    pieces = [{**mark, "function": {"name": "f", "arguments": "{}"}} for mark in marks]
    meter, _ = run_meter("chat", sse(*(chunk({"tool_calls": [piece]}) for piece in pieces)))
    assert meter.answer().calls == tuple(ToolCall(m.get("id", ""), "f", "{}") for m in marks)


def test_responses_whose_last_event_has_no_output():
    events = stream_events("responses")
    events[-1]["response"]["output"] = []
    check_answer("responses", run_meter("responses", sse(*events))[0])


def test_a_background_job_outlives_its_stream():
    event = {"type": "response.created", "response": {"id": "resp_1", "background": True}}
    assert run_meter("responses", sse(event))[0].answer().pending


def test_messages_input_may_grow_during_a_stream():
    events = stream_events("messages")
    events[-2]["usage"] = {"input_tokens": 500, "cache_read_input_tokens": 0, "output_tokens": 20}
    assert run_meter("messages", sse(*events))[0].answer().usage == Usage(560, 60, 0, 20)


def test_an_event_of_many_megabytes_in_small_chunks_is_read():
    stream = sse(chunk({"content": "x" * 8_000_000}, usage=USAGE))
    pieces = [stream[at : at + 1000] for at in range(0, len(stream), 1000)]
    meter, shown = run_meter("chat", *pieces, hide_usage=True)
    assert shown == stream
    assert meter.answer().usage == Usage(10, 0, 0, 5)


@pytest.mark.parametrize(("name", "start"), [("chat", b"data: "), ("gemini", b'[{"a": "')])
def test_an_event_past_32_mebibytes_is_refused(name, start):
    meter = DIALECTS[name].meter(text_chars=OPENING_CHARS, hide_usage=False)
    for piece in [start, *[b"x" * 2**20] * 31]:
        meter.feed(piece)
    with pytest.raises(EventTooLarge):
        meter.feed(b"x" * 2**20)


def test_the_limit_is_for_one_event_and_not_for_a_stream(monkeypatch):
    monkeypatch.setattr(metering, "MAX_EVENT_BYTES", 700)
    check_answer("chat", run_meter("chat", sse(*stream_events("chat")))[0])
    array = json.dumps(stream_events("gemini")).encode()
    check_answer("gemini", run_meter("gemini", *split(array, [0.3, 0.6, 0.9]))[0])
    with pytest.raises(EventTooLarge):
        run_meter("chat", sse(chunk({"content": "x" * 700})))
