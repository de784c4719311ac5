import json

import anthropic
import openai
import pytest
from aiohttp import web

from llmguard_proxy.dialects import DIALECTS, gemini, messages, responses
from llmguard_proxy.domain import SIGNATURE, Refusal, Usage
from tests.support.dialects import PATHS, read, request, run_meter

TEXT = '[llmguard] Stopped: "世界"\n\ndata: [DONE]'
ASK = {"model": "m", "messages": [{"role": "user", "content": "go"}]}


def answering(provider, name):
    def answer(received):
        own = DIALECTS[name].write_answer(provider.received[-1].json, received.path_qs, TEXT)
        return web.Response(body=own.body, content_type=own.content_type)

    provider.default = answer
    return client_of(provider, name)


def client_of(provider, name):
    client = anthropic.AsyncAnthropic if name == "messages" else openai.AsyncOpenAI
    return client(base_url=provider.url, api_key="dummy", _strict_response_validation=True)


async def test_the_openai_sdk_takes_a_chat_answer(provider):
    async with answering(provider, "chat") as client:
        whole = await client.chat.completions.create(**ASK)
        chunks = [c async for c in await client.chat.completions.create(**ASK, stream=True)]
        options = {"include_usage": True}
        async with client.chat.completions.stream(**ASK, stream_options=options) as stream:
            streamed = await stream.get_final_completion()
    assert all(chunk.choices for chunk in chunks)
    for answer in (whole, streamed):
        [choice] = answer.choices
        assert (choice.message.content, choice.finish_reason) == (TEXT, "stop")
        assert answer.usage.total_tokens == 0


async def test_the_openai_sdk_takes_a_responses_answer(provider):
    async with answering(provider, "responses") as client:
        whole = await client.responses.create(model="m", input="go")
        async with client.responses.stream(model="m", input="go") as stream:
            deltas = [e.delta async for e in stream if e.type == "response.output_text.delta"]
            streamed = await stream.get_final_response()
    assert deltas == [TEXT]
    for answer in (whole, streamed):
        assert (answer.output_text, answer.status) == (TEXT, "completed")
        assert answer.usage.total_tokens == 0


async def test_the_anthropic_sdk_takes_a_messages_answer(provider):
    async with answering(provider, "messages") as client:
        whole = await client.messages.create(**ASK, max_tokens=9)
        async with client.messages.stream(**ASK, max_tokens=9) as stream:
            streamed = await stream.get_final_message()
    for answer in (whole, streamed):
        assert ([block.text for block in answer.content], answer.stop_reason) == (
            [TEXT],
            "end_turn",
        )
        assert answer.usage.output_tokens == 0


@pytest.mark.parametrize("name", ["chat", "responses", "messages"])
async def test_the_sdks_raise_an_error_with_its_code_and_text(provider, name):
    error = DIALECTS[name].write_error(402, "loop", TEXT)
    provider.default = web.Response(status=402, body=error, content_type="application/json")
    async with client_of(provider, name) as client:
        with pytest.raises((openai.APIStatusError, anthropic.PaymentRequiredError)) as caught:
            await client.post(PATHS[name], cast_to=object)
    assert (caught.value.error_code if name == "messages" else caught.value.code) == "loop"
    assert SIGNATURE in str(caught.value)
    assert json.loads(error)["error"]["code"] == "loop"


def test_geminis_error_has_the_status_for_its_code():
    error = json.loads(gemini.write_error(402, "loop", TEXT))["error"]
    assert (error["code"], error["message"], error["details"][0]["reason"]) == (402, TEXT, "loop")


@pytest.mark.parametrize(
    ("method", "content_type", "start"),
    [
        ("generateContent", "application/json", b"{"),
        ("streamGenerateContent", "application/json", b"[{"),
        ("streamGenerateContent?key=k&alt=sse", "text/event-stream", b"data: {"),
    ],
)
def test_geminis_answer_takes_the_form_that_the_path_asks_for(method, content_type, start):
    own = gemini.write_answer({}, f"/v1beta/models/m:{method}", TEXT)
    assert (own.content_type, own.body[: len(start)]) == (content_type, start)
    meter, _ = run_meter("gemini", own.body)
    assert (meter.whole, meter.answer().text, meter.answer().usage) == (True, TEXT, Usage())


