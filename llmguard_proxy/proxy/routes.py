"""Where a request goes: its session prefix, its upstream, its dialect and the provider's URL."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from llmguard_proxy.config.models import Settings, Upstream
from llmguard_proxy.dialects import DIALECTS, SERVED
from llmguard_proxy.dialects.interface import Dialect, Endpoint
from llmguard_proxy.domain import Kind, Provider, Refusal

ENDPOINTS = [
    (re.compile(rf"(?:{endpoint.ending})\Z", re.IGNORECASE), endpoint, dialect)
    for dialect in SERVED
    for endpoint in dialect.ENDPOINTS
]
# For errors and usage on a provider's other paths.
PLAIN_DIALECT: dict[Provider, str] = {"openai": "chat", "anthropic": "messages", "gemini": "gemini"}

PREFIX = re.compile(r"/([su])/([^/?]+)")
CLIMBS = re.compile(r"[/\\]\s*\.\.\s*($|[/\\;?#\0])")
GEMINI_PATH = re.compile(r"(/upload|/download)?/v1(beta|alpha)/|.*/models/[^/]+:[a-z]+[A-Z]")
# With these, some servers act on another method or path than the request line's.
OVERRIDE_HEADER = re.compile(
    r"\nx[-_](http[-_]method|(http[-_])?method[-_]override|(original|rewrite)[-_]ur[il])\n"
)
OVERRIDE_IN_QUERY = re.compile(r"(^|[&;])(_method|\$httpMethod)=", re.IGNORECASE)


class Route(Struct, frozen=True):
    target: str  # the path and query that are sent on
    path: str  # decoded and tidied, for matching
    ambiguous: bool  # servers differ in what they would take this request for
    climbs: bool  # some server would find a `..` in the path
    root: str | None  # what comes before a dialect's endpoint; None if the path is no endpoint
    dialect: Dialect
    kind: Kind
    provider: Provider
    upstream: str  # from /u/NAME, else the provider's
    session: str  # from /s/ID
    polled: str  # the id of the answer that a poll asks for
    origin: str = ""  # where an intercepted request was going, and still goes
    history: str = ""  # the id of the stored conversation that the path names


class Reading(Struct, frozen=True):
    """What a method and a path alone say. `Route` explains the other fields."""

    path: str
    lenient: str  # the path as the most forgiving server would read it
    ambiguous: bool
    climbs: bool
    root: str | None
    dialect: Dialect | None
    kind: Kind
    polled: str = ""
    history: str = ""


def find_route(method: str, raw_path: str, headers: Mapping[str, str]) -> Route:
    prefixes, target = _split_prefixes(raw_path)
    raw, _, query = target.partition("?")
    names = "\n".join(["", *headers, ""]).lower()
    overridden = OVERRIDE_HEADER.search(names) or (
        query and OVERRIDE_IN_QUERY.search(unquote(query))
    )
    read = _read("POST" if overridden else method, raw, bool(overridden))
    provider = _provider(target, read.lenient, read.dialect, prefixes.get("u"), headers, names)
    return Route(
        target=target,
        path=read.path,
        ambiguous=read.ambiguous,
        climbs=read.climbs,
        root=read.root,
        dialect=read.dialect or DIALECTS[PLAIN_DIALECT[provider]],
        kind=read.kind,
        provider=provider,
        upstream=prefixes.get("u", provider),
        session=prefixes.get("s", ""),
        polled=read.polled,
        history=read.history,
    )


def upstream_of(route: Route, settings: Settings) -> Upstream:
    if route.climbs:
        raise Refusal(400, "bad_path", "The path must not contain '..'.")
    if route.upstream not in settings.upstreams:
        known = ", ".join(settings.upstreams)
        message = f"There is no upstream named {route.upstream!r}. The known ones are: {known}."
        raise Refusal(404, "unknown_upstream", message)
    return settings.upstreams[route.upstream]


def provider_url(base_url: str, target: str, provider: Provider) -> str:
    """Build the URL that the provider's SDK would have built from `base_url`."""
    parts = urlsplit(base_url)
    base = parts.path.rstrip("/")
    if parts.query:
        target += ("&" if "?" in target else "?") + parts.query
    if provider == "anthropic" and target.startswith("/messages"):
        target = f"/v1{target}"  # some clients expect the base URL to hold the version
    first = "/" + target[1:].partition("/")[0].partition("?")[0]
    if first == "/openai" and "/openai/" in f"{base}/":  # Azure's form repeats the base's path
        base = base[: f"{base}/".index("/openai/")]
    elif base and (base.endswith(first) or (first == "/v1" and provider == "openai")):
        target = target.removeprefix(first)
    return f"{parts.scheme}://{parts.netloc}{base}{target}"


