"""Calls that pass while the store is down are charged where they belong, once it is back."""

import sqlite3
from contextlib import closing, contextmanager

from llmguard_proxy.events import StoreHealed
from tests.support.chats import chat
from tests.support.proxies import eventually


@contextmanager
def locked(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


async def during_an_outage(proxy, tmp_path, session, headers):
    with locked(tmp_path):
        await proxy.post(chat(), session="first to notice", headers=key_of(headers))
        reply = await proxy.post(chat(), session=session, headers=headers)
    await eventually(lambda: any(isinstance(event, StoreHealed) for event in proxy.events))
    return reply


def key_of(headers):
    return {name: value for name, value in headers.items() if name == "Authorization"}


async def test_a_subagents_go_to_its_parent(start, tmp_path):
    proxy = await start()
    await proxy.post(chat(), session="parent")

    reply = await during_an_outage(proxy, tmp_path, "child", {"X-Agent-Parent-Session": "parent"})

    assert (reply.status, "X-Agent-Tokens-Used" in reply.headers) == (200, False)
    assert (await proxy.session("parent"))["tokens"]["total"] == 30


async def test_a_clients_never_go_to_anothers_session_or_day(start, tmp_path):
    clients = {"a": {"key": "a-key"}, "b": {"key": "b-key", "daily": {"tokens": 30}}}
    proxy, as_b = await start(clients=clients), {"Authorization": "Bearer b-key"}
    await proxy.post(chat(), session="bs", headers=as_b)

    await during_an_outage(proxy, tmp_path, "bs", {"Authorization": "Bearer a-key"})

    assert (await proxy.session("bs"))["calls"] == 1
    assert (await proxy.post(chat(), session="bs", headers=as_b)).status == 200
    assert (await proxy.admin("GET", "/summary")).json["today"]["tokens_used"] == 60
