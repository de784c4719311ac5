"""deploy/litellm: the proxy before a real LiteLLM, whose providers are mocks on loopback."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import aiohttp
import pytest
import pytest_asyncio
from aiohttp import test_utils, web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from benchmarks.subjects import LITELLM_LOCAL
from tests.apis.test_metered import chunk, frame
from tests.support import ROOT, program
from tests.support.provider import Provider
from tests.support.proxies import ADMIN_TOKEN, Proxy, start_process
from tests.support.servers import free_ports, listens, serving

# LiteLLM is slow to start, so the tests share one, and the loop that its mocks run on.
pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(300)]

RECIPE = ROOT / "deploy/litellm"
AWS = Credentials("AKIDFORTHISTEST", "not-a-real-secret")
KEYS = {"LITELLM_MASTER_KEY": "sk-master-for-tests", "AGENTS_KEY": "the-agents-key"}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-4-6",
    "content": [{"type": "text", "text": "done"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1000, "output_tokens": 100},
}
CONVERSED = {
    "output": {"message": {"role": "assistant", "content": [{"text": "done"}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100},
}
EVENTS = [
    {
        "type": "message_start",
        "message": MESSAGE
        | {"content": [], "stop_reason": None, "usage": {"input_tokens": 1000, "output_tokens": 1}},
    },
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "done"}},
    {"type": "content_block_stop", "index": 0},
    {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"output_tokens": 100},
    },
    {"type": "message_stop"},
]
CONVERSE_EVENTS = {
    "messageStart": {"role": "assistant"},
    "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "done"}},
    "contentBlockStop": {"contentBlockIndex": 0},
    "messageStop": {"stopReason": "end_turn"},
    "metadata": {"usage": CONVERSED["usage"], "metrics": {"latencyMs": 1}},
}
COST = (1000 * 3 + 100 * 15) / 1e6


async def answer(request):
    """Answer as Anthropic or Bedrock would, by the path."""
    frames = "application/vnd.amazon.eventstream"
    match request.path.rpartition("/")[2]:
        case "converse":
            return CONVERSED
        case "converse-stream":
            body = b"".join(frame(*each) for each in CONVERSE_EVENTS.items())
            return web.Response(body=body, content_type=frames)
        case "invoke-with-response-stream":
            return web.Response(body=b"".join(map(chunk, EVENTS)), content_type=frames)
        case "messages" if (await request.json()).get("stream"):
            text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in EVENTS)
            return web.Response(text=text, content_type="text/event-stream")
    return MESSAGE


def outage(request):
    return web.json_response({"message": "unavailable"}, status=503)


@dataclass
class Mocks:
    anthropic: Provider = field(default_factory=Provider)
    bedrock: Provider = field(default_factory=Provider)
    elsewhere: list = field(default_factory=list)  # what LiteLLM asked of any other host


async def listen(stack, provider):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", provider.handle)
    server = await stack.enter_async_context(test_utils.TestServer(app))
    provider.url = f"http://127.0.0.1:{server.port}"


async def environment_of_litellm(stack, mocks, folder):
    """Lead it to the mocks, and all else to a proxy that notes the request and hangs up."""

    async def refuse(reader, writer):
        mocks.elsewhere.append(await reader.readline())
        writer.close()

    await listen(stack, mocks.anthropic)
    await listen(stack, mocks.bedrock)
    dead_end = await stack.enter_async_context(await asyncio.start_server(refuse, "127.0.0.1", 0))
    proxy = f"http://127.0.0.1:{dead_end.sockets[0].getsockname()[1]}"
    return (
        {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL}
        | KEYS
        | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LITELLM_MODE": "PRODUCTION",  # else it loads any .env file above its own folder
            "ANTHROPIC_API_BASE": mocks.anthropic.url,
            "ANTHROPIC_API_KEY": "anthropics-key",
            "AWS_BEDROCK_RUNTIME_ENDPOINT": mocks.bedrock.url,
            "AWS_ACCESS_KEY_ID": AWS.access_key,
            "AWS_SECRET_ACCESS_KEY": AWS.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AIOHTTP_TRUST_ENV": "True",
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1",
        }
    )


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    folder, mocks, [port] = tmp_path_factory.mktemp("litellm"), Mocks(), free_ports(1)
    gateway = [program("litellm"), "--config", RECIPE / "litellm.yaml"]
    gateway += ["--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    settings = (RECIPE / "llmguard.yaml").read_text().replace(":4000", f":{port}")
    (folder / "llmguard.yaml").write_text(settings)
    flags = ["--config", folder / "llmguard.yaml", "--set=retry.base_delay=0.01"]
    flags += [f"--set=admin.token={ADMIN_TOKEN}"]
    flags += [f"--set=upstreams.gemini.base_url=http://127.0.0.1:{port}"]
    async with AsyncExitStack() as stack:
        env = await environment_of_litellm(stack, mocks, folder)
        server = serving(
            gateway, folder / "litellm.log", lambda: listens(port), env=env, cwd=folder
        )
        await asyncio.to_thread(stack.enter_context, server)
        env = KEYS | {"HOME": str(folder)}
        process, url = await start_process(flags, folder / "proxy.log", env=env)
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield Proxy(url, await stack.enter_async_context(aiohttp.ClientSession())), mocks


@pytest.fixture
def mocks(running):
    mocks = running[1]
    for provider in (mocks.anthropic, mocks.bedrock):
        provider.default, provider.received = answer, []
    yield mocks
    assert mocks.elsewhere == []


@pytest.fixture(params=["chat/completions", "messages"])
def path(request):
    return f"/v1/{request.param}"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(running, path, request):
    """Give a function that makes one call, and returns its reply and then its session."""
    proxy, session = running[0], request.node.name

    async def ask_once():
        body = {
            "model": "coder",
            "max_tokens": 200,
            "messages": [{"role": "user", "content": "hi"}],
        }
        headers = {"Authorization": f"Bearer {KEYS['AGENTS_KEY']}"}
        body["stream"] = request.param
        reply = await proxy.post(body, path, session=session, headers=headers)
        return reply, await proxy.session(session)

    return ask_once


def signature_for(sent, url):
    """Sign what arrived as AWS would, to check the signature that came with it."""
    names = sent.headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    headers = {name: sent.headers[name] for name in names.split(";")}
    request = AWSRequest(sent.method, url + sent.path, headers, sent.body)
    request.context["timestamp"] = sent.headers["X-Amz-Date"]
    signer = SigV4Auth(AWS, "bedrock", "us-east-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request)


async def test_a_call_reaches_the_first_provider_and_is_priced(ask, mocks):
    reply, session = await ask()

    assert (reply.status, reply.guard, session["cost_usd"]) == (200, "ok", COST)
    assert [sent.headers["x-api-key"] for sent in mocks.anthropic.received] == ["anthropics-key"]
    assert mocks.bedrock.received == []


async def test_it_fails_over_to_bedrock_signed_and_priced(ask, mocks):
    mocks.anthropic.default = outage

    reply, session = await ask()

    assert (reply.status, session["cost_usd"]) == (200, COST)
    [_], [sent] = mocks.anthropic.received, mocks.bedrock.received
    assert sent.headers["Authorization"].endswith(signature_for(sent, mocks.bedrock.url))


async def test_when_both_fail_each_gets_only_the_proxys_four_tries(ask, mocks):
    mocks.anthropic.default = mocks.bedrock.default = outage

    reply, session = await ask()

    assert (reply.status, session["tokens"]["total"]) == (503, 0)
    assert (len(mocks.anthropic.received), len(mocks.bedrock.received)) == (4, 4)
