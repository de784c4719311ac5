"""Real providers' answers, through the meters and through a running proxy."""

import asyncio
import json
import random

import pytest
from aiohttp import web
from hypothesis import given, settings

from llmguard_proxy.domain import Usage
from tests.support import shared
from tests.support.dialects import cuts, run_meter, split


@pytest.fixture(scope="module")
def recordings():
    files = sorted(shared("recordings").glob("*.json"))
    assert files
    return {file.stem: json.loads(file.read_text()) for file in files}


def is_stream(recording):
    return "event-stream" in recording["response"]["content_type"]


@settings(max_examples=8)
@given(shares=cuts())
def test_recorded_streams_split_anywhere(recordings, shares):
    for name, recording in recordings.items():
        if is_stream(recording):
            stream = recording["response"]["body"].encode()
            meter, shown = run_meter(recording["api"], *split(stream, shares))
            answer = meter.answer()
            assert (shown, meter.whole) == (stream, True), name
            assert answer.usage == (recording["usage"] and Usage(**recording["usage"])), name
            assert answer.usage_is_final, name
            assert answer.usage or answer.output_chars, name


def replaying(recording, chance):
    async def answer(request):
        recorded = recording["response"]
        headers = {"Content-Type": recorded["content_type"]}
        response = web.StreamResponse(status=recorded["status"], headers=headers)
        await response.prepare(request)
        for piece in split(recorded["body"].encode(), [chance.random() for _ in range(6)]):
            await response.write(piece)
            await asyncio.sleep(0.001)  # so that the pieces arrive apart
        return response

    return answer


def path_at_proxy(recording):
    """Compatible servers have prefixes of their own, which belong in the upstream's base URL."""
    path = recording["request"]["path"]
    if recording["api"] == "chat" and "/deployments/" not in path:
        return "/v1/chat/completions"
    if recording["api"] == "responses":
        return "/v1" + path[path.index("/responses") :]
    return path


def without_usage_chunk(stream):
    events = stream.split("\n\n")
    return "\n\n".join(e for e in events if '"choices":[],"usage":{' not in e)


async def check_relay(proxy, provider, session, recording):
    body, path = recording["request"]["body"], path_at_proxy(recording)
    raw, expected = json.dumps(body, indent=1).encode(), recording["response"]["body"]
    if body is None:
        reply = await proxy.send("GET", path, headers={"X-Agent-Session": session})
    else:
        reply = await proxy.post(raw, path, session=session)
    sent = provider.received[-1]
    if recording["api"] == "chat" and body.get("stream") and "stream_options" not in body:
        with_option = {**body, "stream_options": {"include_usage": True}}
        assert list(sent.json.items()) == list(with_option.items())
        expected = without_usage_chunk(expected)
    else:
        assert sent.body == (raw if body else b"")
    assert sent.path == path
    assert (reply.status, reply.body.decode()) == (recording["response"]["status"], expected)


def check_tokens(tokens, recording):
    response = recording["response"]
    if recording["usage"]:
        assert {kind: tokens[kind] for kind in recording["usage"]} == recording["usage"]
    elif response["status"] != 200:
        assert tokens["total"] == 0
    else:
        assert tokens["input"] > 0
        assert tokens["output"] > 0 or recording["request"]["body"].get("background")


async def test_recordings_are_relayed_unchanged_and_metered(recordings, provider, start):
    proxy, chance = await start(retry={"max_retries": 0}), random.Random(0)
    # The poll comes last, in the session that queued its job, where it replaces the estimate.
    for name in sorted(recordings, key=lambda name: recordings[name]["request"]["body"] is None):
        recording = recordings[name]
        session = name.replace("background-poll", "background-queued")
        provider.default = replaying(recording, chance)
        try:
            await check_relay(proxy, provider, session, recording)
            check_tokens((await proxy.session(session))["tokens"], recording)
        except Exception as failure:
            failure.add_note(f"in the recording {name}")
            raise
