"""Bytes pass unchanged, as they arrive, and a broken answer stays broken."""

import asyncio
import gzip
import json
import zlib

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from llmguard_proxy.events import CallEnded
from llmguard_proxy.proxy.intake import zstd
from tests.support.chats import chat, repeats
from tests.support.provider import completion
from tests.support.proxies import eventually
from tests.support.streams import DONE, FINISH, USAGE, delta, event, open_stream, stream

ODD = b'{ "zeta":1.50,\n"model":"gpt-4o", "messages":[{"role":"user","content":"caf\\u00e9"}] }'


async def test_a_request_and_its_answer_pass_to_the_byte(start, provider):
    answer = b'{ "new_field": 1.0,  "usage": {"prompt_tokens": 3, "completion_tokens": 4} }'
    provider.default = lambda _: web.Response(body=answer, content_type="application/json")
    proxy = await start()

    reply = await proxy.post(ODD, "/v1/chat/completions?a=%3A&b=c+d")

    assert provider.received[0].body == ODD
    assert provider.received[0].path == "/v1/chat/completions?a=:&b=c+d"  # as our client sent it
    assert reply.body == answer
    assert reply.headers["X-Agent-Tokens-Used"] == "7"
    assert reply.headers["X-Agent-Tokens-Remaining"] == "19999993"


async def test_headers_pass_both_ways_but_ours_and_the_hops(start, provider):
    def answer(request):
        response = web.json_response(completion(), headers={"X-Request-Id": "r1"})
        response.headers.add("Set-Cookie", "a=1")
        response.headers.add("Set-Cookie", "b=2")
        return response

    provider.default = answer
    proxy = await start(upstream=provider.url.replace("127.0.0.1", "localhost"))
    headers = {
        "Authorization": "Bearer " + "k" * 20_000,
        "X-Agent-Thread": "t",
        "Connection": "keep-alive, X-Hop",
        "X-Hop": "1",
    }
    skipped = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")
    for _ in range(2):
        reply = await proxy.send(
            "POST", "/v1/chat/completions", data=ODD, headers=headers, skip_auto_headers=skipped
        )

    assert set(provider.received[1].headers) == {"Host", "Authorization", "Content-Length"}
    assert provider.received[1].headers["Authorization"] == headers["Authorization"]
    assert reply.headers["X-Request-Id"] == "r1"
    assert reply.headers.getall("Set-Cookie") == ["a=1", "b=2"]


@pytest.mark.parametrize("version", [b"HTTP/1.0", b"HTTP/1.1\r\nConnection: close"])
async def test_a_client_that_reads_until_the_connection_closes_is_not_kept_waiting(start, version):
    url = URL((await start()).url)
    body = json.dumps(chat()).encode()
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(b"POST /v1/chat/completions %b\r\nHost: proxy\r\n" % version)
    writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    answer = await reader.read()

    writer.close()
    assert json.loads(answer.partition(b"\r\n\r\n")[2]) == completion()


async def test_a_client_that_asks_before_it_sends_its_body_is_told_to_go_on(start):
    answer = await (await start()).send("POST", "/v1/chat/completions", json=chat(), expect100=True)

    assert answer.json == completion()


async def test_a_redirect_is_the_clients_to_follow(start, provider):
    provider.default = lambda _: web.Response(status=302, headers={"Location": "/elsewhere"})
    proxy = await start()

    reply = await proxy.send("POST", "/v1/chat/completions", data=ODD, allow_redirects=False)

    assert (reply.status, reply.headers["Location"], len(provider.received)) == (
        302,
        "/elsewhere",
        1,
    )


async def test_each_event_reaches_the_client_before_the_next_is_sent(start, provider):
    seen = asyncio.Queue()
    events = [delta("a"), delta("b" * 600_000), FINISH, USAGE, DONE]

    async def in_lockstep(request):
        response = await open_stream(request)
        for each in events:
            await response.write(each)
            await seen.get()
        return response

    provider.default = in_lockstep
    proxy = await start()
    body = chat(stream=True, stream_options={"include_usage": True})

    async with proxy.http.post(proxy.url + "/v1/chat/completions", json=body) as response:
        for each in events:
            assert await response.content.readexactly(len(each)) == each
            seen.put_nowait(None)
        assert await response.read() == b""


