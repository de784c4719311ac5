"""Keys: which client holds one, what that client may call, and which provider may see one."""

import re
from urllib.parse import unquote, urlsplit

from multidict import CIMultiDict, CIMultiDictProxy

from llmguard_proxy.config.models import Settings, Upstream
from llmguard_proxy.config.values import hash_key
from llmguard_proxy.dialects import SERVED
from llmguard_proxy.domain import Refusal
from llmguard_proxy.proxy.routes import Route, provider_url, upstream_of

AZURE_KEY_HEADER = "api-key"
KEY_HEADERS = (*dict.fromkeys(each.KEY_HEADER for each in SERVED), AZURE_KEY_HEADER)
KEY_IN_QUERY = re.compile(r"(?<=[?&])key=([^&]*)&?")

# What may come before an endpoint: a version, in Azure's forms too.
PLAIN_ROOT = re.compile(r"(/openai|/v1\w*|/deployments/[^/]+)*")
# Or a gateway's own path, up to its first version. What follows a version names a resource.
GATEWAY_ROOT = re.compile(r"(/(?!v\d)[\w.-]+)*/v\d\w*(/openai)?")
# What clients may call besides the dialects' endpoints: it is free, or reports its usage.
ALSO_OPEN = re.compile(
    rf"(GET|HEAD) (/openai|/v1\w*)*/models(/[^:]+)?|POST {PLAIN_ROOT.pattern}/embeddings"
)

DEFAULT_HOSTS = {
    "api.openai.com": "OpenAI",
    "api.anthropic.com": "Anthropic",
    "generativelanguage.googleapis.com": "Google",
}
# Only prefixes that one issuer uses. Many use a bare "sk-".
KEY_PREFIXES = {
    "OpenAI": ("sk-proj-", "sk-svcacct-", "sk-admin-"),
    "Anthropic": ("sk-ant-",),
    "Google": ("AIza", "ya29."),
    "OpenRouter": ("sk-or-",),
    "Groq": ("gsk_",),
    "xAI": ("xai-",),
    "Perplexity": ("pplx-",),
    "Hugging Face": ("hf_",),
    "GitHub": ("ghp_", "gho_", "ghu_", "github_pat_"),
}
ISSUERS = {prefix: issuer for issuer, prefixes in KEY_PREFIXES.items() for prefix in prefixes}
KEY_PREFIX = re.compile("|".join(map(re.escape, ISSUERS)))


def key_headers(upstream: Upstream) -> tuple[str, ...]:
    return (*KEY_HEADERS, upstream.key_header) if upstream.key_header else KEY_HEADERS


def api_keys(headers: CIMultiDictProxy[str], target: str, upstream: Upstream) -> list[str]:
    values = (value for name in key_headers(upstream) for value in headers.getall(name, ()))
    keys = [value.rpartition(" ")[2] for value in values]
    return keys + [unquote(key) for key in KEY_IN_QUERY.findall(target)]


def authenticate(
    method: str, headers: CIMultiDictProxy[str], route: Route, settings: Settings
) -> tuple[str, str]:
    """Give the client's name, if there are clients, and the scope of its unnamed conversations."""
    upstream = upstream_of(route, settings)
    if not settings.clients:
        _refuse_foreign_keys(headers, route, upstream)
        in_query = KEY_IN_QUERY.findall(route.target)
        return "", "\0".join([*filter(None, map(headers.get, key_headers(upstream))), *in_query])
    client = client_of(headers, route, settings)
    if client is None:
        raise Refusal(401, "invalid_api_key", "This proxy needs one of its clients' keys.")
    if _owner(api_keys(headers, route.target, upstream), settings) is None:
        # The caller's own keys, beside X-Agent-Key, are sent on.
        _refuse_foreign_keys(headers, route, upstream)
    if not _is_open_to_clients(method, route, upstream):
        raise Refusal(
            403, "not_allowed", "The proxy cannot meter this path, so clients may not use it."
        )
    return client, client


def client_of(headers: CIMultiDictProxy[str], route: Route, settings: Settings) -> str | None:
    """Name the client whose key the request has."""
    if "X-Agent-Key" in headers:
        return _owner([headers["X-Agent-Key"]], settings)
    upstream = settings.upstreams.get(route.upstream) or settings.upstreams[route.provider]
    return _owner(api_keys(headers, route.target, upstream), settings)


def swap_keys(
    headers: CIMultiDict[str], route: Route, upstream: Upstream, settings: Settings
) -> str:
    """Put the provider's key in place of a client's, and give the target to ask for."""
    keys = api_keys(CIMultiDictProxy(headers), route.target, upstream)
    if keys and _owner(keys, settings) is None:
        return route.target  # the caller's own key, beside X-Agent-Key
    azure = AZURE_KEY_HEADER in headers or route.path.startswith("/openai/")
    for name in key_headers(upstream):
        headers.popall(name, None)
    if upstream.api_key:
        key = upstream.api_key.get_secret_value()
        name = upstream.key_header or (AZURE_KEY_HEADER if azure else route.dialect.KEY_HEADER)
        headers[name] = f"Bearer {key}" if name.lower() == "authorization" else key
    return KEY_IN_QUERY.sub("", route.target).rstrip("?&")


def _is_open_to_clients(method: str, route: Route, upstream: Upstream) -> bool:
    """Allow a model call under any root, since it is guarded. Any other path must match whole."""
    if route.ambiguous:
        return False
    if route.root is None:
        return bool(ALSO_OPEN.fullmatch(f"{method} {route.path}"))
    if route.kind == "step" or PLAIN_ROOT.fullmatch(route.root):
        return True
    sent = urlsplit(provider_url(upstream.base_url, route.root, route.provider))
    return bool(GATEWAY_ROOT.fullmatch(sent.path))


def _refuse_foreign_keys(headers: CIMultiDictProxy[str], route: Route, upstream: Upstream) -> None:
    host = urlsplit(upstream.base_url).hostname or ""
    if host not in DEFAULT_HOSTS:  # a gateway may take anyone's key
        return
    for key in api_keys(headers, route.target, upstream):
        issuer = (found := KEY_PREFIX.match(key)) and ISSUERS[found[0]]
        if issuer and issuer != DEFAULT_HOSTS[host]:
            message = (
                f"This key is {issuer}'s, so it was not sent to {host}. Name its upstream with "
                f"/u/NAME, or set upstreams.{route.upstream}.base_url."
            )
            raise Refusal(401, "wrong_provider", message)


def _owner(keys: list[str], settings: Settings) -> str | None:
    """Find the client that holds one of the keys. Timing a hash's look-up gives no key away."""
    return next(filter(None, (settings.key_owners.get(hash_key(key)) for key in keys)), None)
