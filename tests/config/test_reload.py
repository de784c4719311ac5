"""Watching the file, with real files and signals."""

import asyncio
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.config import reload
from llmguard_proxy.config.load import find_file, load
from llmguard_proxy.events import Faulted
from tests.support.proxies import eventually

FILE = Path("config.yaml")


def write(text):
    FILE.write_text(text)


def steps(limit):
    return f"limits: {{run_steps: {limit}}}\n"


@pytest.fixture
async def watching(monkeypatch):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.005)
    tasks = []

    async def begin(file=FILE, current=None, apply=None):
        seen = SimpleNamespace(applied=[], events=[])
        arguments = current or load(file), apply or seen.applied.append, seen.events.append
        tasks.append(asyncio.create_task(reload.watch(file, _loader(file), *arguments)))
        await asyncio.sleep(0)
        return seen

    yield begin
    for task in tasks:
        assert task.cancel()
    await asyncio.wait(tasks)


def _loader(file):
    return lambda: load(find_file(file))


async def applied_steps(seen):
    return [settings.limits.run_steps for settings in await eventually(lambda: seen.applied)]


def save_in_place():
    write(steps(2))


def save_by_rename():
    Path("draft").write_text(steps(2))
    Path("draft").replace(FILE)


def save_as_kubernetes_does(limit=2):
    Path(f"..{limit}").mkdir()
    Path(f"..{limit}", FILE).write_text(steps(limit))
    Path("..data_tmp").symlink_to(f"..{limit}")
    Path("..data_tmp").replace("..data")
    if not FILE.exists():
        FILE.symlink_to("..data/config.yaml")


@pytest.mark.parametrize("save", [save_in_place, save_by_rename, save_as_kubernetes_does])
async def test_a_save_is_applied_and_announced(watching, save):
    save_as_kubernetes_does(1)
    seen = await watching()
    save()
    assert await applied_steps(seen) == [2]
    assert [event.text for event in seen.events] == ["Applied new settings: limits.run_steps."]


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("{}", "clients: {a: {key: k}}", "clients.a (added)"),
        ("clients: {a: {key: k}, b: {key: l}}", "clients: {a: {key: k}}", "clients.b (removed)"),
        ("clients: {a: {key: k}}", "clients: {a: {key: l}}", "clients.a.key"),
        ("{}", "upstreams: {own: {base_url: 'http://127.0.0.1:1'}}", "upstreams.own (added)"),
        ("{}", "prices: {m: {input: 1, output: 2}}", "prices.m (added)"),
        ("{}", "profiles: {same: {}}", "profiles.same (added)"),
    ],
)
async def test_a_named_entry_is_announced_without_its_defaults(watching, before, after, said):
    write(before)
    seen = await watching()
    write(after)
    await eventually(lambda: seen.applied)
    assert [event.text for event in seen.events] == [f"Applied new settings: {said}."]


async def test_sighup_reads_the_settings_again(watching, monkeypatch):
    seen = await watching(None)
    monkeypatch.setenv("LLMGUARD_LIMITS__RUN_STEPS", "2")
    signal.raise_signal(signal.SIGHUP)
    assert await applied_steps(seen) == [2]


async def test_a_file_made_after_the_start_is_picked_up(watching):
    seen = await watching(None)
    assert main(["config", "set", "limits.run_steps", "2"]) == 0
    assert await applied_steps(seen) == [2]


async def test_a_save_while_the_proxy_starts_is_not_missed(watching):
    write(steps(2))
    assert await applied_steps(await watching(current=load(None))) == [2]


async def test_the_valid_beginning_of_a_slow_save_is_never_applied(watching):
    write(steps(1))
    seen = await watching()
    with FILE.open("w") as slowly:  # noqa: ASYNC230
        for line in [*["# a comment\n"] * 20, "on_limit: reject\n", steps(2)]:
            await asyncio.sleep(reload.POLL_SECONDS)
            print(line, end="", file=slowly, flush=True)
    assert await applied_steps(seen) == [2]
    assert len(seen.events) == 1


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda: write(steps("many")), "line 1: limits.run_steps must be a number"),
        (lambda: write("limits: {run"), "not valid YAML"),
        (lambda: write(""), "config.yaml is empty"),
        (lambda: write("# Settings for\n"), "config.yaml is empty"),
        (FILE.unlink, "cannot read config.yaml"),
    ],
)
async def test_a_bad_edit_keeps_the_old_settings_and_says_why_once(watching, edit, said):
    write(steps(1))
    seen = await watching()
    edit()
    await eventually(lambda: seen.events)
    await asyncio.sleep(10 * reload.POLL_SECONDS)
    event, notice = seen.events
    assert notice.type == "settings.refused" and said in notice.finding
    assert (event.level, seen.applied) == ("error", [])
    assert event.text.startswith("Kept the old settings: ")
    assert said in event.text
    save_in_place()
    assert await applied_steps(seen) == [2]


async def test_what_needs_a_restart_says_so_and_keeps_its_value(watching):
    write(steps(1))
    seen = await watching()
    write(
        "listen: {host: '::1', port: 1, max_calls: 9}\nstore: {url: other.db}\n"
        "traces: {endpoint: 'http://127.0.0.1:1', headers: {x-key: planted}}\n"
    )
    (settings,) = await eventually(lambda: seen.applied)
    assert settings == load(None, [("listen.max_calls", 9)])
    assert [event.text for event in seen.events if event.level == "warning"] == [
        f"{key} needs a restart to change."
        for key in ("listen.host", "listen.port", "store.url", "traces.endpoint", "traces.headers")
    ]


async def test_a_fault_in_applying_does_not_end_the_watch(watching):
    write(steps(1))
    seen = await watching(apply=lambda settings: 1 / 0)
    save_in_place()
    (event,) = await eventually(lambda: seen.events)
    assert isinstance(event, Faulted)
