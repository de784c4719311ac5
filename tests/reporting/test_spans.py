"""What a call's span and log line say, as a receiver gets them from a running proxy."""

import asyncio
import re

import pytest
from aiohttp import web
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from llmguard_proxy.events import CallEnded, Faulted
from llmguard_proxy.reporting.lines import as_text, to_record
from tests.support import ROOT
from tests.support.chats import chat, repeats, work
from tests.support.collector import attributes
from tests.support.provider import completion
from tests.support.proxies import eventually
from tests.support.streams import DONE, FINISH, USAGE, delta, event, stream

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


@pytest.fixture
def traced(start, collector, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    return lambda **settings: start(traces={"endpoint": collector.url}, **settings)


async def spans(collector, count=1):
    await eventually(lambda: len(collector.spans) >= count)
    assert len(collector.spans) == count
    return collector.spans


async def logged(proxy, count=1):
    def calls():
        return [to_record(each, 0) for each in proxy.events if isinstance(each, CallEnded)]

    await eventually(lambda: len(calls()) == count)
    return calls()


def answer(body=None, **options):
    return lambda request: web.json_response(body or completion(), **options)


async def test_an_answered_call_joins_its_callers_trace(traced, collector, provider):
    async def slow(request):
        await asyncio.sleep(0.05)
        return web.json_response(completion(model="gpt-4o-1"), headers={"X-Request-Id": "req_2"})

    provider.script = [answer({"error": {}}, status=503, headers={"X-Request-Id": "req_1"}), slow]
    proxy = await traced(prices={"gpt-4o*": {"input": 1000, "output": 2000}})
    headers = {"traceparent": TRACEPARENT, "tracestate": "acme=1", "X-Agent-User": "ada"}
    await proxy.post(chat(), session="job", headers=headers | {"X-Agent-Project": "shop"})
    [span], [line] = await spans(collector), await logged(proxy)
    assert (span.name, span.kind) == ("chat gpt-4o", Span.SPAN_KIND_CLIENT)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.trace_state, span.status.code) == ("acme=1", Status.STATUS_CODE_UNSET)
    assert span.end_time_unix_nano - span.start_time_unix_nano >= line["upstream_ms"] * 1e6 > 4e7
    assert attributes(span) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.request.stream": False,
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "gpt-4o-1",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.cache_creation.input_tokens": 0,
        "gen_ai.conversation.id": "job",
        "session.id": "job",
        "user.id": "ada",
        "server.address": "127.0.0.1",
        "server.port": int(provider.url.rpartition(":")[2]),
        "http.response.status_code": 200,
        "llmguard.upstream": "openai",
        "llmguard.project": "shop",
        "llmguard.thread": line["thread"],
        "llmguard.step": 1,
        "llmguard.outcome": "answered",
        "llmguard.guard": "ok",
        "llmguard.retries": 1,
        "llmguard.request_id": "req_2",
        "llmguard.cost_usd": 0.02,
        "llmguard.estimated": False,
    }
    assert attributes(collector.batches[0].resource)["service.name"] == "llmguard-proxy"
    assert [got.headers["traceparent"] for got in provider.received] == [TRACEPARENT] * 2
    assert (line["trace_id"], line["request_id"]) == (TRACE, "req_2")


def test_the_page_lists_every_attribute():
    def names(file, quote):
        text = (ROOT / file).read_text(encoding="utf-8")
        return set(re.findall(rf"{quote}([a-z_]+(?:\.[a-z_]+)+){quote}", text))

    assert names("llmguard_proxy/reporting/spans.py", '"') - names("docs/traces.md", "`") == set()


async def test_a_call_with_no_parent_begins_the_trace_that_the_log_names(
    traced, collector, provider
):
    proxy = await traced()
    await proxy.post(chat(), headers={"traceparent": "nonsense"})
    await proxy.post(chat())
    found, lines = await spans(collector, 2), await logged(proxy, 2)
    assert [span.trace_id.hex() for span in found] == [line["trace_id"] for line in lines]
    assert found[0].trace_id != found[1].trace_id
    assert [span.parent_span_id for span in found] == [b"", b""]
    assert [got.headers.get("traceparent") for got in provider.received] == ["nonsense", None]


async def test_an_unsampled_call_and_what_is_no_model_call_get_no_span(traced, collector):
    proxy = await traced()
    await proxy.post(chat(), session="unsampled", headers={"traceparent": TRACEPARENT[:-1] + "0"})
    await proxy.send("GET", "/v1/models")
    await proxy.post(chat(), session="last")
    [span], lines = await spans(collector), await logged(proxy, 3)
    assert attributes(span)["session.id"] == "last"
    assert [line["trace_id"] for line in lines] == [TRACE, None, span.trace_id.hex()]


async def test_the_log_has_the_ids_with_no_endpoint(start, provider):
    named = [TRACEPARENT, f"00-{TRACE}-{PARENT}-00", f"01-{TRACE}-{PARENT}-03-more"]
    malformed = [
        "",
        TRACEPARENT.upper(),
        TRACEPARENT[:-1],
        f"{TRACEPARENT}-more",
        f"{TRACEPARENT},{TRACEPARENT}",
        f"01-{TRACE}-{PARENT}-01more",
        f"ff-{TRACE}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
    ]
    headers = ["X-Request-Id", "request-id", "x-amzn-RequestId"]
    provider.script = [answer(headers={name: "req_1"}) for name in headers]
    proxy = await start()
    for value in named + malformed:
        await proxy.post(chat(), headers={"traceparent": value})
    lines = await logged(proxy, len(named + malformed))
    ids = [(line["trace_id"], line["request_id"]) for line in lines]
    assert ids == [(TRACE, "req_1")] * len(named) + [(None, None)] * len(malformed)
    assert as_text(lines[0], colour=False).endswith(f"request req_1  trace {TRACE}")


