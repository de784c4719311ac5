"""Limits in dollars, for models that the list does not have."""

import asyncio
import re
import sys
from pathlib import Path

import pytest
from rich.console import Console

from llmguard_proxy.admin import tables
from llmguard_proxy.config.load import load
from llmguard_proxy.domain import Part, Usage, picodollars
from llmguard_proxy.events import Noticed
from llmguard_proxy.pricing import listed, price_call
from llmguard_proxy.reporting.wording import sentences
from tests.support.chats import chat
from tests.support.provider import completion
from tests.support.proxies import eventually

CAPPED = {"session_cost_usd": 5}


def listing(session):
    console = Console(width=200, record=True)
    console.print(tables.session_list([session]))
    return console.export_text()


async def test_a_newer_model_runs_under_a_cap_and_is_marked(start, provider):
    provider.default = completion(tokens=(600_000, 0), model="claude-opus-19")
    proxy = await start(limits=CAPPED)

    replies = [await proxy.post(chat(model="claude-opus-19"), session="s") for _ in range(3)]

    session = await proxy.session("s")
    assert [reply.status for reply in replies] == [200, 200, 402]
    assert (session["cost_usd"], session["cost_estimated"]) == (6, True)
    assert "$6.00 (estimated)" in listing(session)


@pytest.mark.parametrize("model", ["deepseek-r1:8b", "home-made"])
async def test_a_free_upstream_costs_tokens_and_no_dollars(start, provider, model):
    provider.default = {"model": model, "done": True, "prompt_eval_count": 10, "eval_count": 5}
    proxy = await start(limits=CAPPED, upstreams={"openai": {"free": True}})

    reply = await proxy.post(chat(model=model, stream=False), "/api/chat", session="s")

    session = await proxy.session("s")
    assert (reply.status, session["cost_usd"], session["tokens_used"]) == (200, 0, 15)


@pytest.mark.parametrize("reported", [{}, {"cost": 0.000075}], ids=["model", "cost"])
async def test_a_name_that_an_answer_has_priced_runs_under_a_cap(start, provider, reported):
    provider.default = completion(model="alias" if reported else "gpt-4o")
    provider.default["usage"] |= reported
    proxy = await start(profiles={"capped": {"limits": CAPPED}})
    await proxy.post(chat(model="alias"), session="first")

    reply = await proxy.post(
        chat(model="alias"), session="s", headers={"X-Agent-Profile": "capped"}
    )

    assert (reply.status, (await proxy.session("s"))["cost_usd"]) == (200, 0.000075)


async def test_a_deployment_is_let_through_until_an_answer_has_no_price(
    start, provider, monkeypatch
):
    monkeypatch.setattr(listed, "is_priced_by_answer", lambda url: True)  # as at Azure's host
    provider.script = [completion(), completion(model="home-made")]
    proxy = await start(limits=CAPPED)

    replies = [await proxy.post(chat(model="prod", prompt=str(n)), session="s") for n in range(3)]

    assert [reply.status for reply in replies] == [200, 200, 402]


async def test_one_unpriced_call_does_not_hide_the_others(start, provider):
    provider.script = [completion(tokens=(1_000_000, 0)), completion(model="home-made")]
    proxy = await start()

    for model in ("gpt-4o", "home-made"):
        await proxy.post(chat(model=model), session="s")

    session = await proxy.session("s")
    assert (session["cost_usd"], session["priced_cost_usd"]) == (None, 2.5)
    assert "$2.50 (partial)" in listing(session)


async def test_the_refusal_is_called_what_it_is(start):
    proxy = await start(daily={"cost_usd": 5})

    reply = await proxy.post(chat(model="home-made"), session="s")

    await eventually(lambda: any(isinstance(event, Noticed) for event in proxy.events))
    [notice] = [event for event in proxy.events if isinstance(event, Noticed)]
    session = await proxy.session("s")
    [entry] = (await proxy.admin("GET", "/sessions/s/timeline")).json["timeline"]
    assert (reply.reason, notice.reason, session["reason"]) == ("daily_budget",) * 3
    assert (session["unpriced_model"], entry["unpriced"]) == ("home-made", True)
    assert sentences(notice)[0] == "Session s was stopped by a model with no price."
    assert "stopped: no price" in listing(session)


@pytest.mark.parametrize(
    "model", ["org/home-1.5:8b", 'it\'s `a` "b" $(c) ${D} [1m]*\n\\ ', "<<", "x.input", "模型:"]
)
@pytest.mark.slow
async def test_the_line_to_paste_prices_the_model(start, tmp_path, model):
    proxy = await start(limits=CAPPED)
    reply = await proxy.post(chat(model=model), session="s")
    line = re.search("run `(llmguard-proxy config set [^`]+)`", reply.json["error"]["message"])[1]
    (file := tmp_path / "config.yaml").write_text("")

    shell = await asyncio.create_subprocess_shell(line, env={"PATH": Path(sys.executable).parent})

    assert await shell.wait() == 0
    prices = load(file, []).prices
    assert price_call([Part(Usage(input=10**6))], [model], "", prices, 0).cost == picodollars(5)
    assert price_call([Part()], ["another"], "", prices, 0) is None
