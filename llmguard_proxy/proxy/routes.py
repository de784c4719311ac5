"""Where a request goes: its session prefix, its upstream, its dialect and the provider's URL."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from llmguard_proxy.config.models import Settings, Upstream
from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.dialects.interface import Dialect
from llmguard_proxy.domain import Provider, Refusal
from llmguard_proxy.sessions.ticket import Kind

# The method, how the path ends, the dialect that reads it, and what kind of call it is.
KNOWN: list[tuple[str, re.Pattern[str], str, Kind]] = [
    (method, re.compile(pattern, re.IGNORECASE), dialect, kind)
    for method, pattern, dialect, kind in list[tuple[str, str, str, Kind]](
        [
            ("POST", r"/chat/completions$", "chat", "step"),
            ("POST", r"/responses(/compact)?$", "responses", "step"),
            ("POST", r"(^|/v1)/messages$", "messages", "step"),
            ("POST", r":(stream)?generateContent$", "gemini", "step"),
            ("POST", r"/responses/input_tokens$", "responses", "count"),
            ("POST", r"/messages/count_tokens$", "messages", "count"),
            ("POST", r":countTokens$", "gemini", "count"),
            ("POST", r"/moderations$", "chat", "free"),
            ("GET", r"/responses/(?P<id>[^/]+)$", "responses", "poll"),
            ("POST", r"/responses/(?P<id>[^/]+)/cancel$", "responses", "poll"),
        ]
    )
]

# For errors and usage on a provider's other paths.
PLAIN_DIALECT: dict[Provider, str] = {"openai": "chat", "anthropic": "messages", "gemini": "gemini"}

PREFIX = re.compile(r"/([su])/([^/?]+)")
GEMINI_PATH = re.compile(r"(/upload|/download)?/v1(beta|alpha)/|.*/models/[^/]+:[a-z]+[A-Z]")


class Route(Struct, frozen=True):
    target: str  # path and query as they arrived, less our prefixes
    path: str  # decoded and tidied, for matching
    dialect: Dialect
    kind: Kind
    provider: Provider
    upstream: str  # from /u/NAME, else the provider's
    session: str  # from /s/ID
    polled: str


def find_route(method: str, raw_path: str, headers: Mapping[str, str]) -> Route:
    return _route(method, raw_path, _vouched_for(headers), _has_anthropic_key(headers))


@lru_cache(maxsize=256)
def _route(method: str, raw_path: str, vouched: Provider | None, anthropic_key: bool) -> Route:
    prefixes: dict[str, str] = {}
    while (prefix := PREFIX.match(raw_path)) and prefix[1] not in prefixes:
        prefixes[prefix[1]] = unquote(prefix[2], errors="backslashreplace")
        raw_path = raw_path[prefix.end() :]
    target = raw_path if raw_path.startswith("/") else f"/{raw_path}"
    path, name, kind, polled = _recognise(method, target.partition("?")[0])
    provider = vouched or _guess(target, path, name, anthropic_key)
    dialect = DIALECTS[name or PLAIN_DIALECT[provider]]
    upstream, session = prefixes.get("u", provider), prefixes.get("s", "")
    return Route(target, path, dialect, kind, provider, upstream, session, polled)


def upstream_of(route: Route, settings: Settings) -> Upstream:
    if "/../" in f"{route.path}/":
        raise Refusal(400, "bad_path", "The path must not contain '..'.")
    if route.upstream not in settings.upstreams:
        known = ", ".join(settings.upstreams)
        message = f"There is no upstream named {route.upstream!r}. The known ones are: {known}."
        raise Refusal(404, "unknown_upstream", message)
    return settings.upstreams[route.upstream]


@lru_cache(maxsize=256)
def provider_url(base_url: str, target: str, provider: Provider) -> str:
    """The URL that the provider's SDK would have built from `base_url`."""
    parts = urlsplit(base_url)
    base = parts.path.rstrip("/")
    if parts.query:
        target += ("&" if "?" in target else "?") + parts.query
    if provider == "anthropic" and target.startswith("/messages"):
        target = f"/v1{target}"  # some clients expect the base URL to hold the version
    first = "/" + re.split(r"[/?]", target, maxsplit=2)[1]
    if first == "/openai" and "/openai/" in f"{base}/":  # Azure's form repeats the base's path
        base = base[: f"{base}/".index("/openai/")]
    elif base and (base.endswith(first) or (first == "/v1" and provider == "openai")):
        target = target.removeprefix(first)
    return f"{parts.scheme}://{parts.netloc}{base}{target}"


def _recognise(method: str, raw: str) -> tuple[str, str, Kind, str]:
    # A provider may take "/v1//chat/./completions/" for the usual path, so we must too.
    parts = unquote(raw).replace("\\", "/").split("/")
    path = "/" + "/".join(part for part in parts if part not in ("", "."))
    for wanted, pattern, dialect, kind in KNOWN:
        if method == wanted and (found := pattern.search(path)):
            return path, dialect, kind, found.groupdict().get("id", "")
    return path, "", "other" if method == "POST" else "free", ""


def _vouched_for(headers: Mapping[str, str]) -> Provider | None:
    """A provider's own marks outweigh the dialect, so that its key never goes to another."""
    if "anthropic-version" in headers:
        return "anthropic"
    return "gemini" if "x-goog-api-key" in headers else None


def _has_anthropic_key(headers: Mapping[str, str]) -> bool:
    return "x-api-key" in headers or "sk-ant-" in headers.get("Authorization", "")


def _guess(target: str, path: str, dialect: str, anthropic_key: bool) -> Provider:
    if GEMINI_PATH.match(path):
        return "gemini"
    if dialect:
        return DIALECTS[dialect].PROVIDER
    if anthropic_key or target.startswith("/v1/messages"):
        return "anthropic"
    return "gemini" if re.search(r"[?&]key=", target) else "openai"
