"""A team as its operator runs it: keys, models, stops, caps and the commands for them."""

import asyncio
import json

import pytest
import yaml

from llmguard_proxy.cli.main import main
from llmguard_proxy.config.load import load
from llmguard_proxy.config.values import hash_key
from llmguard_proxy.events import CallEnded
from llmguard_proxy.reporting import lines
from tests.support.calls import THOUSAND
from tests.support.chats import chat
from tests.support.proxies import ADMIN_TOKEN, eventually
from tests.support.redis import store_url  # noqa: F401

CHAT, HI = "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}


@pytest.fixture
def command(capsys):
    async def run(*words):
        code = await asyncio.to_thread(main, list(map(str, words)))
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config.yaml"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def status(proxy, key):
    return (await proxy.post(chat(), headers=bearer(key))).status


async def test_any_of_a_clients_keys_works_but_a_hash_is_no_key(start):
    proxy = await start(clients={"ci": {"key": ["a,b", hash_key("new").upper()]}})
    tried = ["a,b", "new", hash_key("new"), "a"]
    assert [await status(proxy, key) for key in tried] == [200, 200, 401, 401]


@pytest.mark.parametrize(
    ("clients", "why"),
    [
        ("{a: {key: []}}", "clients.a.key is empty"),
        ("{a: {key: 'sha256:abc'}}", "64 hexadecimal digits"),
        (f"{{a: {{key: k}}, b: {{key: [j, '{hash_key('k')}']}}}}", "must differ from the key of a"),
    ],
)
async def test_bad_keys_are_explained(command, config, clients, why):
    config.write_text(f"clients: {clients}")
    assert why in (await command("config", "check"))[2]


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        (CHAT, HI | {"model": "ok-1"}, 200),
        (CHAT, HI | {"model": "dear"}, 403),
        (CHAT, HI, 403),
        (CHAT, HI | {"model": ["ok-1"]}, 403),
        (CHAT, b'{"model": "ok-1",', 403),
        (CHAT, HI | {"model": "ok-1", "Model": "dear"}, 403),
        (CHAT, HI | {"model": "ok-1", "models": ["dear"]}, 403),
        (CHAT, HI | {"model": "ok-1", "tools": [{"function": {"model": "dear"}}]}, 200),
        ("/v1/messages", HI | {"model": "ok-1", "tools": [{"model": "dear"}]}, 403),
        ("/v1/messages", HI | {"model": "ok-1", "fallbacks": [{"model": "dear"}]}, 403),
        ("/v1/messages/count_tokens", HI | {"model": "dear"}, 200),
        ("/openai/deployments/ok-1/chat/completions", HI, 200),
        ("/openai/deployments/dear/chat/completions", HI | {"model": "ok-1"}, 403),
        ("/openai/deployments/dear/embeddings", {"model": "ok-1"}, 403),
        ("/v1/embeddings", {"model": "ok-1"}, 200),
        ("/v1/embeddings", {"model": "dear"}, 403),
        ("/v1beta/models/ok-1:generateContent", GEMINI | {"model": "models/ok-1"}, 200),
        ("/v1beta/models/dear:generateContent", {"model": "ok-1"}, 403),
        ("/v1/endpoints/1:generateContent", GEMINI | {"model": "ok-1"}, 403),
        ("/v1/publishers/anthropic/models/dear:rawPredict", HI | {"model": "ok-1"}, 403),
        ("/u/openai/model/arn:aws:x%2Fok-1/converse", {}, 200),
        ("/u/openai/model/dear/converse", {"model": "ok-1"}, 403),
        ("/u/openai/api/embed", {"model": "dear"}, 403),
        ("/v1/conversations", {}, 200),
    ],
)
async def test_a_client_calls_only_its_models(start, provider, path, body, expected):
    proxy = await start(clients={"ci": {"key": "k", "models": ["ok-*"]}})
    reply = await proxy.post(body, path, headers=bearer("k"))
    assert (reply.status, len(provider.received)) == (expected, int(expected == 200))
    assert (b"clients.ci.models" in reply.body) == (expected == 403)


async def test_a_refusals_log_line_names_the_client_and_the_path_without_ids(start):
    proxy = await start(clients={"ci": {"key": "s3cret"}})
    await proxy.send("GET", "/v1/files/file-9x/content?key=s3cret")
    [event] = [each for each in proxy.events if isinstance(each, CallEnded)]
    record = lines.to_record(event, 0)
    assert (record["client"], record["path"]) == ("ci", "/v1/files/*/content")
    assert "/v1/files/*/content  client ci" in lines.as_text(record, colour=False)
    assert "s3cret" not in lines.as_json(record)


async def test_me_shows_a_client_only_its_own(start, provider):
    provider.default = THOUSAND
    clients = {"ci": {"key": "k", "monthly": {"tokens": 5000}}, "rival": {"key": "j"}}
    proxy = await start(clients=clients, timezone="Asia/Tokyo")
    assert [await status(proxy, key) for key in "kjj"] == [200] * 3

    me = await proxy.send("GET", "/me", headers={"x-api-key": "k"})

    assert (me.json["client"], me.json["monthly"]["tokens_used"]) == ("ci", 1000)
    assert me.json["monthly"]["limits"] == {"tokens": 5000, "cost_usd": None}
    assert b"rival" not in me.body
    assert (await proxy.send("GET", "/me", headers=bearer(ADMIN_TOKEN))).status == 401
    assert (await proxy.admin("GET", "/summary")).json["timezone"] == "Asia/Tokyo"


