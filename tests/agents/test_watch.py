"""The watch reads events in batches, and still cuts where reading them singly would."""

import json
import random
import tracemalloc

import pytest

from llmguard_proxy.demo.script import RUNAWAY_LINE
from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.domain import Usage
from llmguard_proxy.proxy.watch import Watch
from tests.support import streams

LIMIT = 20_000
EVENTS = {
    "chat": lambda text: {"choices": [{"index": 0, "delta": {"content": text}}]},
    "messages": lambda text: {"type": "content_block_delta", "delta": {"text": text}},
    "responses": lambda text: {"type": "response.output_text.delta", "delta": text},
    "gemini": lambda text: {"candidates": [{"content": {"parts": [{"text": text}]}}]},
}
FRAMINGS = {
    "plain": b"data: %b\n\n",
    "named": b"event: delta\ndata: %b\n\n",
    "crlf": b"event: delta\r\ndata:%b\r\n\r\n",
    "ids": b"data: %b\nid: 7\n\n",
}
ODD = [b": ping\n\n", b"data: [1]\n\n", b"data: {\n\n", b'data: {"choices": 3, "type": []}\n\n']


def healthy(pieces):
    dice = random.Random(1)
    return [dice.randbytes(25).hex() for _ in range(pieces)]


def events(name, texts, framing="plain"):
    return [FRAMINGS[framing] % json.dumps(EVENTS[name](text)).encode() for text in texts]


def watch_of(name):
    return Watch(DIALECTS[name].transcript({}), LIMIT, structured=False)


def cut(name, chunks):
    """Give the bytes that pass before the cut, and the output tokens that are charged."""
    watch, passed = watch_of(name), 0
    for chunk in chunks:
        if (end := watch.feed(chunk)) is not None:
            return passed + end, watch.usage(Usage()).output
        passed += len(chunk)
    return None


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("name", EVENTS)
def test_a_runaway_after_healthy_text_is_cut_at_the_limit(name, framing):
    texts = [*healthy(600), *[RUNAWAY_LINE] * 500]
    stream = events(name, texts, framing)
    position, tokens = cut(name, stream)
    assert cut(name, [b"".join(stream)]) == (position, tokens)
    passed = texts[: b"".join(stream)[:position].count(b"data:")]
    assert tokens == -(-len("".join(passed)) // 4)
    assert LIMIT <= len("".join(passed[600:])) < LIMIT + 3 * 1024


@pytest.mark.parametrize("name", EVENTS)
def test_odd_events_hide_none_of_their_neighbours(name):
    stream = events(name, [RUNAWAY_LINE] * 500)
    mixed = b"".join(event + ODD[n % len(ODD)] for n, event in enumerate(stream))
    assert cut(name, [mixed])[1] == cut(name, stream)[1]


def test_choices_that_take_turns_are_judged_apart():
    choices = [
        {"index": index, "delta": {"content": text}}
        for fresh in healthy(500)
        for index, text in enumerate([fresh, RUNAWAY_LINE])
    ]
    assert cut("chat", [b"".join(streams.event({"choices": [one]}) for one in choices)])


def test_a_call_that_begins_after_the_cut_does_not_change_the_ending():
    call = {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0}]}}]}
    stream = events("chat", [RUNAWAY_LINE] * 500)
    position, _ = cut("chat", stream)
    watch = watch_of("chat")
    assert watch.feed(b"".join(stream)[:position] + streams.event(call)) == position
    assert watch.ending("Stopped.", Usage(), reject=False).endswith(streams.DONE)


@pytest.mark.parametrize("name", ["chat", "messages", "gemini"])
def test_a_long_healthy_reply_is_not_kept(name):
    stream, watch = events(name, healthy(4000)), watch_of(name)
    tracemalloc.start()
    try:
        assert not any(map(watch.feed, stream))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 100_000


@pytest.mark.parametrize(
    "choices",
    [[{"delta": {"content": RUNAWAY_LINE}}, None], [{"text": RUNAWAY_LINE, "delta": []}]],
    ids=["a null choice", "a delta that is no object"],
)
def test_an_odd_value_hides_nothing_else_in_its_event(choices):
    odd = [FRAMINGS["plain"] % json.dumps({"choices": choices}).encode()] * 500
    assert cut("chat", odd)[1] == cut("chat", events("chat", [RUNAWAY_LINE] * 500))[1]


def test_an_ending_has_the_answers_id_and_not_that_of_a_filters_remark():
    remark = {"id": "", "model": "", "choices": [{"index": 0, "content_filter_results": {}}]}
    piece = {"id": "chatcmpl-1", "model": "gpt-4o", **EVENTS["chat"](RUNAWAY_LINE)}
    stream = [FRAMINGS["plain"] % json.dumps(each).encode() for each in [remark, *[piece] * 500]]
    watch = watch_of("chat")
    assert watch.feed(b"".join(stream))
    assert b'"id":"chatcmpl-1"' in watch.ending("Stopped.", Usage(), reject=False)
