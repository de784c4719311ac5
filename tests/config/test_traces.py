import re
from pathlib import Path

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.config.load import load
from tests.support import ROOT


def test_the_example_reads_its_key_from_the_environment(monkeypatch):
    page = (ROOT / "docs/traces.md").read_text(encoding="utf-8")
    Path("config.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.setenv("TRACES_KEY", "planted\n")
    [(name, value)] = load(Path("config.yaml")).traces.headers.items()
    assert (name, value.get_secret_value()) == ("Authorization", "Bearer planted")


def test_no_secret_is_shown_and_a_change_needs_a_restart(capsys):
    Path("config.yaml").write_text("traces: {endpoint: 'http://a:planted@127.0.0.1:1?k=planted'}")
    assert main(["config", "set", "traces.headers.X-Key", "planted"]) == 0
    assert main(["config", "show"]) == 0
    out, err = capsys.readouterr()
    assert "    X-Key: '********'\n" in out
    assert "needs a restart" in err
    assert "planted" not in out + err + repr(load(Path("config.yaml")))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("endpoint: localhost:4318", "traces.endpoint must be a URL that starts with http"),
        ("headers: {Authorization=planted}", "traces.headers must hold only names of HTTP headers"),
        ("headers: Authorization=planted", "traces.headers is a section"),
        ("headers: {x-key: planted夜}", "traces.headers.x-key must be ASCII"),
        ('headers: {x-key: "planted\\nb: c"}', "traces.headers.x-key must be one line"),
        ("headers: {X-Key: ''}", "traces.headers.X-Key has no value"),
    ],
)
def test_a_bad_value_is_refused_and_not_quoted(text, said, capsys):
    Path("config.yaml").write_text(f"traces:\n  {text}\n", encoding="utf-8")
    assert main(["config", "check"]) == 2
    error = capsys.readouterr().err
    assert f"config.yaml, line 2: {said}" in error
    assert "planted" not in error
