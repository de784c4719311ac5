"""An upgrade keeps what an earlier release stored. `released/` has a store of each format."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from llmguard_proxy.store.interface import FORMAT
from tests.support.calls import begin, shows
from tests.support.chats import assistant, chat, repeats, user

RELEASED = Path(__file__).parent / "released"
SETTINGS = {
    "sessions": {"expire_after_days": None},
    "prices": {"gpt-4o": {"input": 1000, "output": 2000}},
}


async def test_todays_format_has_a_store_on_file(start, provider, tmp_path):
    """Writes the missing one, for the next commit. A released one is never made again."""
    file = RELEASED / f"format-{FORMAT}.sqlite"
    if file.exists():
        return
    proxy = await start(**SETTINGS)
    provider.script = [{"id": "resp_1", "output": [], "usage": {"input_tokens": 9}}]
    await proxy.post({"model": "gpt-4o", "input": "kept"}, "/v1/responses", session="kept")
    await proxy.post(chat(prompt="unnamed"))
    for times in range(7):
        await begin(proxy, chat(*repeats(times)), "looping")
    await begin(proxy, session="stopped")
    await proxy.admin("POST", "/sessions/stopped/stop")
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("VACUUM INTO ?", [str(file)])
    pytest.fail(f"{file.name} was missing, and has been written: commit it")


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
async def test_spend_stops_notes_and_evidence_carry_over(start, provider, tmp_path, number):
    shutil.copy(RELEASED / f"format-{number}.sqlite", tmp_path / "store.db")
    proxy = await start(**SETTINGS)

    await shows(proxy, "looping", calls=7, tokens_used=105, cost_usd=0.14)
    listed = (await proxy.admin("GET", "/sessions")).json["sessions"]
    stopped, looping, unnamed, kept = (session["id"] for session in listed)
    assert (stopped, looping, kept) == ("stopped", "looping", "kept")
    assert (await begin(proxy, session="stopped")).reason == "operator"

    assert (await begin(proxy, chat(*repeats(7)), "looping")).guard == "warned"
    assert provider.received[0].body.count(b"[llmguard]") == 3  # two of them were stored
    assert (await begin(proxy, chat(*repeats(8)), "looping")).guard == "stopped"

    going_on = await proxy.post(chat(assistant("done"), user("more"), prompt="unnamed"))
    chained = {"model": "gpt-4o", "input": "more", "previous_response_id": "resp_1"}
    assert going_on.headers["X-Agent-Session"] == unnamed
    assert (await proxy.post(chained, "/v1/responses")).headers["X-Agent-Session"] == kept
