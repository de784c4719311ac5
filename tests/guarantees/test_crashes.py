"""A process that is killed, or asked to stop."""

import asyncio
import json

import pytest

from tests.support.calls import (
    DONE,
    STREAM,
    THOUSAND,
    Gate,
    Seen,
    begin,
    begin_stream,
    ending,
    shows,
)
from tests.support.chats import chat
from tests.support.outages import locked
from tests.support.proxies import eventually


async def answer(request):
    if not (await request.json()).get("stream"):
        return THOUSAND
    stream = await begin_stream(request)
    await stream.write_eof(ending())
    return stream


@pytest.mark.slow
async def test_after_kill_9_every_answer_received_is_in_the_ledger(
    serve, start, provider, store_url
):
    provider.default = answer
    proxy = await serve(store={"url": store_url})
    received = {f"job {number}": 0 for number in range(16)}

    async def agent(session, body):
        while True:
            seen = await Seen().fetch(proxy, body, session)
            if not (seen.ended or seen.body.endswith(DONE)):
                return
            received[session] += 1

    agents = asyncio.gather(*map(agent, received, [chat(), STREAM] * 8))
    await eventually(lambda: min(received.values()) >= 10)
    proxy.process.kill()
    await agents

    restarted = await start(store={"url": store_url})
    for session, answers in received.items():
        tokens = (await restarted.session(session))["tokens_used"]
        assert tokens in (answers * 1000, (answers + 1) * 1000)  # one may have been on its way


async def test_an_answers_last_bytes_wait_until_it_is_in_the_ledger(start, gate, tmp_path):
    proxy, whole, stream = await start(), Seen(), Seen()
    calls = asyncio.gather(whole.fetch(proxy, chat(), "job"), stream.fetch(proxy, STREAM, "job"))
    await gate.has(2)

    async with locked(tmp_path / "store.db"):
        gate.open()
        await asyncio.sleep(0.1)
        assert (whole.body, DONE in stream.body) == (b"", False)

    await calls
    assert whole.ended and stream.body.endswith(DONE)
    assert (await proxy.session("job"))["tokens_used"] == 2000


async def test_sigterm_fails_readiness_finishes_calls_settles_and_exits(serve, start, provider):
    proxy = await serve(listen={"drain_seconds": 1.5})
    provider.script = [short := Gate(), endless := Gate()]
    finishes = asyncio.create_task(Seen().fetch(proxy, STREAM, "short"))
    await short.has(1)
    is_cut = asyncio.create_task(Seen().fetch(proxy, STREAM, "endless"))
    await endless.has(1)
    assert (await proxy.send("GET", "/readyz")).status == 200

    async def not_ready():
        return (await proxy.send("GET", "/readyz")).status == 503

    proxy.process.terminate()
    await eventually(not_ready)
    short.open()
    assert (await proxy.send("GET", "/healthz")).status == 200
    assert (await begin(proxy)).json["error"]["code"] == "shutting_down"

    assert (await finishes).body.endswith(DONE)
    assert not (await is_cut).ended
    assert await asyncio.to_thread(proxy.process.wait, 10) == 0
    restarted = await start()
    await shows(restarted, "short", tokens_used=1000, calls_in_flight=0)
    await shows(restarted, "endless", estimated_calls=1, calls_in_flight=0)


async def test_a_call_that_outlasts_the_drain_is_not_blamed_on_its_client(serve, start, gate):
    proxy, stream = await serve(listen={"drain_seconds": 0.1}), Seen()
    calls = asyncio.gather(
        Seen().fetch(proxy, chat(), "whole"), stream.fetch(proxy, STREAM, "part")
    )
    await gate.has(2)
    await eventually(lambda: stream.body)

    proxy.process.terminate()
    await calls
    await asyncio.to_thread(proxy.process.wait, 10)

    lines = [json.loads(line) for line in proxy.log.read_text().splitlines() if '"outcome"' in line]
    logged = {line["session"]: (line["outcome"], line["status"]) for line in lines}
    assert logged == {"whole": ("broken", 503), "part": ("broken", 200)}
    restarted = await start()
    for session, shown in {"whole": (503, None), "part": (200, "cut")}.items():
        [entry] = (await restarted.admin("GET", f"/sessions/{session}/timeline")).json["timeline"]
        assert (entry["status"], entry["ending"]) == shown
