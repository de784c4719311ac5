"""Claude Code. A base URL in its settings files beats the variable, and `--settings` beats both."""

import json
import os
from pathlib import Path

from llmguard_proxy.cli.launch.plan import Launch
from llmguard_proxy.domain import Json

VARIABLE = "ANTHROPIC_BASE_URL"


def divert(launch: Launch) -> None:
    flagged = _flagged_settings(launch)
    layers = [*map(_read, _settings_files(launch)), flagged]
    if urls := [url for layer in layers if (url := _variables(layer).get(VARIABLE))]:
        url = launch.route("claude", urls[-1], f"{VARIABLE} in Claude Code's settings")
        # Only the last --settings counts, so ours carries the user's. As that may hold a key,
        # it goes in a file: anyone can read a command line.
        file = launch.scratch / "claude-settings.json"
        file.write_text(json.dumps(flagged | {"env": _variables(flagged) | {VARIABLE: url}}))
        launch.add_option("--settings", str(file))


def _settings_files(launch: Launch) -> list[Path]:
    """Those that it will read, the weakest first."""
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = {
        "user": home / "settings.json",
        "project": Path(".claude/settings.json"),
        "local": Path(".claude/settings.local.json"),
    }
    chosen = launch.option("--setting-sources")
    return [file for source, file in files.items() if not chosen or source in chosen[-1]]


def _flagged_settings(launch: Launch) -> Json:
    *_, value = "{}", *launch.option("--settings")
    return _parse(value) if value.lstrip().startswith("{") else _read(Path(value))


def _read(file: Path) -> Json:
    try:
        return _parse(file.read_bytes())
    except OSError:
        return {}


def _parse(text: str | bytes) -> Json:
    """Claude Code goes on without settings that it cannot read."""
    try:
        settings = json.loads(text)
    except ValueError:
        return {}
    return settings if isinstance(settings, dict) else {}


def _variables(settings: Json) -> Json:
    variables = settings.get("env")
    return variables if isinstance(variables, dict) else {}
