"""config.yaml and docs/settings.md say what the models say, and their examples work."""

import re
import shlex
from pathlib import Path

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.config import show
from llmguard_proxy.config.keys import FIELDS, NAME, SECTIONS
from llmguard_proxy.config.load import load
from llmguard_proxy.config.models import Settings
from tests.support import ROOT

PAGE = (ROOT / "docs/settings.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def variables_of_the_examples(monkeypatch):
    for name in "ADMIN_TOKEN", "CI_KEY", "OPENAI_API_KEY":
        monkeypatch.setenv(name, name.lower())


def test_the_root_file_is_what_init_writes_and_holds_only_defaults():
    root = ROOT / "config.yaml"
    assert root.read_text() == show.commented_defaults(), "run `config init --force`"
    assert load(root) == Settings()


def test_the_examples_in_the_root_file_are_valid():
    examples = re.findall(r"# Such as: (.*)\n(\w+):", show.commented_defaults())
    settings = load(None, [(section, example) for example, section in examples])
    assert (list(settings.clients), list(settings.prices)) == (["ci"], ["my-model"])


def test_every_setting_has_a_description():
    assert [key for key, field in FIELDS.items() if not field.description and key[-1] != NAME] == []


def test_the_reference_has_every_setting_with_its_default_and_no_other():
    rows = re.findall(r"^\| `([\w.]+)` \| (.*) \| (.*) \|$", PAGE, re.MULTILINE)
    documented = {
        key.replace("PERIOD", period): (default, meaning)
        for key, default, meaning in rows
        for period in ("hourly", "daily", "monthly")
        if not (period == "hourly" and ".each_user." in key)
    }
    del documented["profiles.NAME"]
    assert documented == {
        ".".join(key): (
            "required" if field.is_required() else f"`{show.spell(field.default)}`",
            field.description,
        )
        for key, field in FIELDS.items()
        if key not in SECTIONS and key[0] != "profiles"
    }


def test_the_example_files_load():
    Path("config.yaml").write_text("".join(blocks("yaml")))
    settings = load(Path("config.yaml"))
    assert settings.profiles["strict"] == Settings().profiles["strict"]
    assert settings.policies["large"].limits.session_tokens is None
    assert settings.upstreams["openai"].api_key.get_secret_value() == "openai_api_key"


def test_the_example_commands_run(capsys):
    for line in "".join(blocks("sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert "  session_cost_usd: 5\n" in capsys.readouterr().out


def test_the_example_refusal_is_the_real_one(capsys):
    Path("config.yaml").write_text("limits:\n  sesion_tokens: 5\n")
    main(["config", "check"])
    assert [capsys.readouterr().err] == blocks("text")
