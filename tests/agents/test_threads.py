"""Subagents, title requests and compaction, in every API."""

import pytest

from tests.support.agents import CARRYING, LOOP, Chat, Gemini, Messages, Responses, guards

SUMMARY_REQUEST = (
    "Your task is to create a detailed summary of the conversation so far, "
    "so that the work can go on in a new context."
)
SUMMARY = (
    "This session is being continued from a previous conversation that ran out of context. "
    "The task was: test loop"
)
JOB = {"X-Agent-Session": "job"}


def ours(depth):
    parent = {"X-Agent-Parent-Session": f"job{depth - 1 or ''}"} if depth else {}
    return {"X-Agent-Session": f"job{depth or ''}", **parent}


def opencode(depth):
    parent = {"x-parent-session-id": f"job{depth - 1 or ''}"} if depth else {}
    return {"x-session-id": f"job{depth or ''}", **parent}


def claude_code(depth):
    subagent = {"x-claude-code-agent-id": f"agent{depth}"} if depth else {}
    return {"x-claude-code-session-id": "job", **subagent}


def codex(depth):
    subagent = {"x-codex-parent-thread-id": f"t{depth - 1}", "x-openai-subagent": "collab_spawn"}
    return {"session-id": "job", "thread-id": f"t{depth}", **(subagent if depth else {})}


# Each way of naming a subagent, in the API that goes with it.
every_family = pytest.mark.parametrize(
    ("agent", "family"),
    [(Gemini, ours), (Chat, opencode), (Messages, claude_code), (Responses, codex)],
)


@pytest.fixture(params=CARRYING)
def agent(request):
    return request.param


@every_family
async def test_subagents_at_any_depth_spend_the_budget_of_the_parents_profile(proxy, agent, family):
    parent = agent(proxy, "test budget 3000", headers={**family(0), "X-Agent-Profile": "strict"})
    steps = [await parent.step()]
    for depth in range(1, 6):
        steps.append(await agent(proxy, "test budget 3000", headers=family(depth)).step())
    steps.append(await parent.step())

    assert {step.session for step in steps} == {"job"}
    assert [step.guard == "stopped" for step in steps] == [False] * 5 + [True] * 2
    assert (await proxy.session("job"))["tokens"]["total"] == 15_000


@every_family
async def test_a_subagent_inherits_unlimited_and_cannot_change_it(proxy, agent, family):
    await agent(proxy, "hello", headers={**family(0), "X-Agent-Unlimited": "true"}).step()
    await agent(proxy, "hello", headers={**family(1), "X-Agent-Unlimited": "false"}).step()

    assert guards(await agent(proxy, "test loop", headers=family(2)).run(10)) == ["unlimited"] * 10


@every_family
async def test_a_subagent_has_its_own_evidence_though_it_makes_the_same_calls(proxy, agent, family):
    parent, child = (agent(proxy, "test loop", headers=family(depth)) for depth in (0, 1))

    turns = [(await parent.step(), await child.step()) for _ in LOOP]

    assert [guards(steps) for steps in zip(*turns, strict=True)] == [LOOP, LOOP]


async def test_a_subagent_has_its_own_steps(start, strict, agent):
    proxy = await start(upstream=strict.url, limits={"run_steps": 4, "nudge_at": []})
    parent = agent(proxy, "test steps", headers=ours(0))
    begun = await parent.run(2)

    child = await agent(proxy, "test steps", headers=ours(1)).run()

    expected = ["ok", "ok", "ok", "warned", "stopped"]
    assert guards(child) == guards([*begun, *await parent.run()]) == expected


async def test_a_stopped_subagent_is_told_no_way_round_and_its_parent_goes_on(proxy, agent):
    parent = agent(proxy, "test healthy 2", headers=ours(0))
    await parent.step()

    stop = (await agent(proxy, "test loop", headers=ours(1)).run())[-1]

    assert stop.guard == "stopped"
    assert not any(way in stop.text.lower() for way in ("unlimited", "loops.", "llmguard-proxy "))
    assert guards(await parent.run()) == ["ok", "ok"]


async def test_a_parent_that_keeps_respawning_a_stopped_subagent_is_stopped(proxy, agent):
    parent, reports, steps = agent(proxy, "test loop", headers=claude_code(0)), [], []
    parent.run_tool = lambda command: reports[-1]
    for number in range(1, len(LOOP) + 1):
        stop = (await agent(proxy, "test loop", headers=claude_code(number)).run())[-1]
        reports.append(stop.text)
        steps.append(await parent.step())

    assert guards(steps) == LOOP


async def test_title_requests_disturb_no_loop(proxy, agent):
    worker, steps = agent(proxy, "test loop", headers=JOB), []
    for _ in range(3):
        title = agent(proxy, "Write a title for: test loop", headers=JOB, system="You name chats.")
        title.has_tools = False
        assert (await title.step()).guard == "ok"
        steps += await worker.run(3)

    assert guards(steps) == LOOP


async def compacted(worker, agent):
    """As the CLIs do it: ask for a summary, then begin a new history from it."""
    summary = await worker.fork().say(SUMMARY_REQUEST).step()
    assert (summary.reply.status, summary.guard) == (200, "ok"), summary.text
    return agent(worker.proxy, SUMMARY, headers=worker.headers)


@pytest.fixture
def lenient(agent):
    """Mistral takes no user message after a result, so no client of it compacts in mid-run."""
    return type(agent.__name__, (agent,), {"model": "gpt-4.1"})


async def test_compaction_resets_no_loop(proxy, strict, lenient):
    worker = lenient(proxy, "test loop", headers=JOB)
    steps = await worker.run(4)

    steps += await (await compacted(worker, lenient)).run()

    # The first call after compaction may be a fair rereading, and is not counted.
    assert steps[-1].guard == "stopped"
    assert sum(bool(step.command) for step in steps) in (8, 9)


async def test_compaction_is_no_step_and_resets_no_count_of_them(start, strict, lenient):
    proxy = await start(upstream=strict.url, limits={"run_steps": 4, "nudge_at": []})
    worker = lenient(proxy, "test loop", headers=JOB)
    steps = await worker.run(2)

    steps += await (await compacted(worker, lenient)).run()

    assert guards(steps) == ["ok", "ok", "ok", "warned", "stopped"]


async def test_notes_that_compaction_removed_are_not_put_back(proxy, strict, lenient):
    worker = lenient(proxy, "test loop", headers=JOB)
    assert guards(await worker.run(6)) == LOOP[:6]
    await worker.fork().say(SUMMARY_REQUEST).step()
    assert "[llmguard]" in str(strict.asked[-1].body)

    fresh = lenient(proxy, SUMMARY.replace("test loop", "test healthy 8"), headers=JOB)
    steps = await fresh.run()

    assert guards(steps)[1:] == ["ok"] * 8
    assert str(strict.asked[-1].body).count("[llmguard]") == guards(steps).count("warned")


async def test_a_stop_is_never_taken_for_a_summary(start, strict, lenient):
    proxy = await start(upstream=strict.url, limits={"session_tokens": 1000})
    worker = lenient(proxy, "test budget", headers=JOB)
    await worker.step()

    step = await worker.say(SUMMARY_REQUEST).step()

    assert (step.reply.status, step.reply.reason) == (402, "token_budget")