async def test_usage_is_asked_for_and_its_chunk_hidden(start, provider):
    provider.default = stream(delta("a"), FINISH, USAGE, DONE)
    proxy = await start()

    reply = await proxy.post(chat(stream=True), session="s")

    assert provider.received[0].json["stream_options"] == {"include_usage": True}
    assert reply.body == delta("a") + FINISH + DONE
    assert (await proxy.session("s"))["tokens"]["total"] == 15


async def test_an_upstream_may_be_spared_the_usage_option(start, provider):
    provider.default = stream(delta("a" * 400), FINISH, DONE)
    proxy = await start(upstreams={"openai": {"request_usage": False}})

    await proxy.post(chat(stream=True), session="s")

    assert "stream_options" not in provider.received[0].json
    assert proxy.events[-1].estimated
    assert (await proxy.session("s"))["tokens"]["output"] == 100


@pytest.mark.parametrize("usage", [[], "x", {"prompt_tokens": "many"}, {"prompt_tokens": -1}])
async def test_an_odd_usage_chunk_does_not_break_the_relay(start, provider, usage):
    events = [delta("a"), FINISH, event({"choices": None, "usage": usage}), DONE]
    provider.default = stream(*events)
    proxy = await start()

    reply = await proxy.post(chat(stream=True, stream_options={"include_usage": True}))

    assert reply.body == b"".join(events)


@pytest.mark.parametrize("ending", ["reset", "clean but early", "silence"])
async def test_a_dead_stream_breaks_the_clients_connection_too(start, provider, ending):
    async def dying(request):
        response = await open_stream(request)
        await response.write(delta("a" * 40))
        await asyncio.sleep(30 if ending == "silence" else 0.05)
        if ending == "reset":
            request.transport.close()
        return response

    provider.default = dying
    proxy = await start(timeouts={"idle": 0.5})

    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.post(chat(stream=True), session="s")

    assert len(provider.received) == 1
    assert (await proxy.session("s"))["tokens"]["output"] == 10
    assert proxy.events[-1].outcome == "broken"