def test_our_item_goes_back_without_its_id_whether_resent_or_referred_to():
    [item] = json.loads(responses.write_answer({}, "", TEXT).body)["output"]
    for resent in (item, {"type": "item_reference", "id": item["id"]}, {"id": item["id"]}):
        body = request("responses", ("user", "go"), ("user", "continue"))
        body["input"].insert(1, dict(resent))
        turns = list(read("responses", body).turns)
        assert turns[1].text.startswith(SIGNATURE)
        assert responses.drop_own_ids(body)
        assert item["id"] not in json.dumps(body)
        assert body["input"][1]["role"] == "assistant"
        assert list(read("responses", body).turns) == turns


@pytest.mark.parametrize("name", DIALECTS)
def test_a_request_that_only_mentions_us_is_left_alone(name):
    body = request(name, ("user", "msg_llmguard_1"), previous_response_id="resp_1")
    before = json.dumps(body)
    assert not DIALECTS[name].drop_own_ids(body)
    assert json.dumps(body) == before


def chained(name, previous, *script):
    if name == "responses":
        return request(name, *script, previous_response_id=previous)
    return request(name, *script, thread={"type": "continue", "previous_message_id": previous})


@pytest.mark.parametrize("name", ["responses", "messages"])
@pytest.mark.parametrize("stops", [1, 3])
def test_going_on_from_a_stop_answers_the_providers_last_calls(name, stops):
    body = chained(name, "real_1", ("results", ("c1", "secret"), ("c2", "secret")))
    for _ in range(stops):
        own = DIALECTS[name].write_answer(body, "", TEXT)
        assert json.loads(own.body)["id"] == own.id
        body = chained(name, own.id, ("user", "continue"))
    assert DIALECTS[name].drop_own_ids(body)
    conversation = read(name, body)
    [opening] = conversation.turns
    assert (conversation.previous, opening.said) == ("real_1", "continue")
    assert [result.call_id for result in opening.results] == ["c1", "c2"]
    assert all(result.text.startswith(SIGNATURE) for result in opening.results)


@pytest.mark.parametrize("name", ["responses", "messages"])
def test_a_result_that_the_client_sends_again_is_not_doubled(name):
    results = ("results", ("c1", "text"))
    body = chained(
        name, DIALECTS[name].write_answer(chained(name, "r", results), "", "").id, results
    )
    DIALECTS[name].drop_own_ids(body)
    assert body == chained(name, "r", results)


def test_each_lost_output_is_of_its_calls_kind():
    kinds = ["custom_tool", "shell", "local_shell", "apply_patch", "computer"]
    outputs = [{"type": f"{kind}_call_output", "call_id": kind} for kind in kinds]
    own = responses.write_answer({"previous_response_id": "resp_1", "input": outputs}, "", TEXT)
    body = {"previous_response_id": own.id, "input": "continue"}
    responses.drop_own_ids(body)
    assert [item.get("type") for item in body["input"][:-1]] == [o["type"] for o in outputs]
    assert [result.call_id for result in read("responses", body).turns[0].results] == kinds


@pytest.mark.parametrize("suffix", ["", "_", "_not-what-we-wrote", "_é"])
def test_an_id_of_ours_with_no_history_behind_it_is_dropped(suffix):
    body = {"previous_response_id": f"resp_llmguard_00{suffix}", "input": "go"}
    assert responses.drop_own_ids(body)
    assert body == {"input": "go"}


async def test_anthropics_sdk_sends_its_history_again_after_a_stop_of_a_new_thread(provider):
    def answer(received):
        body = provider.received[-1].json
        try:
            messages.drop_own_ids(body)
        except Refusal as refusal:
            error = messages.write_error(refusal.status, refusal.code, refusal.message)
            return web.Response(status=refusal.status, body=error, content_type="application/json")
        return json.loads(messages.write_answer(body, "", TEXT).body)

    provider.default = answer
    async with client_of(provider, "messages") as client:
        thread = client.beta.messages.thread(model="m", max_tokens=9)
        for text in ("go", "continue"):
            await thread.send({"role": "user", "content": text})
    last = provider.received[-1].json
    assert last["thread"] == {"type": "create"}
    assert [turn.said for turn in read("messages", last).turns] == ["go", "continue"]


def test_a_stop_in_a_conversation_is_followed_under_the_conversations_id():
    assert responses.write_answer({"conversation": "conv_1"}, "", TEXT).id == "conv_1"
