"""`config init / check / show / set`."""

from pathlib import Path

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.config import places, show
from llmguard_proxy.config.load import load
from llmguard_proxy.config.models import Settings

FILE = Path("config.yaml")


@pytest.fixture
def config(capsys):
    """Runs the command, checks its exit code, and gives all that it printed."""

    def run(*words, code=0):
        assert main(["config", *words]) == code
        return "".join(capsys.readouterr())

    return run


def test_init_writes_the_defaults_and_replaces_a_file_only_when_forced(config):
    FILE.write_text("on_limit: reject\n")
    assert "add --force" in config("init", code=2)
    assert FILE.read_text() == "on_limit: reject\n"
    config("init", "--force")
    assert load(FILE) == Settings()


def test_check_names_the_file_or_its_fault(config):
    assert "no config.yaml" in config("check")
    Path("other.yaml").write_text("on_limit: reject\n")
    assert config("check", "--config", "other.yaml") == "other.yaml is valid.\n"
    Path("other.yaml").write_text("\non_limt: reject\n")
    assert config("--config", "other.yaml", "check", code=2) == (
        "llmguard-proxy: other.yaml, line 2: on_limt is not a setting; did you mean on_limit?\n"
    )


def test_show_prints_what_loads_as_the_same_settings(config, monkeypatch):
    monkeypatch.setenv("LLMGUARD_LOOPS__IGNORE_TOOLS", "['a, b', 'null', 查询]")
    FILE.write_text("prices: {'a: b': {input: 1e-7, output: 2}}\nprofiles: {empty: }")
    expected = load(FILE, [("limits.run_steps", "7")])
    FILE.write_text(config("show", "--set", "limits.run_steps=7"))
    monkeypatch.delenv("LLMGUARD_LOOPS__IGNORE_TOOLS")
    assert load(FILE) == expected


def test_show_masks_every_secret(config):
    FILE.write_text("""
        upstreams: {openai: {api_key: hunter2, base_url: "https://hunter2@own/v1?key=hunter2"}}
        clients: {ci: {key: hunter2}}
        store: {url: "redis://:hunter2/@hunter2@cache:6379/0?password=hunter2"}
        notify:
          slack: {webhook_url: "https://own/hunter2", bot_token: hunter2, channel: C1}
          webhook: {url: "https://own/hunter2", secret: hunter2}
        admin: {token: hunter2}
    """)
    shown = config("show")
    assert "hunter2" not in shown + repr(load(FILE))
    assert "redis://********@cache:6379/0" in shown


@pytest.mark.parametrize(
    ("before", "key", "value", "after"),
    [
        ("limits:\n  run_steps: 5  # why\n", "limits.run_steps", "null", "run_steps: null # why"),
        ("unlimited: {default: False}\n", "unlimited.default", "YES", "unlimited: {default: true}"),
        ("daily:\n", "daily.tokens", "1,500,000", "daily:\n  tokens: 1_500_000\n"),
        ("daily: null\n", "daily.tokens", "1e3", "daily:\n  tokens: 1000\n"),
        ('daily:\n    tokens: "5"\n', "daily.tokens", "null", "daily:\n    tokens: null\n"),
        ("# a note\n", "on_limit", "reject", "# a note\non_limit: reject\n"),
        ("", "unlimited.keep", "loops,steps", "unlimited:\n  keep: [loops, steps]\n"),
        ("", "notify.slack.channel", "#ops", "channel: '#ops'\n"),
        ("", "admin.token", "${NOT_SET}", "token: ${NOT_SET}\n"),
        (
            "",
            "prices.gpt-4.1",
            "{input: 2, output: 8}",
            "  gpt-4.1:\n    input: 2\n    output: 8\n",
        ),
    ],
)
def test_set_writes_the_typed_value(config, before, key, value, after):
    FILE.write_text(before)
    config("set", key, value)
    assert after in FILE.read_text()