async def test_every_ending_has_its_span(traced, collector, provider, unused_tcp_port):
    async def break_off(request):
        response = await stream(delta("a"))(request)
        await asyncio.sleep(0.05)
        request.transport.close()
        return response

    async def stall(request):
        caller.cancel()
        await asyncio.sleep(0.2)
        return completion()

    provider.script = [
        answer({"error": {"message": "no"}}, status=400),
        stream(delta("a"), event({"error": {"message": "overloaded"}})),
        break_off,
        stall,
    ]
    away = {"away": {"base_url": f"http://127.0.0.1:{unused_tcp_port}"}}
    proxy = await traced(upstreams=away, retry={"max_retries": 0})
    await proxy.post(chat(*repeats(8)), session="stop")
    await proxy.post(chat(), "/u/unknown/v1/chat/completions")
    await proxy.post(chat(), "/u/away/v1/chat/completions")
    await proxy.post(chat())
    await proxy.post(chat(stream=True))
    await asyncio.gather(proxy.post(chat(stream=True)), return_exceptions=True)
    caller = asyncio.create_task(proxy.post(chat()))
    found = await spans(collector, 7)
    seen = [attributes(span) for span in found]
    assert [(each["llmguard.outcome"], each.get("error.type")) for each in seen] == [
        ("stopped", "loop"),
        ("refused", "unknown_upstream"),
        ("unreachable", "upstream_unreachable"),
        ("provider_error", "400"),
        ("answered", "provider_error"),
        ("broken", "broken"),
        ("hung_up", None),
    ]
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in found] == [True] * 6 + [False]
    assert (seen[0]["llmguard.guard"], seen[0]["llmguard.reason"]) == ("stopped", "loop")
    assert "loops.stop_at" in seen[0]["llmguard.setting"]


async def test_each_api_has_its_operation_and_provider(traced, collector, provider):
    provider.script = [stream(delta("a"), FINISH, USAGE, DONE)]
    proxy, said = await traced(), [{"role": "user", "content": "hi"}]
    await proxy.post(chat(stream=True))
    await proxy.post({"model": "m", "prompt": "hi"}, "/v1/completions")
    await proxy.post({"model": "m", "messages": said}, "/v1/messages")
    await proxy.post(
        {"contents": [{"parts": [{"text": "hi"}]}]}, "/v1beta/models/m:generateContent"
    )
    await proxy.post({"messages": []}, "/model/m/converse")
    found = await spans(collector, 5)
    assert [(span.name, attributes(span)["gen_ai.provider.name"]) for span in found] == [
        ("chat gpt-4o", "openai"),
        ("text_completion m", "openai"),
        ("chat m", "anthropic"),
        ("generate_content m", "gcp.gen_ai"),
        ("chat m", "aws.bedrock"),
    ]
    assert attributes(found[0])["gen_ai.request.stream"] is True
    assert attributes(found[0])["gen_ai.response.time_to_first_chunk"] > 0


async def test_no_content_or_key_reaches_the_receiver(traced, collector, provider):
    url = provider.url.replace("//", "//planted:planted@") + "/v1?key=planted"
    provider.script = [completion("planted"), answer({"error": {"message": "planted"}}, status=400)]
    proxy = await traced(
        upstreams={"openai": {"base_url": url, "api_key": "planted-upstream"}},
        clients={"ci": {"key": "planted-client"}},
    )
    key = {"Authorization": "Bearer planted-client", "baggage": "a=planted"}
    for history in work(2), work(3), repeats(8):
        body = chat(*history, prompt="planted")
        for message in body["messages"][1:]:
            message["content"] = "planted"
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = '{"path": "planted"}'
        await proxy.post(body, "/planted/v1/chat/completions?q=planted", headers=key)
    await proxy.post(chat(prompt="planted"), headers={"Authorization": "Bearer planted-wrong"})
    outcomes = [attributes(span)["llmguard.outcome"] for span in await spans(collector, 4)]
    assert outcomes == ["answered", "provider_error", "stopped", "refused"]
    assert "planted" not in repr(collector.requests)


async def test_odd_names_and_counts_are_bounded_and_lose_no_span(traced, collector, provider):
    odd = completion(model="m" * 5000, tokens=(10**30, 5)) | {"id": "i" * 5000}
    provider.script = [answer(odd, headers={"X-Request-Id": "r\t" + "r" * 5000})]
    proxy = await traced()
    headers = {"traceparent": TRACEPARENT, "tracestate": "?" * 5000}
    await proxy.post(chat(model="夜" * 5000), "/s/%ff%0a/v1/chat/completions", headers=headers)
    [span], [line] = await spans(collector), await logged(proxy)
    assert max(len(str(value)) for value in attributes(span).values()) == 200
    assert (len(span.name), span.trace_state, len(line["request_id"])) == (205, "", 200)
    assert as_text(line, colour=False).isprintable()
    assert not any(isinstance(each, Faulted) for each in proxy.events)
