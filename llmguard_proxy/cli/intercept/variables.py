"""The variables that send a command through the tunnel, and make it trust the run's authority."""

import re
import ssl
from collections.abc import Iterable, Mapping
from pathlib import Path

import certifi

from llmguard_proxy.cli.intercept.hosts import TENANT_DOMAINS, Hosts
from llmguard_proxy.cli.intercept.system_roots import CERTIFICATE, system_roots

# Programs that read one of these fall back on SSL_CERT_FILE, so it is changed only if it is set.
OTHER_BUNDLES = ("CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE")
LOOPBACK = ["localhost", "127.0.0.1"]

Roots = dict[str, list[bytes]]  # certificates in PEM, by the variable that names their file


def trusted_roots(variables: Mapping[str, str]) -> Roots:
    """Read what the readers of each variable trust now."""

    def named(*names: str) -> list[bytes]:
        return _certificates(variables.get(name) for name in names)

    system = ssl.get_default_verify_paths()
    # With no variable, OpenSSL trusts the system's roots, and httpx and requests trust certifi's.
    usual = named("SSL_CERT_FILE") or [
        *named("SSL_CERT_DIR"),
        *_certificates([system.cafile or system.capath, certifi.where()]),
        *system_roots(),
    ]
    return {
        "SSL_CERT_FILE": usual,
        "REQUESTS_CA_BUNDLE": (
            named("REQUESTS_CA_BUNDLE")
            or named("CURL_CA_BUNDLE")
            or [*usual, *_certificates([certifi.where()])]
        ),
        "AWS_CA_BUNDLE": named("AWS_CA_BUNDLE") or named("REQUESTS_CA_BUNDLE") or usual,
        "NODE_EXTRA_CA_CERTS": named("NODE_EXTRA_CA_CERTS"),
        **{name: named(name) for name in OTHER_BUNDLES if variables.get(name)},
    }


def trusting(authority: bytes, roots: Roots, scratch: Path) -> dict[str, str]:
    """Give each variable a file with its earlier roots and the authority."""
    return {
        name: str(write_bundle(scratch / f"{name.lower()}.pem", [*before, authority]))
        for name, before in roots.items()
    }


def write_bundle(file: Path, certificates: Iterable[bytes]) -> Path:
    file.write_bytes(b"\n".join(dict.fromkeys(certificates)) + b"\n")
    return file


def tunnelling(url: str, hosts: Hosts, variables: Mapping[str, str]) -> dict[str, str]:
    """Name the tunnel as the proxy for HTTPS, and let NO_PROXY take no provider round it.

    The tunnel obeys the user's own NO_PROXY, so those hosts are still reached directly.
    """
    changed = {"HTTPS_PROXY": url, "https_proxy": url, "NODE_USE_ENV_PROXY": "1"}
    for name in ("no_proxy", "NO_PROXY"):
        entries = variables.get(name, "").replace(",", " ").split()
        kept = [entry for entry in entries if not _exempts_provider(entry, hosts)]
        if kept != entries:
            local = [host for host in LOOPBACK if not _exempts_provider(host, hosts)]
            changed[name] = ",".join(dict.fromkeys([*kept, *local]))
            # The entries that were taken out also kept plain HTTP from the user's proxy.
            changed |= {"HTTP_PROXY": url, "http_proxy": url}
    return changed


def _exempts_provider(entry: str, hosts: Hosts) -> bool:
    domain = "." + re.sub(r"^\w+://|:\d+$", "", entry.lower()).lstrip("*.")
    is_tenant = domain.endswith(tuple(f".{each}" for each in TENANT_DOMAINS))
    return entry == "*" or is_tenant or any(f".{name}".endswith(domain) for name in hosts.names)


def _certificates(places: Iterable[str | None]) -> list[bytes]:
    """Read the certificates in files and folders, leaving out any key that is kept with them."""
    found: list[bytes] = []
    for place in map(Path, filter(None, places)):
        for file in place.glob("*.[0-9]") if place.is_dir() else [place]:
            try:
                found += [match[0] for match in CERTIFICATE.finditer(file.read_bytes())]
            except OSError:
                continue  # The command could not have read it either.
    return found