@lru_cache(maxsize=64)  # Agents call a few paths again and again, and each is read in several ways.
def _read(method: str, raw: str, overridden: bool) -> Reading:
    path, lenient = _tidy(unquote(raw)), _read_leniently(raw)
    ambiguous, climbs = overridden or path != lenient, bool(CLIMBS.search(unquote(unquote(raw))))
    # An ambiguous request is a model call if any server might take it for one, and is never free.
    if not (known := _match(method, lenient, ambiguous) or _match(method, path, ambiguous)):
        kind: Kind = "other" if method == "POST" else "free"
        return Reading(lenient, lenient, ambiguous, climbs, None, None, kind)
    found, endpoint, dialect = known
    root, ids = found.string[: found.start()], found.groupdict("")
    polled, history = ids.get("id", ""), ids.get("history", "")
    return Reading(
        found.string, lenient, ambiguous, climbs, root, dialect, endpoint.kind, polled, history
    )


def _split_prefixes(raw_path: str) -> tuple[dict[str, str], str]:
    """Take off /s/ID and /u/NAME, and the fragment, which is never sent."""
    prefixes: dict[str, str] = {}
    while (prefix := PREFIX.match(raw_path)) and prefix[1] not in prefixes:
        prefixes[prefix[1]] = unquote(prefix[2], errors="backslashreplace")
        raw_path = raw_path[prefix.end() :]
    return prefixes, "/" + raw_path.partition("#")[0].removeprefix("/")


def _tidy(path: str) -> str:
    """Drop empty and `.` segments, as a provider may for "/v1//chat/./completions/"."""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _read_leniently(raw: str) -> str:
    """Read a path as the most forgiving server would, behind a gateway that has decoded it."""
    path = re.split(r"[?#\0]", unquote(unquote(raw)))[0]
    path = re.sub(r";[^/]*|[\x00-\x1f]", "", path.replace("\\", "/"))
    return _tidy("/".join(part.strip() for part in path.split("/")))


def _match(
    method: str, path: str, only_steps: bool
) -> tuple[re.Match[str], Endpoint, Dialect] | None:
    for pattern, endpoint, dialect in ENDPOINTS:
        wanted = endpoint.method == method and (endpoint.kind == "step" or not only_steps)
        if wanted and (found := pattern.search(path)):
            return found, endpoint, dialect
    return None


def _provider(
    target: str,
    path: str,
    dialect: Dialect | None,
    named: str | None,
    headers: Mapping[str, str],
    names: str,
) -> Provider:
    """Tell whose API is meant. That picks the upstream, and how its base URL is joined.

    `names` has the headers' names in lower case, each on a line of its own.
    """
    if named in ("openai", "anthropic"):
        return "openai" if named == "openai" else "anthropic"
    # A provider's own header outweighs the dialect, so that its key never goes to another.
    if not (named and dialect):
        if "\nanthropic-" in names:
            return "anthropic"
        if "x-goog-api-key" in headers:
            return "gemini"
    if GEMINI_PATH.match(path):
        return "gemini"
    if dialect:
        return dialect.PROVIDER
    has_anthropic_key = "x-api-key" in headers or "sk-ant-" in headers.get("Authorization", "")
    if has_anthropic_key or target.startswith("/v1/messages"):
        return "anthropic"
    return "gemini" if re.search(r"[?&]key=", target) else "openai"