@pytest.mark.parametrize(
    ("before", "key", "value"),
    [
        ("# top\ndaily: # one\n  # two\n\n# three\nloops: {}\n", "daily.tokens", "5"),
        ("daily: {} # one\n# two\nloops: {} # three\n", "daily.tokens", "5"),
        ("daily: null # one\n\n# two\nloops: {}\n# three\n", "daily.tokens", "5"),
        ("loops:\n  ignore_tools:\n  - a # one\n\n# two\ndaily: {}\n", "loops.ignore_tools", "b"),
        ("loops:\n  ignore_tools: # one\n  # two\n  - a\n  # three\n", "loops.ignore_tools", "b"),
        ("# one\n---\n# two\nloops: {}\n", "daily.tokens", "5"),
    ],
)
def test_set_loses_no_comment(config, before, key, value):
    FILE.write_text(before)
    config("set", key, value)
    comments = [line.partition("#")[2] for line in before.splitlines()]
    assert [comment for comment in comments if comment not in FILE.read_text()] == []
    assert load(FILE) == load(None, [(key, value)])


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("admin.token", "${NOT_SET}", "admin.token"),
        ("loops.ignore_tools", "a,${NOT_SET}", "loops.ignore_tools"),
        ("clients.a", "{key: ${NOT_SET}}", "clients.a.key"),
    ],
)
def test_set_warns_once_of_a_variable_that_is_not_set(config, key, value, named):
    assert f"Warning: {named} needs the variable NOT_SET" in config("set", key, value)
    assert "Warning" not in config("set", "limits.run_steps", "5")


@pytest.mark.parametrize("value", ["${IS_SET}", "${NOT_SET:-a-fallback}"])
def test_set_does_not_warn_of_a_reference_that_has_a_value(config, monkeypatch, value):
    monkeypatch.setenv("IS_SET", "a-token")
    assert "Warning" not in config("set", "admin.token", value)


def test_set_changes_one_line_of_the_commented_file(config):
    config("init")
    config("set", "unlimited.default", "true")
    expected = show.commented_defaults().replace("default: false ", "default: true  ")
    assert FILE.read_text() == expected


def test_set_keeps_symlink_mode_bom_line_ends_and_spelling(config):
    saved = "\ufeffon_limit: auto\r\nloops: {enabled: True}\r\nadmin: {token: ${NOT_SET}}\r\n"
    target = Path("real.yaml")
    target.write_bytes(saved.encode())
    target.chmod(0o640)
    FILE.symlink_to(target)
    config("set", "on_limit", "reject")
    assert FILE.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert target.read_bytes() == saved.replace("auto", "reject").encode()
    assert sorted(Path().iterdir()) == [FILE, target]


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("limits.run_steps", "many", "must be a number"),
        ("limits.run_step", "5", "did you mean limits.run_steps?"),
        ("profile", "lax", "must be a name under profiles"),
        ("limits", "{}", "gives no value"),
        ("profiles.a.retry.max_retries", "1", "edit the file by hand"),
    ],
)
def test_set_leaves_the_file_alone_when_it_refuses(config, key, value, said):
    saved = "retry: &shared {max_retries: 5}\nprofiles: {a: {retry: *shared}}\n"
    FILE.write_text(saved)
    assert said in config("set", key, value, code=2)
    assert FILE.read_text() == saved


def test_set_makes_no_file_from_a_mistyped_name(config):
    assert "no confg.yaml" in config("set", "--config", "confg.yaml", "profile", "strict", code=2)
    assert not Path("confg.yaml").exists()


def test_set_can_mend_a_bad_value(config):
    FILE.write_text("on_limit: stop\n")
    config("set", "on_limit", "reject")
    assert load(FILE).on_limit == "reject"


def test_set_works_in_a_shell_that_lacks_the_proxys_secrets(config):
    FILE.write_text(
        "clients: {a: {key: ${A}}, b: {key: ${B}}}\nstore: {url: ${C}}\nlisten: {port: ${D}}\n"
    )
    config("set", "unlimited.default", "true")
    assert "default: true" in FILE.read_text()


def test_set_with_no_file_makes_a_private_one_and_prints_no_secret(config):
    assert "hunter2" not in config("set", "admin.token", "hunter2")
    assert load(places.user_file()) == Settings(admin={"token": "hunter2"})
    assert places.user_file().stat().st_mode & 0o777 == 0o600


def test_set_says_when_the_change_will_not_take_effect(config, monkeypatch):
    monkeypatch.setenv("LLMGUARD_LISTEN__PORT", "1")
    said = config("set", "listen.port", "2")
    assert "needs a restart" in said
    assert "LLMGUARD_LISTEN__PORT is set, and beats the file" in said
