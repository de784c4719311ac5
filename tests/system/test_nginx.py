"""deploy/nginx.conf in a real nginx: TLS, a path prefix, and each default that would hurt."""

import asyncio
import json
import os
import sys

import pytest
from aiohttp import web
from playwright.async_api import expect
from yarl import URL

from tests.support.browser import button
from tests.support.chats import chat
from tests.support.nginx import address, nginx_before
from tests.support.provider import completion
from tests.support.proxies import ADMIN_TOKEN, eventually
from tests.support.receivers import Receivers

KEY = "anns-key-for-tests"
ANN = {"Authorization": f"Bearer {KEY}"}
# Stands in for nginx's 60 seconds, which the recipe must replace in the same way.
IMPATIENT = "proxy_read_timeout 200ms;"


@pytest.fixture
async def receivers(aiohttp_server):
    made = Receivers()
    made.url = f"http://127.0.0.1:{(await aiohttp_server(made.app())).port}"
    return made


@pytest.fixture
async def front(start, provider, receivers, tmp_path, unused_tcp_port):
    settings = {
        "clients": {"ann": {"key": KEY}},
        "upstreams": {"openai": {"api_key": "the-providers-key"}},
        "admin": {"public_url": address(unused_tcp_port)},
        "notify": receivers.by_webhook,
        "limits": {"session_calls": 2},
    }
    replicas = [await start(**settings) for _ in range(2)]
    async with nginx_before(replicas, tmp_path, unused_tcp_port, IMPATIENT) as proxy:
        yield proxy


async def test_a_large_request_arrives_as_it_was_sent(front, provider):
    body = json.dumps(chat(prompt="x" * 1_200_000)).encode()
    headers = ANN | {"session_id": "7", "X-Long": "y" * 20_000}
    provider.default = lambda _: web.json_response(completion(), headers={"X-Long": "z" * 20_000})

    reply = await front.post(body, "/v1/chat/completions?a=b%26c", headers=headers)

    assert (reply.status, len(reply.headers["X-Long"])) == (200, 20_000)
    [sent] = provider.received
    assert (sent.path, sent.body) == ("/v1/chat/completions?a=b%26c", body)
    assert sent.headers["session_id"] == "7"


async def test_a_streams_event_arrives_before_the_next_is_made(front, provider):
    first, has_arrived = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', asyncio.Event()

    async def stream(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        await has_arrived.wait()
        await response.write(b"data: [DONE]\n\n")
        return response

    provider.default, url = stream, f"{front.url}/v1/chat/completions"
    async with (
        asyncio.timeout(20),
        front.http.post(url, json=chat(stream=True), headers=ANN) as got,
    ):
        assert await got.content.readexactly(len(first)) == first
        has_arrived.set()
        assert await got.read() == b"data: [DONE]\n\n"


async def test_a_call_that_waits_is_not_timed_out(front, provider):
    provider.script = [web.Response(status=429, headers={"Retry-After": "1"})]

    assert (await front.post(chat(), headers=ANN)).status == 200


async def test_a_providers_redirect_stays_under_the_prefix(front, provider):
    provider.default = web.Response(status=301, headers={"Location": "/v1/models/new"})

    reply = await front.send("GET", "/v1/models/old", headers=ANN, allow_redirects=False)

    assert reply.headers["Location"] == f"{front.url}/v1/models/new"


async def test_metrics_are_hidden_and_no_key_is_logged(front, tmp_path):
    for path in ("/metrics", "/metrics?a", "//metrics", "/%6detrics", f"/metrics?key={KEY}"):
        async with front.http.get(URL(front.url + path, encoded=True)) as got:
            assert got.status == 404, path

    assert KEY not in (tmp_path / "access.log").read_text()


async def test_me_and_the_admin_commands_work_under_the_prefix(front, tmp_path):
    async def command(*words):
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "llmguard_proxy", *words),
            *("--url", front.url, "--token", ADMIN_TOKEN),
            env=os.environ | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")},
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await child.communicate()
        assert child.returncode == 0
        return output.decode()

    await front.post(chat(), session="team/nightly", headers=ANN)

    assert (await front.send("GET", "/me", headers=ANN)).json["client"] == "ann"
    async with front.http.get(
        URL(f"{front.url}/admin/api/sessions/team%2Fnightly", encoded=True),
        headers={"Authorization": f"Bearer {ADMIN_TOKEN}"},
    ) as got:
        assert (await got.json())["calls"] == 1
    assert json.loads(await command("spend", "--json"))["rows"][0]["tokens"] == 15
    assert f"{front.url}/admin/#token=" in await command("sessions", "console")
    await command("clients", "stop", "ann")
    assert (await front.post(chat(), headers=ANN)).reason == "operator"


async def test_a_notices_link_opens_the_console_under_the_prefix(front, receivers, page):
    browser = await page.context.new_cdp_session(page)
    await browser.send("Security.setIgnoreCertificateErrors", {"ignore": True})
    await page.goto(f"{front.url}/admin")
    await expect(page).to_have_title("Sign in · llmguard")
    await page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    await button(page, "Sign in").click()
    await expect(page.get_by_text(f"OPENAI_BASE_URL={front.url}/v1")).to_be_visible()

    for _ in range(3):
        await front.post(chat(), session="team/nightly", headers=ANN)
    [notice, *_] = await eventually(lambda: receivers.webhook)
    await page.goto(notice.json["data"]["url"])

    await expect(page).to_have_title("team/nightly · llmguard")
    await expect(page.locator(".chip.state")).to_have_text("Stopped · call limit")
