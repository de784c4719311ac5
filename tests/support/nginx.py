"""A real nginx on loopback, which runs deploy/nginx.conf with a test's addresses and files."""

import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import aiohttp
import trustme
from yarl import URL

from tests.support import ROOT, program
from tests.support.proxies import Proxy, eventually

TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def address(port):
    return f"https://127.0.0.1:{port}/llmguard"


@asynccontextmanager
async def nginx_before(replicas, folder, port, defaults=""):
    """Give the two replicas as one proxy. Its certificate's authority is ca.pem in `folder`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "llmguard.pem")
    certificate.private_key_pem.write_to_path(folder / "llmguard.key")

    recipe = (ROOT / "deploy/nginx.conf").read_text().replace("/etc/nginx", str(folder))
    recipe = recipe.replace("listen 443", f"listen 127.0.0.1:{port}")
    for number, replica in enumerate(replicas, 1):
        recipe = recipe.replace(f"10.0.0.{number}:8787", URL(replica.url).authority)
    assert "10.0.0." not in recipe and "listen 127.0.0.1:" in recipe
    folders = "".join(f"{kind}_temp_path {kind};" for kind in TEMPORARY)
    (config := folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log access.log; {folders} {defaults}\n{recipe} }}"
    )

    async def answers():
        assert process.poll() is None, (folder / "nginx.log").read_text()
        with suppress(aiohttp.ClientError):
            return await front.send("GET", "/healthz")

    command = [program("nginx"), "-p", folder, "-c", config, "-e", "nginx.log"]
    trust = ssl.create_default_context(cafile=folder / "ca.pem")
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust), max_field_size=2**16
    ) as http:
        front, process = Proxy(address(port), http), subprocess.Popen(command)  # noqa: ASYNC220
        try:
            await eventually(answers)
            yield front
        finally:
            process.kill()
            process.wait()
