"""The certificate store of macOS and Windows. truststore is real; the store is a stand-in."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest
import trustme
import truststore
from aiohttp import web

from llmguard_proxy import outbound
from llmguard_proxy.admin.client import NoProxy, find_api
from tests.support.chats import chat
from tests.support.provider import Provider
from tests.support.proxies import eventually
from tests.support.receivers import Receivers


@pytest.fixture
def system(monkeypatch):
    """Give a function that names the system, whose store alone holds the company's authority."""
    company, real = trustme.CA(), truststore.SSLContext

    def with_the_store(protocol):
        context = real(protocol)
        company.configure_trust(context)
        return context

    def become(platform):
        monkeypatch.setattr(outbound, "sys", SimpleNamespace(platform=platform))
        outbound.system_trust.cache_clear()
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        company.issue_cert("127.0.0.1").configure_cert(server)
        return server

    monkeypatch.setattr(truststore, "SSLContext", with_the_store)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    yield become
    outbound.system_trust.cache_clear()


@pytest.fixture
def over_tls(aiohttp_server):
    async def listen(app, tls):
        return f"https://127.0.0.1:{(await aiohttp_server(app, ssl=tls)).port}"

    return listen


def answering(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    return app


@pytest.mark.parametrize(("platform", "status"), [("darwin", 200), ("win32", 200), ("linux", 502)])
async def test_a_provider_is_checked_by_the_system(system, over_tls, start, platform, status):
    proxy = await start(upstream=await over_tls(answering(Provider().handle), system(platform)))

    assert (await proxy.post(chat())).status == status


@pytest.mark.parametrize("way", ["ca_file", "SSL_CERT_FILE", "SSL_CERT_DIR"])
async def test_named_certificates_replace_the_systems(
    system, over_tls, start, monkeypatch, tmp_path, way
):
    trustme.CA().cert_pem.write_to_path(file := tmp_path / "other.pem")
    named = {way: str(tmp_path if way == "SSL_CERT_DIR" else file)}
    if way != "ca_file":
        monkeypatch.setenv(*named.popitem())
    url = await over_tls(answering(Provider().handle), system("darwin"))
    proxy = await start(upstream=url, upstreams={"openai": named})

    assert b"TLS failed" in (await proxy.post(chat())).body


@pytest.mark.parametrize("way", ["by_bot", "by_incoming_webhook", "by_webhook"])
async def test_notices_are_checked_by_the_system(system, over_tls, start, way):
    receivers = Receivers()
    receivers.url = await over_tls(receivers.app(), system("darwin"))
    proxy = await start(notify=getattr(receivers, way), limits={"session_tokens": 10})

    for _ in range(2):
        await proxy.post(chat(), session="job")

    await eventually(lambda: receivers.slack or receivers.webhook)


async def test_admin_commands_are_checked_by_the_system(system, over_tls):
    async def wants_a_token(request):
        return web.json_response({"error": {"code": "bad_admin_token"}}, status=401)

    url = await over_tls(answering(wants_a_token), system("darwin"))
    assert await asyncio.to_thread(find_api, url) == url

    system("linux")
    with pytest.raises(NoProxy, match="CERTIFICATE_VERIFY_FAILED"):
        await asyncio.to_thread(find_api, url)
