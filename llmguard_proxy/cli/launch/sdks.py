"""The variables that providers' SDKs read, and so most agents."""

from urllib.parse import urlsplit

from llmguard_proxy.cli.launch.plan import Launch
from llmguard_proxy.cli.system_proxy import system_proxy

# An upstream, the path that its SDKs expect in a base URL, and their variables, the usual first.
PROVIDERS = (
    ("openai", "/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    ("anthropic", "", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL")),
    ("gemini", "", ("GOOGLE_GEMINI_BASE_URL",)),
)
AZURE = "AZURE_OPENAI_ENDPOINT"


def divert(launch: Launch) -> None:
    for upstream, path, names in PROVIDERS:
        launch.variables |= _through_proxy(launch, upstream, path, names)
    if endpoint := launch.given(
        AZURE
    ):  # it has no default, so it is set only where the user set it
        launch.variables[AZURE] = launch.route("azure", endpoint, AZURE)
    _exempt_from_http_proxy(launch)


def _through_proxy(
    launch: Launch, upstream: str, path: str, names: tuple[str, ...]
) -> dict[str, str]:
    """Give the variables' new values, and make the user's base URL the provider's upstream.

    A second, different URL gets an upstream of its own.
    """
    others = {}
    for name in filter(launch.given, names):
        if upstream not in launch.upstreams:
            launch.route(upstream, launch.given(name), name)
        elif launch.given(name) != launch.upstreams[upstream]:
            others[name] = launch.route(name.lower(), launch.given(name), name, path)
    return dict.fromkeys(names, launch.url_of(upstream, path)) | others


def _exempt_from_http_proxy(launch: Launch) -> None:
    """Add our host to NO_PROXY, in both spellings. A `*` is kept, as it works only alone."""
    host = urlsplit(launch.proxy).hostname
    system = system_proxy(launch.agent.environment)
    launch.variables |= system
    for name in ("no_proxy", "NO_PROXY"):
        exempt = launch.given(name) or launch.given(name.swapcase()) or system.get("NO_PROXY", "")
        has_it = exempt == "*" or host in exempt.split(",")
        launch.variables[name] = exempt if has_it else f"{exempt},{host}".lstrip(",")
