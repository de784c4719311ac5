"""The account says when the proxy itself refused the agent's calls, and why."""

import json

import pytest

from llmguard_proxy.config.places import user_file
from tests.run.files import write
from tests.run.test_run import AGENT

KEY = {"Authorization": "Bearer the-key"}


@pytest.mark.parametrize(
    ("settings", "headers", "code", "why"),
    [
        ("clients: {a: {key: the-key}}", {}, "invalid_api_key", "The settings have `clients`"),
        ("clients: {a: {key: the-key, models: o3}}", KEY, "model_not_allowed", "`models`"),
        ("listen: {max_body_mb: 0.00001}", {}, "body_too_large", "listen.max_body_mb"),
        ("{}", {"X-Agent-Profile": "none"}, "bad_header", "X-Agent- header"),
        ("{}", {"Upgrade": "websocket"}, "http_only", "must use HTTP"),
    ],
)
async def test_a_refusal_is_told_with_its_cause(run, monkeypatch, settings, headers, code, why):
    write(user_file(), settings)
    monkeypatch.setenv("HEADERS", json.dumps(headers))

    ended = await run(*AGENT, 3)

    assert f"warning: the proxy refused 1 call ({code})." in ended.err
    assert why in ended.err
    assert (ended.report["steps"], ended.report["refused_calls"]) == (0, {code: 1})


async def test_a_websocket_is_no_trouble_if_the_agent_goes_on_by_http(run):
    script = """HEADERS='{"Upgrade": "websocket"}' "$@"; "$@" """

    ended = await run("--", "sh", "-c", script, "sh", *AGENT[1:], 1)

    assert "WebSockets cannot be guarded" in ended.out
    assert "refused" not in ended.err
    assert (ended.report["steps"], ended.report["refused_calls"]) == (1, {})
