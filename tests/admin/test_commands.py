import asyncio
import json
import shlex
import socket

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.config import places
from tests.support.chats import chat, repeats, work
from tests.support.proxies import ADMIN_TOKEN


@pytest.fixture
def command(capsys):
    """Runs `sessions …`, and gives its exit code and all that it printed."""

    def run(*words):
        try:
            code = main(["sessions", *words])
        except SystemExit as refused:
            code = refused.code
        return code, "".join(capsys.readouterr())

    return lambda *words: asyncio.to_thread(run, *words)


@pytest.fixture
async def proxy(start, monkeypatch):
    """A proxy that the commands find by themselves."""
    started = await start(limits={"session_tokens": 1000})
    monkeypatch.setenv("LLMGUARD_ADMIN__TOKEN", ADMIN_TOKEN)
    with places.record_address(started.url):
        yield started


async def test_a_served_proxy_and_its_token_are_found_unaided(
    serve, command, provider, monkeypatch
):
    served = await serve(admin={"token": None})
    await served.post(chat(), session="nightly")
    provider.received.clear()
    monkeypatch.setenv("http_proxy", provider.url)

    code, listed = await command("list")
    _, link = await command("console")

    assert code == 0
    assert listed.splitlines()[1].split()[:3] == ["nightly", "active", "15"]
    token = (places.state_folder() / "admin-token").read_text().strip()
    assert link == f"{served.url}/admin/#token={token}\n"
    assert provider.received == []


async def test_stop_resume_and_unlimited(proxy, command):
    await proxy.post(chat(), session="..")

    assert (await command("stop", ".."))[0] == 0
    assert (await proxy.post(chat(*work(1)), session="..")).reason == "operator"

    _, said = await command("resume", "..", "--add-tokens", "15,000")
    assert "cannot restart an agent that has ended" in said
    assert (
        json.loads((await command("show", "..", "--json"))[1])["limits"]["session_tokens"] == 16000
    )

    for word, chosen in {"on": True, "off": False, "default": None}.items():
        _, printed = await command("unlimited", "..", word, "--json")
        assert json.loads(printed)["unlimited_by_operator"] is chosen


async def test_show_says_why_a_session_stopped(proxy, command):
    for times in range(9):
        await proxy.post(chat(*repeats(times)), session="job")

    _, shown = await command("show", "job")

    assert "stopped: loop" in shown and "120 of 1,000" in shown
    assert (await proxy.session("job"))["finding"] in shown
    assert shown.count("repeat; warned") == 3


async def test_show_labels_the_timelines_tokens_as_a_running_total(proxy, command):
    for times in range(3):
        await proxy.post(chat(*repeats(times)), session="job")

    *_, heading, first, second, third = (await command("show", "job"))[1].splitlines()

    end = heading.index("Tokens so far") + len("Tokens so far")
    assert [row[end - 3 : end] for row in (first, second, third)] == [" 15", " 30", " 45"]


async def test_list_filters_and_pages(proxy, command):
    for name in ("a-1", "b-1", "a-2", "a-3"):
        await proxy.post(chat(), session=name)

    first = json.loads((await command("list", "--search", "a-", "--limit", "2", "--json"))[1])
    _, rest = await command("list", "--search", "a-", "--cursor", first["next"])

    assert [session["id"] for session in first["sessions"]] == ["a-3", "a-2"]
    assert [line.split()[0] for line in rest.splitlines()] == ["Session", "a-1"]
    assert await command("list", "--state", "stopped") == (0, "No sessions found.\n")


@pytest.mark.parametrize("terminal", ["0", "1"])
async def test_names_stay_text(proxy, command, provider, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("COLUMNS", "200")
    name = "[/bold] :smile:"
    call = {"id": "1", "type": "function", "function": {"name": "\x1b[2J", "arguments": "{}"}}
    provider.default["choices"][0]["message"]["tool_calls"] = [call]
    await proxy.post(chat(), session=name)

    _, listed = await command("list")
    _, shown = await command("show", name)

    assert name in listed and name in shown
    assert r"\x1b[2J" in shown and "\x1b[2J" not in shown


async def test_each_fault_gets_one_sentence(proxy, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        faults = {
            ("show", "nope"): "No session has this id",
            ("list", "--token", "wrong-é"): "refused the admin token",
            ("list", "--url", f"http://127.0.0.1:{closed.getsockname()[1]}"): "no proxy answers",
            ("list", "--url", "localhost:1"): "starts with http://",
            ("list", "--cursor", "x"): "cursor",
            ("resume", "job", "--add-tokens", "lots"): "must be a number",
        }
        for words, expected in faults.items():
            code, said = await command(*words)
            assert code == 2 and expected in said.splitlines()[-1], words


async def test_a_base_url_given_by_mistake_does_not_relay_the_token(proxy, command, provider):
    code, said = await command("list", "--url", proxy.url + "/v1")

    assert code == 2 and "has no admin API" in said
    assert not any("Authorization" in received.headers for received in provider.received)
    assert (await command("list", "--url", proxy.url + "/admin/#state=stopped"))[0] == 0


async def test_the_token_made_here_goes_to_no_other_host(start, command, monkeypatch):
    other = await start()
    monkeypatch.setattr("llmguard_proxy.admin.client.LOOPBACK", ())  # so that it counts as remote

    code, said = await command("list", "--url", other.url)

    assert code == 2 and "needs --token" in said
    assert (await command("list", "--url", other.url, "--token", ADMIN_TOKEN))[0] == 0


async def test_the_command_that_a_stop_suggests_lifts_it(start, command):
    proxy = await start(
        limits={"session_cost_usd": 1}, prices={"gpt-4o": {"input": 200_000, "output": 0}}
    )
    name = "-it's $HOME"
    for steps in range(2):
        await proxy.post(chat(*work(steps)), session=name)
    suggested = (await proxy.session(name))["way_on"].split("`")[1]
    _, _, action, *rest = shlex.split(suggested.replace("USD", "2.50"))

    await command(action, "--url", proxy.url, "--token", ADMIN_TOKEN, *rest)

    session = await proxy.session(name)
    assert (session["state"], session["limits"]["session_cost_usd"]) == ("active", 3.5)
