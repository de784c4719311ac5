"""What every store must do. Each test runs on SQLite and on Redis."""

import asyncio
import math
import sys

import pytest

from llmguard_proxy.store.interface import Change, Listing

DAY = 86_400


@pytest.fixture
async def store(store_url, opened):
    return await opened(store_url)


async def list_all(store, *listings, keep=DAY):
    for listing in listings:
        assert await store.commit(Change(keep, listing=listing))


async def test_records_come_back_as_written_in_the_order_asked(store):
    records = {"a": b"\x00\xff", "A": b"", "é 🙂'\"%*\n\0x": b"007", "big": b"x" * 2**20}
    assert await store.commit(Change(DAY, put=records))

    assert await store.read(["missing", *records, "a"]) == [None, *records.values(), b"\x00\xff"]
    assert await store.read([]) == []


async def test_a_record_is_replaced_or_deleted(store):
    await store.commit(Change(DAY, put={"a": b"1", "b": b"1"}))
    await store.commit(Change(DAY, put={"a": b"2", "b": None, "never there": None}))

    assert await store.read(["a", "b", "never there"]) == [b"2", None, None]


@pytest.mark.parametrize(
    "expect", [{"a": b"2"}, {"a": None}, {"b": b""}, {"empty": None}, {"a": b"1", "b": b"1"}]
)
async def test_nothing_is_written_if_an_expected_value_has_moved(store, expect):
    await store.commit(Change(DAY, put={"a": b"1", "empty": b""}))
    writes = {"put": {"a": None, "c": b"1"}, "add": {"n": 1}, "listing": Listing("s", "active", 1)}

    assert not await store.commit(Change(DAY, expect, **writes))
    assert await store.read(["a", "c", "n"]) == [b"1", None, None]
    assert await store.recent(None, None, 9) == []

    assert await store.commit(Change(DAY, {"a": b"1", "b": None, "empty": b""}, **writes))
    assert await store.read(["a", "c", "n"]) == [None, b"1", b"1"]


async def test_counters_are_exact_to_64_bits_and_can_be_expected(store):
    for amount in (2**62, 3, -2):
        await store.commit(Change(DAY, add={"n": amount, "zero": 0}))

    assert await store.read(["n", "zero"]) == [b"%d" % (2**62 + 1), b"0"]
    assert await store.commit(Change(DAY, expect={"zero": b"0"}))


async def test_a_counter_stays_at_its_largest_and_the_rest_is_written(store):
    for amount in (2**63 - 2, 5, 10**30):
        assert await store.commit(Change(DAY, add={"n": amount, "fresh": 10**30, "calls": 1}))

    assert await store.read(["n", "fresh", "calls"]) == [b"%d" % (2**63 - 1)] * 2 + [b"3"]


async def test_thousands_of_keys_are_written_and_read_at_once(store):
    records = {f"key {n}": b"%d" % n for n in range(9000)}
    await store.commit(Change(DAY, put=records))

    assert await store.read(list(records)) == list(records.values())


async def test_what_has_expired_is_absent_before_any_sweep(store):
    await store.commit(Change(0.05, {}, {"a": b"1"}, {"n": 5}, Listing("s", "active", 1)))
    await asyncio.sleep(0.07)

    assert await store.read(["a", "n"]) == [None, b"5"]  # a counter lasts its day
    assert await store.recent(None, None, 9) == []
    assert await store.count() == {"active": 0, "stopped": 0}
    assert not await store.commit(Change(DAY, expect={"a": b"1"}))
    assert await store.commit(Change(DAY, expect={"a": None}))


@pytest.mark.parametrize("keep", [DAY, 1e300, math.inf])
async def test_a_write_renews_what_it_writes(store, keep):
    listing = Listing("s", "active", 1)
    for seconds in (0.3, keep):
        await store.commit(Change(seconds, {}, {"a": b"1"}, {"n": 1}, listing))
    await asyncio.sleep(0.32)
    await store.sweep()

    assert await store.read(["a", "n"]) == [b"1", b"2"]
    assert await store.recent(None, None, 9) == [listing]


async def test_sessions_are_listed_newest_first_by_state_and_page(store):
    now = 1_798_207_466_000_001
    a, b, c, d = (
        Listing(name, "stopped" if name in "bд" else "active", now + number)
        for number, name in enumerate("abcд")
    )
    await list_all(store, c, a, d, b)

    assert await store.recent(None, None, 3) == [d, c, b]
    assert await store.recent(None, b.seen, 3) == [a]
    assert await store.recent("stopped", None, 3) == [d, b]
    assert await store.recent("active", d.seen, 1) == [c]
    assert await store.count() == {"active": 2, "stopped": 2}


async def test_a_session_has_one_place_in_the_list(store):
    await list_all(store, Listing("s", "active", 1), Listing("s", "stopped", 2))

    assert await store.recent(None, None, 9) == [Listing("s", "stopped", 2)]
    assert await store.count() == {"active": 0, "stopped": 1}


async def test_a_store_opened_again_has_its_records(store_url, opened):
    first = await opened(store_url)
    await first.commit(Change(DAY, put={"a": b"1"}))
    await first.close()

    assert await (await opened(store_url)).read(["a"]) == [b"1"]


async def test_a_burst_of_calls_all_succeed(store):
    async def call(key):
        [before] = await store.read([key])
        return await store.commit(Change(DAY, {key: before}, {key: b"1"}, {"calls": 1}))

    assert all(await asyncio.gather(*(call(f"session {n}") for n in range(1000))))
    assert await store.read(["calls"]) == [b"1000"]


RIVAL = """
import asyncio, sys
from llmguard_proxy.store import open_store
from llmguard_proxy.store.interface import Change

async def main():
    print(flush=True)
    input()
    store = await open_store(sys.argv[1])
    done = 0
    while done < 300:
        [value] = await store.read(["n"])
        change = Change(60, {"n": value}, {"n": b"%d" % (int(value or 0) + 1)}, {"commits": 1})
        done += await store.commit(change)
    await store.close()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_processes_that_create_and_use_a_store_at_once_lose_no_update(store_url, opened):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    command = [sys.executable, "-c", RIVAL, store_url]
    rivals = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(2)]
    for rival in rivals:
        await rival.stdout.readline()
    await asyncio.gather(*(rival.communicate(b"\n") for rival in rivals))

    assert [rival.returncode for rival in rivals] == [0, 0]
    assert await (await opened(store_url)).read(["n", "commits"]) == [b"600", b"600"]
