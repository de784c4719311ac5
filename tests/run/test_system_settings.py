"""What a command keeps of the settings of macOS and Windows, whose programs are stand-ins here."""

import os
import sys
import urllib.request
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from llmguard_proxy.cli import flags, system_proxy
from llmguard_proxy.cli.intercept import system_roots
from llmguard_proxy.cli.intercept.variables import trusted_roots
from llmguard_proxy.cli.launch import prepare
from tests.run.files import write

COMPANY = "http://proxy.invalid:3128"
SCUTIL = """<dictionary> {
  ExceptionsList : <array> {
    0 : *.corp
    1 : 169.254/16
    2 : localhost
  }
  HTTPEnable : 1
}"""


def script(name, text):
    file = write(name, f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return str(file.absolute())


def proxy_variables(*command):
    variables = prepare(command, "http://127.0.0.1:1/s/job", Path.cwd()).variables
    return {name: value for name, value in variables.items() if name.upper().endswith("_PROXY")}


@pytest.fixture
def mac(monkeypatch):
    """As on macOS and Windows, Python reads the system's proxy only if no variable names one."""

    def getproxies():
        return urllib.request.getproxies_environment() or {"http": COMPANY, "https": COMPANY}

    monkeypatch.setattr(urllib.request, "getproxies", getproxies)
    monkeypatch.setattr(system_proxy, "SCUTIL", script("scutil", f"echo '{SCUTIL}'"))


def test_the_command_gets_the_systems_proxy_and_its_exceptions(mac):
    direct = "localhost,127.0.0.1,::1,.corp,169.254.0.0/16"

    assert proxy_variables("agent") == {
        "HTTP_PROXY": COMPANY,
        "HTTPS_PROXY": COMPANY,
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def test_windows_has_its_exceptions_in_the_registry(mac, monkeypatch):
    registry = SimpleNamespace(
        HKEY_CURRENT_USER=None,
        OpenKey=lambda *_: nullcontext(),
        QueryValueEx=lambda *_: ("10.*; 192.168.*.*;*.corp;wiki;build-*;<local>;", 1),
    )
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setattr(system_proxy, "sys", SimpleNamespace(platform="win32"))

    direct = proxy_variables("agent")["NO_PROXY"]

    assert direct == "localhost,127.0.0.1,::1,10.0.0.0/8,192.168.0.0/16,.corp,wiki"


def test_the_users_own_variable_still_hides_the_systems_proxy(mac, monkeypatch):
    assert "HTTPS_PROXY" not in proxy_variables("env", "NO_PROXY=localhost", "agent")

    monkeypatch.setenv("HTTPS_PROXY", "http://own.invalid")
    assert proxy_variables("agent")["HTTPS_PROXY"] == "http://own.invalid"
    assert "HTTPS_PROXY" not in proxy_variables("env", "-u", "HTTPS_PROXY", "agent")


async def test_the_mock_does_not_hide_it_either(mac, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    async with AsyncExitStack() as stack:
        url = await flags.start_mock(stack)

        variables = proxy_variables("agent")

    assert variables["HTTPS_PROXY"] == COMPANY
    assert {".corp", url.removeprefix("http://")} <= set(variables["no_proxy"].split(","))


def test_only_trusted_roots_are_taken_from_the_keychains(monkeypatch):
    trusted, other = (trustme.CA().cert_pem.bytes().strip() for _ in range(2))
    write("trusted.pem", trusted.decode())
    write("other.pem", other.decode())
    write("all.pem", f"{other.decode()}\n{trusted.decode()}\n")
    answers = 'if [ "$1" = find-certificate ]; then cat all.pem; else cmp "$7" trusted.pem; fi'
    monkeypatch.setattr(system_roots, "SECURITY", script("security", answers))
    monkeypatch.setattr(system_roots, "sys", SimpleNamespace(platform="darwin"))

    roots = trusted_roots({})["SSL_CERT_FILE"]

    assert (trusted in roots, other in roots) == (True, False)
    assert trusted not in trusted_roots({"SSL_CERT_FILE": "other.pem"})["SSL_CERT_FILE"]


def test_windows_roots_are_those_that_python_loads(monkeypatch, tmp_path):
    root = trustme.CA().cert_pem
    root.write_to_path(tmp_path / "store.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "store.pem"))
    monkeypatch.setattr(system_roots, "sys", SimpleNamespace(platform="win32"))

    assert system_roots.system_roots() == [root.bytes().strip()]
