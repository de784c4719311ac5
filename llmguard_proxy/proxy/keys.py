"""Clients: each agent has a key of its own, and the proxy holds the provider's."""

import hmac
import re
from urllib.parse import unquote

from multidict import CIMultiDict, CIMultiDictProxy

from llmguard_proxy.config.models import Settings, Upstream
from llmguard_proxy.domain import Refusal
from llmguard_proxy.proxy.routes import Route

KEY_HEADERS = ("Authorization", "x-api-key", "x-goog-api-key", "api-key")
KEY_IN_QUERY = re.compile(r"(?<=[?&])key=([^&]*)&?")

# Besides model calls, token counts and polls: what is free, or reports its usage.
OPEN_TO_CLIENTS = re.compile(
    r"(GET|HEAD) (/openai|/v1\w*)*/models(/[^:]+)?"
    r"|POST (/openai|/v1\w*|/deployments/[^/]+)*/(embeddings|moderations)"
)


def api_keys(headers: CIMultiDictProxy[str], target: str) -> list[str]:
    keys = [value.rpartition(" ")[2] for name in KEY_HEADERS for value in headers.getall(name, ())]
    return keys + [unquote(key) for key in KEY_IN_QUERY.findall(target)] if "?" in target else keys


def authenticate(
    method: str, headers: CIMultiDictProxy[str], route: Route, settings: Settings
) -> tuple[str, str]:
    """The client's name, if there are clients; and the scope of its unnamed conversations."""
    if not settings.clients:
        query = KEY_IN_QUERY.findall(route.target) if "?" in route.target else ()
        return "", "\0".join([*filter(None, map(headers.get, KEY_HEADERS)), *query])
    keys = api_keys(headers, route.target)
    client = _owner([headers["X-Agent-Key"]] if "X-Agent-Key" in headers else keys, settings)
    if client is None:
        raise Refusal(401, "invalid_api_key", "This proxy needs one of its clients' keys.")
    if route.kind in ("other", "free") and not OPEN_TO_CLIENTS.fullmatch(f"{method} {route.path}"):
        raise Refusal(
            403, "not_allowed", "The proxy cannot meter this path, so clients may not use it."
        )
    return client, client


def swap_keys(
    headers: CIMultiDict[str], route: Route, upstream: Upstream, settings: Settings
) -> str:
    """Put the provider's key in place of a client's, and give the target to ask for."""
    keys = api_keys(CIMultiDictProxy(headers), route.target)
    if keys and _owner(keys, settings) is None:
        return route.target  # the caller's own key, beside X-Agent-Key
    azure = "api-key" in headers or route.path.startswith("/openai/")
    for name in KEY_HEADERS:
        headers.popall(name, None)
    if upstream.api_key:
        key = upstream.api_key.get_secret_value()
        name = "api-key" if azure else _key_header(route)
        headers[name] = f"Bearer {key}" if name == "Authorization" else key
    return KEY_IN_QUERY.sub("", route.target).rstrip("?&")


def _key_header(route: Route) -> str:
    names = {"openai": "Authorization", "anthropic": "x-api-key", "gemini": "x-goog-api-key"}
    return names[route.dialect.PROVIDER]


def _owner(keys: list[str], settings: Settings) -> str | None:
    """Every key is compared with every client's, so the time taken tells nothing."""
    offered = [key.encode("utf-8", "surrogateescape") for key in keys]
    matches = [
        name
        for name, client in settings.clients.items()
        for key in offered
        if hmac.compare_digest(key, client.key.get_secret_value().encode())
    ]
    return matches[0] if matches else None
