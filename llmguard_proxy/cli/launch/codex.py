"""Codex. It reads no base URL from the environment, so it gets one with `-c`."""

import json
import tomllib
from functools import reduce
from pathlib import Path

from llmguard_proxy.cli.launch.plan import Launch
from llmguard_proxy.config.trees import merge, nest
from llmguard_proxy.domain import Json, UserError

# Where its built-in provider sends the calls of a ChatGPT login.
CHATGPT = "https://chatgpt.com/backend-api/codex"
# The commands in which CODEX_API_KEY outranks a login.
HEADLESS = {"exec", "e", "review"}


def divert(launch: Launch) -> None:
    key, url = _base_url(_config(launch))
    if not url and _uses_chatgpt(launch):
        url = CHATGPT
    source = f"{'.'.join(key)} in Codex's settings"
    base = launch.route("codex", url, source, "/v1") if url else launch.url_of("openai", "/v1")
    launch.add_option("-c", _assignment(key, base, _overrides(launch)))


def _assignment(key: tuple[str, ...], url: str, earlier: Json) -> str:
    """Write the `-c` value that sets `key` and keeps what `earlier` ones have set."""
    if not any("." in part or "=" in part for part in key):
        return f"{'.'.join(key)}={_toml(url)}"
    # Codex splits a key at every dot, even in quotes, so such a name has to go in the value.
    return f"{key[0]}={_toml(merge(earlier, dict(nest(key, url)))[key[0]])}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _base_url(config: Json) -> tuple[tuple[str, ...], str | None]:
    """The key that holds the chosen provider's base URL, and its value."""
    match config:
        case {"model_provider": str(name), "model_providers": dict(own)} if name != "openai":
            if isinstance(provider := own.get(name), dict):
                return ("model_providers", name, "base_url"), provider.get("base_url")
    return ("openai_base_url",), config.get("openai_base_url")


def _uses_chatgpt(launch: Launch) -> bool:
    if launch.given("CODEX_API_KEY") and HEADLESS.intersection(launch.own_options()):
        return False
    status = launch.ask("login", "status")
    return "using ChatGPT" in status.stdout + status.stderr


def _config(launch: Launch) -> Json:
    home = launch.agent.folder / (launch.given("CODEX_HOME") or launch.home() / ".codex")
    names = [] if "--ignore-user-config" in launch.own_options() else ["config.toml"]
    names += [f"{profile}.config.toml" for profile in launch.option("-p", "--profile")]
    files = [_read(home / name) for name in names]
    return reduce(merge, [*files, _overrides(launch)], {})


def _overrides(launch: Launch) -> Json:
    return reduce(merge, map(_override, launch.option("-c", "--config")), {})


def _read(file: Path) -> Json:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read Codex's settings in {file}: {error}.") from None


def _override(assignment: str) -> Json:
    """Read `-c KEY=VALUE` as Codex does: the value is TOML, or else plain text."""
    key, _, text = assignment.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip()
    return dict(nest(tuple(key.strip().split(".")), value))