async def test_without_clients_me_is_the_providers_path(start, provider):
    await (await start()).send("GET", "/me")
    assert len(provider.received) == 1


async def test_added_budget_goes_to_a_cap_in_its_own_unit(start, provider):
    provider.default = THOUSAND
    caps = {"daily": {"tokens": 2000}, "monthly": {"cost_usd": 100}}
    proxy = await start(clients={"ci": {"key": "k", **caps}})
    await status(proxy, "k")
    answer = await proxy.admin("POST", "/clients/ci/resume", {"add_cost_usd": 5})
    assert answer.json["monthly"]["limits"]["cost_usd"] == 105


@pytest.mark.slow
async def test_a_team_on_two_replicas(command, serve, provider, store_url):  # noqa: F811
    provider.default = THOUSAND
    first = await serve(store={"url": store_url})
    file = ["--config", first.config]
    _, key, warning = await command("clients", "add", "ci", "--team", "core", *file)
    assert "first client" in warning
    key = key.strip()
    assert key not in first.config.read_text()
    await command("config", "set", "clients.ci.monthly.tokens", "2k", *file)
    second = await serve(**yaml.safe_load(first.config.read_text()))
    at = ["--url", first.url, *file]

    async def has_cap():
        reply = await first.send("GET", "/me", headers=bearer(key))
        return reply.json.get("monthly", {}).get("limits", {}).get("tokens")

    await eventually(has_cap)
    assert [await status(each, key) for each in (first, second, first)] == [200, 200, 402]
    assert "at its cap: monthly" in (await command("clients", "list", *at))[1]
    assert "still at its cap" in (await command("clients", "resume", "ci", *at))[1]
    await command("clients", "resume", "ci", "--add-tokens", "5k", *at)
    assert await status(second, key) == 200
    await command("clients", "stop", "ci", *at)
    assert b"clients resume ci" in (await second.post(chat(), headers=bearer(key))).body
    assert (await command("clients", "stop", "nobody", *at))[0] == 2


async def test_the_commands_work_with_no_proxy(command, config, start, settings_for):
    config.write_text(yaml.safe_dump(settings_for(clients={"ci": {"key": "k"}})))
    assert "active" in (await command("clients", "list"))[1]  # before there is a store
    proxy = await start(clients={"ci": {"key": "k"}})  # on a port that the commands do not know
    await command("clients", "stop", "ci")
    assert json.loads((await command("clients", "list", "--json"))[1])["clients"][0]["stopped"]
    assert await status(proxy, "k") == 402


async def test_a_rotation_keeps_the_old_key_until_it_is_removed(command, config, monkeypatch):
    config.write_text('clients:\n  ci:\n    key: "${CI_KEY}"  # ours\n')
    assert "--another-key" in (await command("clients", "add", "ci"))[2]
    key = (await command("clients", "add", "ci", "--another-key"))[1].strip()
    monkeypatch.setenv("CI_KEY", "old")
    assert set(load(config).key_owners) == {hash_key("old"), hash_key(key)}
    await command("clients", "remove", "ci", "--old-keys")
    assert set(load(config).key_owners) == {hash_key(key)}
    assert "# ours" in config.read_text()


async def test_removing_a_client_never_opens_the_proxy(command, config):
    config.write_text("clients: {a: {key: k}, b: {key: j}}\n")
    assert [(await command("clients", "remove", name))[0] for name in "ab"] == [0, 2]
    assert list(load(config).clients) == ["b"]
    assert "anyone may call" in (await command("config", "unset", "clients"))[2]


@pytest.mark.parametrize(
    ("key", "before", "after"),
    [
        (
            "daily.tokens",
            "daily:\r\n  tokens: 5\r\n\r\n# Ours\r\nprofile: strict\r\n",
            "daily:\r\n\r\n# Ours\r\nprofile: strict\r\n",
        ),
        ("notify.at", "notify:\n  at:\n  - 0.5\n  mute: [] # x\n", "notify:\n  mute: [] # x\n"),
        ("daily.tokens", "daily: {tokens: 5, cost_usd: 1} # x\n", "daily: {cost_usd: 1}  # x\n"),
        ("prices.gpt-4.1", "prices:\n  gpt-4.1:\n    input: 1\n    output: 2\n", "prices:\n"),
        ("profile", "# Ours\nprofile: strict", "# Ours\n{}\n"),
        ("profile", "daily: {}\n", "daily: {}\n"),
    ],
)
async def test_unset_leaves_the_rest_as_it_was(command, config, key, before, after):
    config.write_bytes(before.encode())
    assert (await command("config", "unset", key))[0] == 0
    assert [line.split() for line in config.read_text().split("\n")] == [
        line.split() for line in after.split("\n")
    ]
    assert config.read_bytes().count(b"\r") == after.count("\r")


@pytest.mark.parametrize(
    ("key", "why"),
    [("daily.token", "did you mean"), ("clients.a.key", "is missing"), ("daily", "by hand")],
)
async def test_unset_refuses_what_would_break_the_file(command, config, key, why):
    config.write_text(text := "daily: &cap {tokens: 5}\nclients:\n  a: {key: k, daily: *cap}\n")
    assert why in (await command("config", "unset", key))[2]
    assert config.read_text() == text
