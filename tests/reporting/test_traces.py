"""How spans get to a receiver, and what happens when they cannot."""

import asyncio
import ssl
import sys
from contextlib import asynccontextmanager

import pytest
import trustme
import yaml

from llmguard_proxy.app import running
from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import UserError
from llmguard_proxy.events import Announced
from llmguard_proxy.reporting import traces
from tests.support.chats import chat
from tests.support.collector import attributes
from tests.support.proxies import Proxy, eventually


@pytest.fixture
def traced(settings_for, http):
    """A proxy that shuts down at the end of the block."""

    @asynccontextmanager
    async def run(endpoint, **headers):
        events, given = [], settings_for(traces={"endpoint": endpoint, "headers": headers})
        async with running(Settings.model_validate(given), events.append) as app:
            yield Proxy(app.url, http, app, events)

    return run


def warnings(proxy):
    return [each.text for each in proxy.events if isinstance(each, Announced)]


def lost(cause, count):
    return f"Spans did not reach traces.endpoint, because {cause}: {count} lost."


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "/v1/traces"),
        ("/v1/traces/", "/v1/traces"),
        ("/api/otel/?team=a", "/api/otel/v1/traces?team=a"),
    ],
)
async def test_shutdown_sends_the_last_spans(traced, collector, given, used, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "guard")
    async with traced(
        collector.url + given, Authorization="old", authorization="Basic a2V5"
    ) as proxy:
        await proxy.post(chat())
    [(path, headers, _)] = collector.requests
    assert (path, headers["Authorization"], len(collector.spans)) == (used, "Basic a2V5", 1)
    assert attributes(collector.batches[0].resource)["service.name"] == "guard"
    assert warnings(proxy) == []


async def test_resource_attributes_can_name_the_service(traced, collector, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=guard,service.version=7,team=a")
    async with traced(collector.url) as proxy:
        await proxy.post(chat())
    found = attributes(collector.batches[0].resource)
    assert (found["service.name"], found["service.version"], found["team"]) == ("guard", "7", "a")


@pytest.mark.parametrize("status", [401, 302])
async def test_a_refusing_receiver_gets_one_warning_and_one_at_shutdown(
    traced, collector, status, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    collector.status = status
    async with traced(collector.url + "?key=planted") as proxy:
        for sent in range(1, 5):
            assert (await proxy.post(chat())).status == 200
            await eventually(lambda sent=sent: len(collector.requests) == sent)
    assert warnings(proxy) == [lost(f"it answered {status}", count) for count in (1, 3)]
    assert caplog.records == []


async def test_a_dead_receiver_is_not_waited_for(traced, unused_tcp_port, monkeypatch):
    monkeypatch.setattr(traces, "FLUSH_SECONDS", 3600)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    async with asyncio.timeout(20), traced(f"http://127.0.0.1:{unused_tcp_port}") as proxy:
        assert (await proxy.post(chat())).status == 200
    assert warnings(proxy) == [lost("it could not be reached", 1)]


async def test_a_hanging_receiver_holds_no_call_and_few_spans(traced, collector, monkeypatch):
    monkeypatch.setattr(traces, "FLUSH_SECONDS", 0.05)
    monkeypatch.setattr(traces, "MAX_WAITING", 3)
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    collector.hangs = True
    async with traced(collector.url) as proxy:
        for _ in range(6):
            assert (await proxy.post(chat())).status == 200
            await eventually(lambda: collector.requests)
    assert warnings(proxy) == [
        lost("it is too far behind", 1),
        lost("it had not answered by shutdown", 5),
    ]


async def test_a_private_certificate_needs_its_variable(
    traced, collector, aiohttp_server, monkeypatch
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = await aiohttp_server(collector.app(), ssl=context)
    async with traced(f"https://127.0.0.1:{server.port}") as proxy:
        await proxy.post(chat())
    assert warnings(proxy) == [lost("its TLS certificate or handshake was refused", 1)]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem")
    async with traced(f"https://127.0.0.1:{server.port}") as proxy:
        await proxy.post(chat())
    assert warnings(proxy) == [
        lost("a certificate file that an OTEL_ variable names is missing", 1)
    ]
    authority.cert_pem.write_to_path("ca.pem")
    async with traced(f"https://127.0.0.1:{server.port}") as proxy:
        await proxy.post(chat())
    assert (warnings(proxy), collector.spans != []) == ([], True)


async def test_spans_go_through_the_users_http_proxy(
    traced, collector, unused_tcp_port, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", collector.url)
    async with traced(f"http://127.0.0.1:{unused_tcp_port}") as proxy:
        await proxy.post(chat(), "/u/unknown/v1/chat/completions")
    [(_, headers, _)] = collector.requests
    assert headers["Host"] == f"127.0.0.1:{unused_tcp_port}"


async def test_without_the_extra_one_sentence_says_what_to_install(traced, collector, monkeypatch):
    monkeypatch.delitem(sys.modules, traces.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(UserError, match=r"^traces.endpoint needs .* llmguard-proxy\[traces\]"):
        async with traced(collector.url):
            pass


async def test_a_variable_that_the_sdk_refuses_is_named(traced, collector, monkeypatch):
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many")
    with pytest.raises(UserError, match="not valid: OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT must be"):
        async with traced(collector.url):
            pass


RUN_ONE_CALL = """
import sys
from llmguard_proxy.cli.main import main
agent = '''
import os, urllib.request as web
body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
web.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
'''
code = main(["run", "--config", "own.yaml", "--", sys.executable, "-c", agent])
print(code, "opentelemetry" in sys.modules)
"""


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.slow
async def test_run_sends_its_spans_and_imports_the_sdk_only_for_them(
    settings_for, collector, is_on, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = settings_for(traces={"endpoint": collector.url if is_on else None})
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(settings))
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", RUN_ONE_CALL, stdout=-1)
    assert (await child.communicate())[0].decode().split() == ["0", str(is_on)]
    assert [span.name for span in collector.spans] == ["chat m"] * is_on
