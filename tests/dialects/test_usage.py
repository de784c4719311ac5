import pytest

from llmguard_proxy.dialects import DIALECTS, chat, responses
from llmguard_proxy.domain import Usage
from tests.support.dialects import CALLS, HISTORY_FIELDS, read, request

PLAIN = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.mark.parametrize(
    ("name", "body", "usage"),
    [
        (
            "chat",
            {
                "usage": {
                    **PLAIN,
                    "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3},
                }
            },
            Usage(10, 4, 3, 5),
        ),
        ("chat", {"usage": {**PLAIN, "num_cached_tokens": 9}}, Usage(10, 9, 0, 5)),
        ("chat", {"usage": {**PLAIN, "prompt_cache_hit_tokens": 8}}, Usage(10, 8, 0, 5)),
        ("chat", {"x_groq": {"usage": PLAIN}}, Usage(10, 0, 0, 5)),
        ("chat", {"x_groq": {"usage": PLAIN}, "usage": PLAIN}, Usage(10, 0, 0, 5)),
        ("chat", {"usage": {**PLAIN, "total_tokens": 50}}, Usage(10, 0, 0, 40)),
        (
            "chat",
            {
                "usage": {
                    **PLAIN,
                    "prompt_tokens_details": {"cached_tokens": 99, "cache_write_tokens": 9},
                }
            },
            Usage(10, 10, 0, 5),
        ),
        ("chat", {"usage": {"prompt_tokens": 8, "total_tokens": 8}}, Usage(8)),
        ("chat", {"usage": {"total_tokens": 8}}, Usage(8)),
        ("chat", {"usage": {"input_tokens": 8.0, "output_tokens": 2}}, Usage(8, 0, 0, 2)),
        ("chat", {"usage": {"type": "duration", "seconds": 3}}, None),
        (
            "responses",
            {
                "usage": {
                    "input_tokens": 9,
                    "input_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 3},
                }
            },
            Usage(9, 2, 3, 0),
        ),
        (
            "messages",
            {
                "usage": {
                    "input_tokens": 1,
                    "cache_read_input_tokens": 2,
                    "cache_creation_input_tokens": 4,
                    "output_tokens": 8,
                }
            },
            Usage(7, 2, 4, 8),
        ),
        (
            "gemini",
            {
                "usage_metadata": {
                    "prompt_token_count": 5,
                    "cached_content_token_count": 9,
                    "thoughts_token_count": 2,
                }
            },
            Usage(5, 5, 0, 2),
        ),
    ],
)
def test_usage(name, body, usage):
    assert DIALECTS[name].read_answer(body).usage == usage


def test_advisor_and_compaction_iterations_are_added():
    kinds = ("message", "advisor_message", "compaction", "fallback_message")
    iterations = [{"type": kind, "input_tokens": 100, "output_tokens": 10} for kind in kinds]
    usage = {"input_tokens": 200, "output_tokens": 20, "iterations": iterations}
    assert DIALECTS["messages"].read_answer({"usage": usage}).usage == Usage(400, 0, 0, 40)


@pytest.mark.parametrize("odd", [-1, "12", True, None, [], float("nan"), float("inf"), 10**30])
def test_an_odd_input_count_is_no_usage_and_any_other_odd_count_is_zero(odd):
    for name, holder, given, produced in [
        ("chat", "usage", "prompt_tokens", "completion_tokens"),
        ("responses", "usage", "input_tokens", "output_tokens"),
        ("messages", "usage", "input_tokens", "output_tokens"),
        ("gemini", "usageMetadata", "promptTokenCount", "candidatesTokenCount"),
    ]:
        read_answer = DIALECTS[name].read_answer
        assert read_answer({holder: {given: odd, produced: 5}}).usage is None
        answer = read_answer({holder: {given: 7, produced: odd, "cost": odd}})
        assert (answer.usage, answer.cost) == (Usage(7), None)


@pytest.mark.parametrize(
    ("figures", "cost"),
    [
        ({"cost": 0.00333825}, 3_338_250_000),
        ({"cost": 0}, 0),
        ({"cost": 1, "cost_details": {"upstream_inference_cost": 2}}, 10**12),
        ({"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 3 * 10**12),
    ],
)
def test_the_providers_own_cost(figures, cost):
    assert chat.read_answer({"usage": {**PLAIN, **figures}}).cost == cost


@pytest.mark.parametrize("name", DIALECTS)
def test_an_answer_reads_as_its_turn_later_does(name):
    said = ("model", "Looking.", *CALLS)
    items = request(name, said)[HISTORY_FIELDS[name]]
    body = {
        "chat": {"choices": [{"index": 1, "message": {"content": "no"}}, {"message": items[0]}]},
        "responses": {"output": items},
        "messages": items[0],
        "gemini": {"candidates": [{"content": items[0]}]},
    }[name]
    answer = DIALECTS[name].read_answer(body)
    turn = read(name, request(name, said, ("user", "and?"))).turns[1]
    assert (answer.text, answer.calls) == ("Looking.", turn.calls)
    assert len(answer.calls) == 2
    assert answer.usage is None
    assert answer.output_chars > 30


def test_a_background_job_is_pending_until_a_poll_finds_it_ended():
    assert responses.read_answer({"id": "resp_1", "status": "queued", "usage": None}).pending
    assert not responses.read_answer({"id": "resp_1", "status": "cancelled"}).pending


def test_an_answer_in_a_conversation_has_the_conversations_id():
    answer = responses.read_answer({"id": "resp_1", "conversation": {"id": "conv_1"}})
    assert (answer.id, answer.history_id) == ("resp_1", "conv_1")
