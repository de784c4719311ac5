"""A store of format 1 is migrated once, whole or not at all, and only by a proxy."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from io import BytesIO
from pathlib import Path

import pytest
from redis import Redis

from llmguard_proxy.store import format_1, open_store
from llmguard_proxy.store.interface import FORMAT
from tests.admin.test_offline import no_proxy, own_settings, sessions  # noqa: F401
from tests.admin.test_spend import rows, spend
from tests.store.released_sessions import SETTINGS
from tests.store.test_released import DAY, as_if_just_written
from tests.store.write_released import redis_commands
from tests.support import program
from tests.support.calls import begin

RELEASE = "13d99e1"
SPENT = {"tokens": 417, "cost_usd": 0.547}  # today, in the released stores

# Dies when SQLite has made the ledger and its rows, and is about to mark the file.
KILLED = """
import asyncio, signal, sqlite3, sys
from llmguard_proxy.store import open_store
def connect(*args, connect=sqlite3.connect, **options):
    db = connect(*args, **options)
    db.set_trace_callback(lambda sql: "user_version =" in sql and signal.raise_signal(9))
    return db
sqlite3.connect = connect
asyncio.run(open_store(sys.argv[1]))
"""


def fill(url, **counters):
    """Write the released store, with further counters of today."""
    kind, now = "redis" if "://" in url else "sqlite", time.time()
    _, commands = as_if_just_written(f"format-1.{kind}.jsonl", now)
    more = {f"d:{int(now // DAY)}:{key.replace('_', ':')}": n for key, n in counters.items()}
    if kind == "redis":
        with Redis.from_url(url) as db:
            for command in [*commands, *(["SET", f"llmguard:record:{k}", more[k]] for k in more)]:
                db.execute_command(*command)
    else:
        with closing(sqlite3.connect(url)) as db, db:
            for statement, *values in commands:
                db.execute(statement, values)
            db.executemany("INSERT INTO records VALUES (?, 1e999, ?)", more.items())
    return url


def contents(url):
    if "://" in url:
        return [each[:3] if each[0] == "SET" else each for each in redis_commands(url)]  # no TTLs
    with closing(sqlite3.connect(url)) as db:
        return [*db.execute("PRAGMA user_version"), *db.iterdump()]


async def test_todays_spend_is_in_the_ledger_once_however_many_open_it(start, store_url):
    settings = SETTINGS | {"store": {"url": fill(store_url)}}
    await asyncio.gather(start(**settings), start(**settings))

    [row] = await rows(await start(**settings))
    assert row.items() >= SPENT.items()


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Asia/Kathmandu", "Pacific/Pago_Pago"])
async def test_it_keeps_its_clients_and_is_todays_in_any_zone(start, store_url, zone):
    url = fill(store_url, tokens_ci=17, cost_ci=47 * 10**9)
    clients = {"ci": {"key": "the-key-of-ci", "team": "ops"}, "idle": {"key": "another-key"}}
    proxy = await start(store={"url": url}, clients=clients, timezone=zone)

    found = await rows(proxy, "client,team")
    assert [(row["client"], row["team"], row["tokens"], row["cost_usd"]) for row in found] == [
        (None, None, 400, 0.5),
        ("ci", "ops", 17, 0.047),
    ]


async def test_it_counts_towards_the_month(start, store_url):
    proxy = await start(store={"url": fill(store_url)}, monthly={"tokens": SPENT["tokens"]})
    assert (await begin(proxy, session="new")).reason == "monthly_budget"


@pytest.mark.slow
async def test_commands_that_read_leave_it_as_it_is(store_url):
    before = contents(fill(store_url))
    own_settings(store={"url": store_url})

    status, out = await sessions("list")
    assert (status, "looping" in out) == (0, True)
    status, out = await spend()
    assert (status, "`serve` or `run` adds one" in out) == (2, True)
    assert contents(store_url) == before


async def test_a_migration_of_sqlite_that_is_killed_half_way_loses_nothing(start, tmp_path):
    before = contents(url := fill(str(tmp_path / "store.db")))
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, url)

    assert await process.wait() == -signal.SIGKILL
    assert contents(url) == before
    assert (await rows(await start()))[0].items() >= SPENT.items()


async def test_a_migration_of_redis_that_is_cut_off_is_made_later(start, redis, monkeypatch):
    def cut_off(*arguments):
        monkeypatch.setattr(format_1, "migration", migration)
        redis.command("CLIENT", "KILL", "TYPE", "normal")
        return migration(*arguments)

    migration = format_1.migration
    monkeypatch.setattr(format_1, "migration", cut_off)
    store = await open_store(fill(redis.url))
    assert redis.command("GET", "llmguard:format") == b"1"
    assert redis.command("KEYS", "llmguard:ledger:*") == []

    await store.count()
    await store.close()
    assert redis.command("GET", "llmguard:format") == b"%d" % FORMAT
    assert (await rows(await start(store={"url": redis.url})))[0].items() >= SPENT.items()


@pytest.mark.slow
async def test_the_released_program_refuses_a_migrated_store(store_url, tmp_path, settings_for):
    command = [
        program("git"),
        "-C",
        Path(__file__).parents[2],
        "archive",
        RELEASE,
        "llmguard_proxy",
    ]
    archive = await asyncio.to_thread(subprocess.run, command, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout does not have the release's commit")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(tmp_path)
    await (await open_store(fill(store_url))).close()
    (tmp_path / "old.yaml").write_text(json.dumps(settings_for(store={"url": store_url})))

    serve = [sys.executable, "-m", "llmguard_proxy", "serve", "--config", "old.yaml"]
    old = await asyncio.to_thread(subprocess.run, serve, capture_output=True, timeout=30)
    assert (old.returncode, b"newer llmguard-proxy" in old.stderr) == (2, True)
