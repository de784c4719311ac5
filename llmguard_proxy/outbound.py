"""The HTTP proxy that an outgoing request goes through, and the certificates that it trusts."""

import os
import ssl
import sys
import urllib.request
from contextlib import suppress
from functools import cache
from ipaddress import IPv6Address

from yarl import URL


def proxy_for(origin: URL) -> str | None:
    """Read HTTPS_PROXY and NO_PROXY as the SDKs do. aiohttp's `trust_env` would send .netrc too."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(origin.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(origin.host_port_subcomponent or ""):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # urllib matches an IPv6 address only as a URL spells it.
            if IPv6Address(entry.strip(" []")) == IPv6Address(origin.host):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def system_trust() -> ssl.SSLContext | None:
    """Give a TLS context that has macOS or Windows check certificates, as the SDKs do.

    None means that Python's default is right: on other systems OpenSSL's files are the system's
    store, and SSL_CERT_FILE or SSL_CERT_DIR asks for OpenSSL's check on any.
    """
    is_named = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if is_named or sys.platform not in ("darwin", "win32"):
        return None
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()  # A root that is only in OpenSSL's files is trusted too.
    context.set_alpn_protocols(["http/1.1"])
    return context
