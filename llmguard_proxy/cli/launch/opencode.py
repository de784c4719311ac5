"""opencode. Its settings come from many files, so it is asked for them, and gets a last layer."""

import json
import os
import re
from collections import defaultdict

from llmguard_proxy.cli.launch.plan import Launch, is_base_url
from llmguard_proxy.config.trees import merge
from llmguard_proxy.domain import Json, UserError, digest

VARIABLE = "OPENCODE_CONFIG_CONTENT"
# Besides OpenAI, the providers that have an upstream of ours unless its settings name another.
BUILT_IN = {"anthropic": "/u/anthropic/v1", "google": "/u/gemini/v1beta"}
# The packages through which it speaks an API that the proxy guards, and their base URLs' paths.
PACKAGES = {
    "@ai-sdk/openai": "/v1",
    "@ai-sdk/openai-compatible": "/v1",
    "@openrouter/ai-sdk-provider": "/v1",
    "@ai-sdk/anthropic": "/v1",
    "@ai-sdk/google": "/v1beta",
}
# `opencode models --verbose` prints each model's name, and then an indented JSON object.
MODEL = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)


def divert(launch: Launch) -> None:
    # Ask in turn: on a first start, two opencode processes would race to create its database.
    configured, catalogue = _configured_providers(launch), _apis_by_provider(launch)
    providers = {}
    for name, apis in catalogue.items():
        chosen = configured.get(name, {}).get("options", {}).get("baseURL")
        if url := _through_proxy(launch, name, {(chosen or url, npm) for url, npm in apis}):
            providers[name] = {"options": {"baseURL": url}}
    launch.variables[VARIABLE] = json.dumps(merge(_users_layer(launch), {"provider": providers}))


def _through_proxy(launch: Launch, name: str, apis: set[tuple[str, str]]) -> str | None:
    """Give the provider's URL through the proxy, or None if no one URL fits all its models."""
    ways = {(url, PACKAGES.get(package)) for url, package in apis}
    match list(ways):
        case [("", _)] if name == "openai":
            return launch.url_of("openai", "/v1")
        case [("", _)] if name in BUILT_IN:
            return launch.proxy + BUILT_IN[name]
        case [(url, str(path))] if is_base_url(url) and "${" not in url:
            return launch.route(f"opencode-{_slug(name)}", url, name, path)
    return None


def _slug(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else digest(name)


def _project(launch: Launch) -> str | None:
    """The folder whose settings count, in `opencode run --dir FOLDER` or `opencode FOLDER`."""
    named = launch.option("--dir") if "run" in launch.own_options() else launch.own_options()
    folders = (str(launch.agent.folder.absolute() / name) for name in named)
    # Unlike Path.is_dir, this does not raise for a prompt that is too long to be a file's name.
    return next(filter(os.path.isdir, folders), None)


def _configured_providers(launch: Launch) -> Json:
    answer = launch.ask("debug", "config", folder=_project(launch))
    try:
        return dict(json.loads(answer.stdout).get("provider", {}))
    except ValueError:
        raise launch.no_answer("debug", "config") from None


def _apis_by_provider(launch: Launch) -> dict[str, set[tuple[str, str]]]:
    """For each provider that the user can call, its models' URLs and packages."""
    answer = launch.ask("models", "--verbose", folder=_project(launch))
    if answer.returncode:
        raise launch.no_answer("models", "--verbose")
    apis = defaultdict(set)
    for model in map(json.loads, MODEL.findall(answer.stdout)):
        apis[model["providerID"]].add((model["api"].get("url", ""), model["api"]["npm"]))
    return apis


def _users_layer(launch: Launch) -> Json:
    try:
        return dict(json.loads(launch.given(VARIABLE) or "{}"))
    except (ValueError, TypeError):
        raise UserError(f"{VARIABLE} must be a JSON object, without comments.") from None
