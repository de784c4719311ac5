import ssl

import pytest
import trustme
from aiohttp import web
from yarl import URL

from llmguard_proxy.proxy.routes import provider_url
from tests.support.chats import chat, repeats
from tests.support.provider import Provider

CHAT = "/v1/chat/completions"
AZURE = "/openai/deployments/d/chat/completions?api-version=1"
GEMINI = "/v1beta/models/m:generateContent"


@pytest.mark.parametrize(
    ("provider", "base", "path", "expected"),
    [
        ("openai", "", CHAT, CHAT),
        ("openai", "/", "/chat/completions", "/chat/completions"),
        ("openai", "/v1/", CHAT, CHAT),
        ("openai", "/v1", "/chat/completions", CHAT),
        ("openai", "/compatible-mode/v1", CHAT, "/compatible-mode" + CHAT),
        ("openai", "/v1beta/openai", CHAT, "/v1beta/openai/chat/completions"),
        ("openai", "", AZURE, AZURE),
        ("openai", "/openai/v1", AZURE, AZURE),
        ("openai", "/openai/v1", CHAT, "/openai" + CHAT),
        ("anthropic", "", "/v1/messages?beta=true", "/v1/messages?beta=true"),
        ("anthropic", "/v1", "/v1/messages", "/v1/messages"),
        ("anthropic", "", "/messages", "/v1/messages"),
        ("anthropic", "/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("gemini", "/v1beta", GEMINI, GEMINI),
        ("gemini", "/gateway", GEMINI, "/gateway" + GEMINI),
    ],
)
def test_the_provider_gets_the_url_that_its_sdk_would_build(provider, base, path, expected):
    assert provider_url(f"https://host{base}", path, provider) == f"https://host{expected}"


@pytest.fixture
async def three(start, provider):
    names = ("openai", "anthropic", "gemini", "local")
    return await start(upstreams={name: {"base_url": f"{provider.url}/{name}_"} for name in names})


@pytest.mark.parametrize(
    ("path", "headers", "upstream"),
    [
        ("/v1/models", {"Authorization": "Bearer sk-1"}, "openai"),
        ("/v1/models", {"x-api-key": "k"}, "anthropic"),
        ("/v1/models", {"Authorization": "Bearer k", "anthropic-version": "1"}, "anthropic"),
        ("/api/hello", {"Authorization": "Bearer sk-ant-oat"}, "anthropic"),
        ("/v1/models", {"x-goog-api-key": "k"}, "gemini"),
        ("/v1/models?key=k", {}, "gemini"),
        ("/v1beta/models", {}, "gemini"),
        ("/v1/threads/t/messages", {}, "openai"),
        ("/u/local/v1/models", {}, "local"),
        ("/s/a/u/local/v1/models", {}, "local"),
        ("/u/local/s/a/v1/models", {}, "local"),
    ],
)
async def test_a_key_goes_only_to_its_own_provider(three, provider, path, headers, upstream):
    await three.send("GET", path, headers=headers)

    assert provider.received[0].path.startswith(f"/{upstream}_/")


async def test_an_unknown_upstream_lists_the_known_ones(three):
    reply = await three.post(chat(), "/u/nope" + CHAT)

    assert reply.status == 404
    assert "openai, anthropic, gemini, local" in reply.json["error"]["message"]


async def raw(proxy, path, body=None):
    url = URL(proxy.url + path, encoded=True)
    async with proxy.http.post(url, json=body or chat()) as response:
        await response.read()
        return response


@pytest.mark.parametrize(
    "path", [AZURE, "/chat/completions", "/v1//chat/./completions/", "/v1/chat%2Fcompletions"]
)
async def test_every_spelling_of_a_guarded_path_is_guarded(start, path):
    response = await raw(await start(), path, chat(*repeats(8)))

    assert response.headers["X-Agent-Guard"] == "stopped"


async def test_a_path_is_not_requoted_and_cannot_climb(start, provider):
    proxy = await start()

    await raw(proxy, "/v1/files/a%3Ab?q=%2F")
    climbing = [(await raw(proxy, path)).status for path in ("/v1/../x", "/v1/%2e%2e/x")]

    assert [sent.path for sent in provider.received] == ["/v1/files/a%3Ab?q=%2F"]
    assert climbing == [400, 400]


async def test_a_session_id_of_any_characters_stays_text(start):
    proxy = await start()

    odd = await raw(proxy, "/s/a%2F%0D%0AX-Evil:%201%E4%BD%A0" + CHAT)
    long = await proxy.post(chat(), session="x" * 201)

    assert odd.headers["X-Agent-Session"] == "a/%0D%0AX-Evil: 1你"
    assert (await proxy.session("a/\r\nX-Evil: 1你"))["calls"] == 1
    assert (long.status, (await proxy.post(chat(), session="x" * 200)).status) == (400, 200)


@pytest.mark.parametrize(
    "header", ["X-Agent-Unlimited", "X-Agent-Profile", "X-Agent-Slack-Reply-To"]
)
async def test_a_bad_header_is_named(start, provider, header):
    reply = await (await start()).post(chat(), headers={header: "maybe"})

    assert (reply.status, provider.received) == (400, [])
    assert header in reply.json["error"]["message"]


async def test_a_websocket_is_told_to_use_http(start):
    headers = {"Upgrade": "websocket", "Connection": "Upgrade"}

    assert (await (await start()).send("GET", "/v1/responses", headers=headers)).status == 426


async def test_private_certificates_and_the_environments_proxy(
    start, serve, provider, aiohttp_server, tmp_path, monkeypatch
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    app = web.Application()
    app.router.add_post(CHAT, Provider().handle)
    secure = f"https://127.0.0.1:{(await aiohttp_server(app, ssl=context)).port}"

    distrustful = await start(upstream=secure)
    trusting = await start(upstream=secure, upstreams={"openai": {"ca_file": str(ca_file)}})
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    monkeypatch.setenv("HTTPS_PROXY", provider.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    behind = provider.url.replace("127.0.0.1", "localhost")
    by_environment = await serve(upstream=secure, upstreams={"far": {"base_url": behind}})

    assert "ca_file" in (await distrustful.post(chat())).json["error"]["message"]
    assert (await trusting.post(chat())).status == 200
    assert (await by_environment.post(chat())).status == 200
    assert provider.received == []
    await by_environment.post(chat(), "/u/far" + CHAT)
    assert provider.received[0].path == behind + CHAT  # the form in which a proxy is asked
