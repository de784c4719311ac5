"""`run --intercept`. No host is looked up: the user's proxy stands in for all of them."""

import asyncio
import gzip
import json
import os
import ssl
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest
import trustme
from aiohttp import web
from cryptography import x509
from yarl import URL

from llmguard_proxy.cli.intercept import intercepting
from llmguard_proxy.cli.intercept.authority import Authority
from llmguard_proxy.cli.intercept.hosts import known_hosts
from llmguard_proxy.cli.intercept.variables import trusted_roots, trusting, tunnelling
from llmguard_proxy.events import CallEnded
from tests.run.internet import Internet
from tests.support import program
from tests.support.provider import Provider, completion

CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
OPENAI = "https://api.openai.com/v1/chat/completions"
BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE")


@pytest.fixture
async def hosts(aiohttp_server):
    """What answers at every host on the internet. `provider` is the upstream in the settings."""
    scripted, app = Provider(), web.Application(client_max_size=2**28)
    app.router.add_route("*", "/{path:.*}", scripted.handle)
    scripted.url = f"http://127.0.0.1:{(await aiohttp_server(app)).port}"
    return scripted


@pytest.fixture(autouse=True)
async def internet(hosts, monkeypatch, tmp_path):
    made = Internet(URL(hosts.url).port)
    server = await asyncio.start_server(made.serve, "127.0.0.1", 0)
    made.url = f"http://me:secret@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    made.ca.cert_pem.write_to_path(tmp_path / "internet.pem")
    for name in (*BUNDLES, "SSL_CERT_DIR", "AWS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "internet.pem"))
    monkeypatch.setenv("HTTPS_PROXY", made.url)
    monkeypatch.setenv("HTTP_PROXY", made.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield made
    server.close()


class Command:
    """Makes requests as a command with these variables would."""

    def __init__(self, variables, proxy, http):
        self.variables, self.proxy, self.http = variables, proxy, http
        trust = ssl.create_default_context(cafile=variables["SSL_CERT_FILE"])
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        self.way = {"proxy": variables["HTTPS_PROXY"], "ssl": trust}

    async def send(self, url, method="POST", **options):
        async with self.http.request(method, url, **self.way | options) as response:
            response.body = await response.read()
            return response

    @property
    def calls(self):
        return [event for event in self.proxy.events if isinstance(event, CallEnded)]


@pytest.fixture
async def intercept(start, http, tmp_path):
    async with AsyncExitStack() as stack:

        async def begin(diverted=False, **settings):
            proxy, variables, scratch = await start(**settings), dict(os.environ), tmp_path / "run"
            scratch.mkdir()
            await stack.enter_async_context(
                intercepting(proxy.app, "run-1", variables, scratch, diverted=diverted)
            )
            return Command(variables, proxy, http)

        yield begin


def curl(url, *options):
    return [program("curl"), "-sS", "--json", json.dumps(CHAT), *options, url]


async def test_run_stops_a_real_client_at_its_budget(run, hosts, internet):
    hosts.default = completion(tokens=(900, 200))
    ended = await run("--intercept", "--tokens", 1000, "--", *curl(OPENAI, OPENAI, OPENAI))
    assert (ended.code, len(hosts.received)) == (3, 1), ended.err
    assert internet.asked == ["api.openai.com:443"]
    assert os.environ["HTTPS_PROXY"] == internet.url


@pytest.mark.slow
async def test_the_whole_program_guards_an_sdk_and_leaves_nothing(hosts, tmp_path):
    script = (
        "import openai, os; print(os.environ['SSL_CERT_FILE']);"
        "client = openai.OpenAI(base_url='https://api.deepseek.com', api_key='k');"
        f"print(client.chat.completions.create(**{CHAT}).choices[0].message.content)"
    )
    words = ["-m", "llmguard_proxy", "run", "--intercept", "--", sys.executable, "-c", script]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=pipe, stderr=pipe)
    out, err = (each.decode() for each in await process.communicate())
    bundle, answer = out.split()
    assert (process.returncode, answer) == (0, "done")
    assert "15 tokens" in err and "Traceback" not in err
    assert not await asyncio.to_thread(Path(bundle).parent.exists)


async def test_without_the_flag_the_command_gets_no_tunnel(run, internet):
    ended = await run("--", "sh", "-c", "echo $HTTPS_PROXY $NODE_EXTRA_CA_CERTS")
    assert ended.out.split() == [internet.url]


@pytest.mark.parametrize(
    "url",
    [
        OPENAI,
        "https://openrouter.ai/api/v1/chat/completions",
        "https://api.deepseek.com/chat/completions",
        "https://api.mistral.ai/v1/embeddings",
        "https://api.groq.com/u/openai/chat/completions",
        f"https://{'a' * 60}.openai.azure.com/openai/deployments/d/chat/completions?api-version=1",
        "https://us-east5-aiplatform.googleapis.com/v1/projects/p/openapi/chat/completions",
        "https://gateway.test:8443/llm/chat/completions",
        "https://192.0.2.7/v1/chat/completions",
    ],
)
async def test_a_model_call_is_guarded_and_goes_to_its_own_host(url, intercept, hosts, internet):
    own = {"a": {"base_url": "https://gateway.test:8443/x"}, "b": {"base_url": "https://192.0.2.7"}}
    command, url = await intercept(upstreams=own), URL(url)
    response = await command.send(url, json=CHAT, headers={"Authorization": "Bearer k"})
    assert (response.status, response.headers["X-Agent-Session"]) == (200, "run-1")
    [got] = hosts.received
    assert (got.path, got.json, got.headers["Authorization"]) == (url.path_qs, CHAT, "Bearer k")
    assert internet.asked == [f"{url.host}:{url.port}"]


async def test_a_stream_flows_and_a_hang_up_reaches_the_provider(intercept, hosts, http):
    left = asyncio.Event()

    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n')
        try:
            await asyncio.Future()
        finally:
            left.set()

    command, hosts.default = await intercept(), endless
    async with http.post(OPENAI, json=CHAT | {"stream": True}, **command.way) as response:
        assert (await response.content.readline()).startswith(b"data: ")
    await left.wait()
    await command.proxy.app.proxy.idle.wait()
    assert [call.outcome for call in command.calls] == ["hung_up"]


async def test_each_host_has_its_own_prices(intercept, hosts):
    command, model = await intercept(), "openai/gpt-oss-120b"
    hosts.default = completion(model=model, tokens=(1000, 1000))
    for base in ("https://api.groq.com/openai/v1", "https://openrouter.ai/api/v1"):
        await command.send(f"{base}/chat/completions", json=CHAT | {"model": model})
    await command.proxy.app.proxy.idle.wait()
    groq, openrouter = command.calls
    assert (groq.upstream, openrouter.upstream) == ("api.groq.com", "openrouter.ai")
    assert groq.cost and openrouter.cost and groq.cost != openrouter.cost


STRANGERS = [
    "example.test",
    "api.openai.com.example.test",
    "xapi.openai.com",
    "auth.openai.com",
    "oauth2.googleapis.com",
    "mine-aiplatform.googleapis.com",
    "management.azure.com",
    "notopenai.azure.com",
    "192.0.2.1",
]


@pytest.mark.parametrize("host", [*STRANGERS, "api.openai.com:8443"])
async def test_another_host_is_never_decrypted(host, intercept, hosts, internet):
    command, only_the_hosts_own = await intercept(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    internet.ca.configure_trust(only_the_hosts_own)
    url = f"https://{host}/v1/chat/completions"
    response = await command.send(url, json=CHAT, ssl=only_the_hosts_own)
    assert (response.status, len(hosts.received), command.calls) == (200, 1, [])
    assert aiohttp.encode_basic_auth("me", "secret") in internet.heads[0]


async def shake_hands(authority, host):
    """Connect a TLS client that trusts the authority to a server with its certificate."""
    trust = ssl.create_default_context(cadata=authority.pem.decode())
    context = authority.server_context(host)
    server = await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1", 0, ssl=context)
    try:
        port = server.sockets[0].getsockname()[1]
        _, out = await asyncio.open_connection("127.0.0.1", port, ssl=trust, server_hostname=host)
        out.close()
    finally:
        server.close()


@pytest.mark.parametrize("upstreams", [[], ["https://192.0.2.7"]])
@pytest.mark.parametrize("host", [*STRANGERS, "127.0.0.1", "::1", "localhost"])
async def test_the_authority_cannot_vouch_for_another_host(host, upstreams, tmp_path):
    authority = Authority(known_hosts(upstreams).names, tmp_path)
    await shake_hands(authority, "api.openai.com")
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        await shake_hands(authority, host)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/oauth/token"])
@pytest.mark.parametrize("fault", ["unknown authority", "another name"])
async def test_a_provider_with_a_bad_certificate_is_refused(
    fault, path, intercept, hosts, internet
):
    internet.certificates["api.openai.com"] = (
        internet.ca.issue_cert("example.test")
        if fault == "another name"
        else trustme.CA().issue_cert("api.openai.com")
    )
    response = await (await intercept()).send(f"https://api.openai.com{path}", json=CHAT)
    assert (response.status, hosts.received) == (502, [])
    assert b"TLS failed" in response.body


@pytest.mark.parametrize("password", [None, "wrong"])
@pytest.mark.parametrize("line", ["CONNECT api.openai.com:443", "GET http://example.test/"])
async def test_the_tunnel_needs_this_runs_credential(line, password, intercept, internet):
    url = URL((await intercept()).variables["HTTPS_PROXY"])
    login = password and f"Proxy-Authorization: {aiohttp.encode_basic_auth(url.user, password)}\r\n"
    assert url.host == "127.0.0.1"
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"{line} HTTP/1.1\r\n{login or ''}\r\n".encode())
    assert (await reader.read()).startswith(b"HTTP/1.1 407")
    assert internet.asked == []
    writer.close()


async def test_no_key_is_readable_on_disk_even_for_a_moment(intercept, tmp_path, monkeypatch):
    loaded, load = [], ssl.SSLContext.load_cert_chain

    def watched(context, file, *args, **options):
        if Path(file).parent == tmp_path / "run":
            loaded.append(Path(file).read_bytes())
        load(context, file, *args, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", watched)
    await (await intercept()).send(OPENAI, json=CHAT)
    [pem] = loaded
    assert pem.count(b"PRIVATE KEY-----") == pem.count(b"ENCRYPTED PRIVATE KEY-----") == 2
    extensions = x509.load_pem_x509_certificate(pem).extensions
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    left = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert left and not any(b"PRIVATE KEY" in each for each in left)


@pytest.mark.parametrize("name", BUNDLES)
def test_each_variable_keeps_its_roots_and_no_key_is_copied(name, tmp_path):
    own, ours = trustme.CA(), trustme.CA().cert_pem.bytes()
    saved = own.private_key_pem.bytes() + own.cert_pem.bytes()
    Path("own.pem").write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    file = trusting(ours, trusted_roots({name: "own.pem"}), tmp_path)[name]
    assert len(ssl.create_default_context(cafile=file).get_ca_certs()) == 2
    assert b"PRIVATE" not in Path(file).read_bytes()


def test_with_no_variable_the_systems_roots_are_kept(tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    file = trusting(trustme.CA().cert_pem.bytes(), trusted_roots({}), tmp_path)["SSL_CERT_FILE"]
    before = set(ssl.create_default_context().get_ca_certs(binary_form=True))
    assert before < set(ssl.create_default_context(cafile=file).get_ca_certs(binary_form=True))


async def test_a_root_that_only_node_trusted_still_reaches_the_provider(intercept, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", os.environ["SSL_CERT_FILE"])
    monkeypatch.delenv("SSL_CERT_FILE")
    assert (await (await intercept()).send(OPENAI, json=CHAT)).status == 200


@pytest.mark.parametrize("diverted", [False, True])
async def test_a_login_passes_as_it_is(diverted, intercept, hosts, provider):
    command = await intercept(diverted)
    headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Location", "https://example.test/")]
    headers.append(("Content-Encoding", "gzip"))
    hosts.default = lambda _: web.Response(status=302, headers=headers, body=gzip.compress(b"go"))
    url, form = URL("https://chatgpt.com/s/oauth?to=%2Fa%2fb", encoded=True), os.urandom(3 * 2**20)
    response = await command.send(url, data=form, allow_redirects=False, headers={"Cookie": "c=3"})
    assert (response.status, response.body) == (302, b"go")
    assert response.headers.getall("Set-Cookie") == ["a=1", "b=2"]
    [got] = hosts.received
    assert (got.path, got.body, got.headers["Cookie"]) == (url.raw_path_qs, form, "c=3")
    assert (provider.received, command.calls) == ([], [])


async def test_an_answer_that_breaks_off_is_seen_to(intercept, hosts):
    async def breaking(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    hosts.default = breaking
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await intercept()).send("https://api.openai.com/v1/files/f/content", "GET")


async def test_websockets_work_but_not_on_a_models_path(intercept, hosts, http):
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["b"])
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str())
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001, message=b"bye")
        return socket

    command, hosts.default = await intercept(), echo
    async with http.ws_connect("wss://chatgpt.com/ws", protocols=["a", "b"], **command.way) as ws:
        await ws.send_str("é")
        await ws.send_bytes(b"\xff")
        got = [(await ws.receive()).data for _ in range(3)]
        assert (ws.protocol, got) == ("b", ["é", b"\xff", 4001])
    hosts.default = lambda _: web.Response(status=401)
    for path, status in {"/backend-api/codex/responses": 426, "/ws": 401}.items():
        with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
            await http.ws_connect(f"wss://chatgpt.com{path}", **command.way)
        assert refused.value.status == status


@pytest.mark.parametrize(
    ("url", "path"),
    [
        (OPENAI, "/v1/chat/completions"),
        ("https://api.z.ai/api/paas/v4/chat/completions?a=1", "/v1/chat/completions?a=1"),
        ("https://api.deepseek.com/chat/completions", "/v1/chat/completions"),
        ("https://api.deepseek.com/anthropic/v1/messages", "/v1/messages"),
        ("https://api.anthropic.com/v1/messages/count_tokens", "/v1/messages/count_tokens"),
        ("https://chatgpt.com/backend-api/codex/responses", "/v1/responses"),
        ("https://api.openai.com/v1/embeddings", "/v1/embeddings"),
        ("https://openrouter.ai/api/v1/embeddings", "/v1/embeddings"),
        ("https://generativelanguage.googleapis.com/v1beta/models/m:generateContent", None),
    ],
)
async def test_upstream_gets_the_model_calls(url, path, run, hosts, provider):
    ended = await run("--intercept", "--upstream", provider.url, "--", *curl(url))
    assert [got.path for got in provider.received] == [path or URL(url).path], ended.err
    assert hosts.received == []


@pytest.mark.parametrize("diverted", [False, True])
async def test_other_billable_posts_are_counted_as_unmetered(diverted, intercept, hosts, provider):
    command, billable = await intercept(diverted), ["/v1/images/generations", "/v1/batches"]
    for path in (*billable, "/oauth/token", "/v1/files"):
        await command.send(f"https://api.openai.com{path}", json={})
    await command.send("https://api.openai.com/v1/batches", "GET")
    await command.send("https://example.test/v1/batches", json={})
    hosts.default = lambda _: web.Response(status=401)
    await command.send("https://api.openai.com/v1/audio/speech", json={})
    assert [(c.session, c.unmetered) for c in command.calls] == [("run-1", p) for p in billable]
    assert (len(hosts.received), provider.received) == (7, [])


async def test_the_account_names_what_passed_unmetered(run):
    ended = await run("--intercept", "--", *curl("https://api.openai.com/v1/audio/speech"))
    assert "/v1/audio/speech (1)" in ended.err


async def test_mock_gets_nothing_but_model_calls(run, hosts):
    await run("--intercept", "--mock", "--", *curl(OPENAI, "https://api.openai.com/oauth/token"))
    assert [got.path for got in hosts.received] == ["/oauth/token"]


@pytest.mark.parametrize("url", ["http://example.test/a?b=1", "https://example.test/a?b=1", OPENAI])
async def test_a_client_may_send_whole_urls_to_the_tunnel(url, intercept, hosts, internet):
    command = await intercept()
    way = ["--request-target", url, "--proxy", command.variables["HTTPS_PROXY"]]
    words = curl(URL(url).with_scheme("http").human_repr(), "--fail", *way)
    process = await asyncio.create_subprocess_exec(*words, stdout=asyncio.subprocess.PIPE)
    assert json.loads((await process.communicate())[0]) == completion()
    [got] = hosts.received
    assert got.path.endswith(URL(url).path_qs)
    assert internet.asked == [url if url.startswith("http:") else f"{URL(url).host}:443"]
    assert len(command.calls) == (url == OPENAI)
    ours = aiohttp.encode_basic_auth("run", URL(command.variables["HTTPS_PROXY"]).password)
    assert ours not in got.headers.values()


async def test_plain_http_keeps_the_users_own_proxy(run, internet):
    await run("--intercept", "--", *curl("http://example.test/", "--proxy", internet.url))
    ended = await run("--intercept", "--", "sh", "-c", "echo $HTTP_PROXY")
    assert (internet.asked, ended.out.strip()) == (["http://example.test/"], internet.url)


async def test_a_host_in_no_proxy_is_guarded_and_reached_directly(
    run, internet, aiohttp_server, monkeypatch
):
    gateway, app, context = Provider(), web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_route("*", "/{path:.*}", gateway.handle)
    internet.ca.issue_cert("localhost").configure_cert(context)
    base = f"https://localhost:{(await aiohttp_server(app, ssl=context)).port}"
    monkeypatch.setenv("NO_PROXY", "localhost")
    setting = f"upstreams.own.base_url={base}"
    ended = await run("--intercept", "--set", setting, "--", *curl(f"{base}/chat/completions"))
    assert (len(gateway.received), internet.asked) == (1, [])
    assert "15 tokens" in ended.err


@pytest.mark.parametrize(
    "entry", ["*", ".openai.com", "*.googleapis.com", "API.x.ai:443", "mine.openai.azure.com"]
)
def test_no_proxy_takes_no_provider_round_the_tunnel(entry):
    changed = tunnelling("url", known_hosts([]), {"NO_PROXY": f"10.0.0.0/8, {entry},.corp"})
    assert changed["NO_PROXY"] == "10.0.0.0/8,.corp,localhost,127.0.0.1"
    assert changed["http_proxy"] == "url"


async def test_a_socks_proxy_is_refused_at_the_start(run, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")
    ended = await run("--intercept", "--", "echo", "started")
    assert (ended.code, ended.out) == (2, "") and "SOCKS" in ended.err


@pytest.mark.parametrize("intercepted", [False, True])
@pytest.mark.parametrize("signed", [False, True])
async def test_a_signed_request_is_never_altered(signed, intercepted, intercept, hosts, provider):
    command, server = await intercept(limits={"session_tokens": 10_000}), provider
    url, way = f"{command.proxy.url}/s/run-1/v1/chat/completions", {"proxy": None}
    if intercepted:
        url, way, server = OPENAI, {}, hosts
    server.default = completion(tokens=(7500, 5))
    await command.send(url, json=CHAT, **way)
    headers = {"Accept-Encoding": "br, gzip", "X-Agent-Project": "p", "Host": URL(url).authority}
    names = ";".join(sorted(map(str.lower, headers)))
    login = f"AWS4-HMAC-SHA256 Credential=c, SignedHeaders={names}, Signature=1" if signed else "k"
    body = json.dumps(CHAT | {"stream": True}, indent=1).encode()
    await command.send(url, data=body, headers=headers | {"Authorization": login}, **way)
    got = server.received[1]
    if signed:
        assert (got.body, {name: got.headers[name] for name in headers}) == (body, headers)
    else:  # The same call does get a note and the usage option when it is not signed.
        assert "stream_options" in got.json and got.json["messages"] != CHAT["messages"]