async def test_a_hang_up_closes_the_upstream_and_is_charged_an_estimate(start, provider):
    closed = asyncio.Event()

    async def endless(request):
        response = await open_stream(request)
        await response.write(delta("a" * 400))
        try:
            await asyncio.sleep(60)
        finally:
            closed.set()

    provider.default = endless
    proxy = await start()
    body = json.dumps(chat(prompt="x" * 4000, stream=True))

    async with proxy.http.post(proxy.url + "/s/s/v1/chat/completions", data=body) as response:
        await response.content.readany()
        response.close()

    await asyncio.wait_for(closed.wait(), 10)
    ended = await eventually(lambda: proxy.events and proxy.events[-1])
    assert (ended.outcome, ended.estimated) == ("hung_up", True)
    assert (ended.usage.input, ended.usage.output) == (len(body) // 4, 100)


async def test_more_than_a_hundred_calls_are_at_the_provider_at_once(start, provider):
    everyone = asyncio.Barrier(120)

    async def together(request):
        await everyone.wait()
        return completion()

    provider.default = together
    proxy = await start()

    replies = await asyncio.gather(*(proxy.post(chat(), session="s") for _ in range(120)))

    assert {reply.status for reply in replies} == {200}
    assert (await proxy.session("s"))["calls"] == 120


@pytest.mark.parametrize(("label", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_a_compressed_answer_is_metered_and_its_label_matches(start, provider, label, pack):
    answer = json.dumps(completion()).encode()
    headers = {"Content-Encoding": label, "Content-Type": "application/json"}
    provider.default = lambda _: web.Response(body=pack(answer), headers=headers)
    proxy = await start()

    reply = await proxy.post(chat(), headers={"Accept-Encoding": "br, zstd, gzip"})

    assert provider.received[0].headers["Accept-Encoding"] == "zstd, gzip"
    assert (reply.body, reply.headers.get("Content-Encoding")) == (answer, None)
    assert reply.headers["X-Agent-Tokens-Used"] == "15"


@pytest.mark.parametrize(
    ("label", "pack"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)],
)
async def test_a_compressed_request_is_guarded(start, provider, label, pack):
    proxy = await start()

    async def send(times):
        body = pack(json.dumps(chat(*repeats(times))).encode())
        return await proxy.post(body, headers={"Content-Encoding": label})

    assert [(await send(times)).guard for times in (1, 5, 8)] == ["ok", "warned", "stopped"]
    untouched, noted = provider.received
    assert untouched.headers["Content-Encoding"] == label
    assert "Content-Encoding" not in noted.headers
    assert "[llmguard]" in noted.json["messages"][-1]["content"]


async def test_json_that_strict_parsers_refuse_is_guarded_and_keeps_its_values(start, provider):
    proxy = await start()
    body = chat(*repeats(5), prompt="cut \ud83d", seed=2**70, temperature=float("inf"))

    reply = await proxy.post(body)

    sent = provider.received[0].json
    assert reply.guard == "warned"
    assert (sent["seed"], sent["temperature"]) == (2**70, float("inf"))
    assert sent["messages"][0]["content"] == "cut \ud83d"
    assert list(sent) == list(body)


@pytest.mark.parametrize("body", [b"", b"{not json", b"[1]", b'{"messages": 3}'])
async def test_a_body_we_cannot_read_is_for_the_provider_to_judge(start, provider, body):
    provider.default = lambda _: web.Response(status=400, body=b"no")
    proxy = await start()

    reply = await proxy.post(body)

    assert (reply.status, reply.body, provider.received[0].body) == (400, b"no", body)
    assert proxy.events[-1].unread


async def test_an_unreadable_body_does_not_get_around_the_budget(start, provider):
    proxy = await start(limits={"session_tokens": 15})

    replies = [await proxy.post(b'{"messages": 3}', session="s") for _ in range(2)]

    assert [reply.status for reply in replies] == [200, 402]


async def test_a_large_body_passes_and_one_past_the_limit_is_refused(start, provider):
    proxy = await start(listen={"max_body_mb": 20})
    too_large = json.dumps(chat(prompt="x" * 21 * 2**20)).encode()

    assert (await proxy.post(chat(prompt="x" * 18 * 2**20))).status == 200
    plain = await proxy.post(too_large)
    packed = await proxy.post(gzip.compress(too_large, 1), headers={"Content-Encoding": "gzip"})

    assert (plain.status, packed.status, len(provider.received)) == (413, 413, 1)
    assert "listen.max_body_mb" in packed.json["error"]["message"]


async def test_other_paths_are_relayed_and_their_usage_counts(start, provider):
    provider.script = [
        {"model": "text-embedding-3-small", "usage": {"prompt_tokens": 9, "total_tokens": 9}},
        lambda _: web.Response(body=b"\x00\x01" * 200_000),
    ]
    proxy = await start()

    await proxy.post({"input": "a"}, "/v1/embeddings", session="s")
    download = await proxy.send("GET", "/v1/files/f1/content")

    assert download.body == b"\x00\x01" * 200_000
    session = await proxy.session("s")
    assert (session["tokens"]["input"], session["calls"]) == (9, 0)


async def test_a_fault_in_a_guard_does_not_break_the_call(start, provider, monkeypatch):
    monkeypatch.setattr("llmguard_proxy.guards.loops.judge", lambda *_: 1 / 0)
    proxy = await start()

    reply = await proxy.post(chat(*repeats(8)), session="s")

    assert (reply.status, len(provider.received)) == (200, 1)
    assert [type(e.error) for e in proxy.events if hasattr(e, "where")] == [ZeroDivisionError]
    assert (await proxy.session("s"))["tokens"]["total"] == 15


async def test_a_connection_that_breaks_in_mid_request_is_a_hang_up(start, monkeypatch):
    async def reset(*_):
        raise ConnectionResetError

    monkeypatch.setattr("llmguard_proxy.proxy.intake.receive", reset)
    proxy = await start()

    await proxy.post({})

    [ended] = [event for event in proxy.events if isinstance(event, CallEnded)]
    assert (ended.outcome, ended.status, ended.error) == ("hung_up", 499, "")
