"""Whole runs in every API, by agents that name no session."""

import asyncio

import pytest

from tests.support.agents import CARRYING, KEEPING, LOOP, guards

every_agent = pytest.mark.parametrize("agent", CARRYING + KEEPING)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def sessions(steps):
    return {step.session for step in steps}


@every_agent
@streamed_or_not
async def test_a_loop_is_stopped_after_eight_calls_wherever_the_history_is(
    proxy, strict, agent, stream
):
    steps = await agent(proxy, "test loop", stream=stream).run()

    assert guards(steps) == LOOP
    assert steps[-1].text.startswith("[llmguard]")
    # An invented answer could not be built on where the provider keeps the history.
    assert steps[-1].reply.status == (402 if agent in KEEPING else 200)
    [name] = sessions(steps)
    session = await proxy.session(name)
    assert (session["state"], session["reason"]) == ("stopped", "loop")
    assert (session["calls"], session["tokens"]["total"]) == (8, strict.bill.total)


@every_agent
@streamed_or_not
async def test_two_runs_of_one_prompt_at_one_moment_are_two_sessions(proxy, agent, stream):
    runs = await asyncio.gather(*(agent(proxy, "test loop", stream=stream).run() for _ in "ab"))

    assert [guards(steps) for steps in runs] == [LOOP, LOOP]
    [first], [second] = map(sessions, runs)
    assert first != second
    assert [(await proxy.session(name))["calls"] for name in (first, second)] == [8, 8]


@every_agent
async def test_a_healthy_run_is_left_alone(proxy, strict, agent):
    steps = await agent(proxy, "test healthy", stream=True).run()

    assert guards(steps) == ["ok"] * 41
    assert len(sessions(steps)) == 1
    assert not any("[llmguard]" in str(asked.body) for asked in strict.asked)


@every_agent
async def test_a_budget_spans_the_runs_of_a_conversation(start, strict, agent):
    proxy = await start(upstream=strict.url, limits={"session_tokens": 10_000})
    worker = agent(proxy, "test healthy 1")

    steps = [*await worker.run(), *await worker.say("test budget 2300").run()]

    assert guards(steps) == ["ok"] * 5 + ["warned", "warned", "stopped"]
    assert steps[-1].reply.reason == "token_budget"
    assert strict.refused == []


@every_agent
async def test_the_step_limit_counts_the_same(start, strict, agent):
    proxy = await start(upstream=strict.url, limits={"run_steps": 3, "nudge_at": []})

    steps = await agent(proxy, "test steps").run()

    assert guards(steps) == ["ok", "ok", "warned", "stopped"]
    assert steps[-1].reply.reason == "step_limit"


@every_agent
@streamed_or_not
async def test_after_a_stop_continue_works_and_no_invented_id_reaches_the_provider(
    proxy, strict, agent, stream
):
    worker = agent(proxy, "test loop", stream=stream)
    stopped = await worker.run()

    step = await worker.say("continue").step()

    assert (step.reply.status, step.guard) == (200, "ok"), step.text
    assert step.session == stopped[0].session
    assert guards(await worker.say("test loop").run()) == LOOP


@pytest.mark.parametrize("agent", KEEPING)
async def test_a_kept_history_goes_on_after_a_stop_in_finish_mode(start, strict, agent):
    proxy = await start(upstream=strict.url, on_limit="finish")
    worker = agent(proxy, "test loop")
    stopped = await worker.run()
    assert stopped[-1].guard == "stopped"

    step = await worker.say("continue").step()

    assert (step.reply.status, step.guard) == (200, "ok"), step.text
    assert step.session == stopped[0].session


@every_agent
async def test_a_failing_provider_is_retried(proxy, agent):
    [step] = await agent(proxy, "test retry", stream=True).run()

    assert (step.reply.status, step.reply.headers["X-Agent-Retries"]) == (200, "2")


@pytest.mark.parametrize("agent", CARRYING)
async def test_what_a_client_stamps_on_each_result_hides_no_loop(proxy, agent):
    stamps = iter(range(1, 100))

    def stamped(command):
        n = next(stamps)
        return (
            f"Chunk ID: {n * 0x1A2B3 + 0xA0C0E0:06x}\nWall time: 0.{n * 37:04} seconds\n"
            "Process exited with code 0\nOutput:\nhello\n\n<system-reminder>\n"
            f"<total_tokens>{15_000_000 - n * 86} tokens left</total_tokens>\n</system-reminder>"
        )

    worker = agent(proxy, "test loop")
    worker.run_tool = stamped

    assert guards(await worker.run()) == LOOP
