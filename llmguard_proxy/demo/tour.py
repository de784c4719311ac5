"""Plays each scene twice, through the proxy and straight to the provider, and tells what happened.

Nothing here is staged: notes are read from what the provider was sent, retries from the proxy's
events, and spending from the provider's bill.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from llmguard_proxy.demo.agent import Step
from llmguard_proxy.demo.provider import Mock
from llmguard_proxy.demo.scenes import CUT_OFF, Scene
from llmguard_proxy.demo.stage import Stage, set_stage
from llmguard_proxy.demo.story import Outcome, Story
from llmguard_proxy.domain import SIGNATURE, Usage
from llmguard_proxy.events import Event, Retried


class Meter(Struct):
    """A reading of the provider's bill."""

    calls: int
    bill: Usage


async def tour(scenes: Sequence[Scene], folder: Path, story: Story, port: int) -> None:
    def watch(event: Event) -> None:
        if isinstance(event, Retried):
            story.retry(event)

    async with set_stage(folder, watch, port=port) as stage:
        story.begin(stage.proxy.url, stage.mock.url)
        for scene in scenes:
            story.begin_scene(scene)
            guarded = await _play_guarded(stage, scene, story)
            story.end_scene(scene, guarded, await _play_unguarded(stage, scene))
        story.end()


async def _play_guarded(stage: Stage, scene: Scene, story: Story) -> Outcome:
    session = scene.title.lower().replace(" ", "-") + "-demo"
    agent, before = stage.guarded(session, scene.headers), _meter(stage.mock)
    steps: list[Step] = []
    for prompt in filter(None, (scene.prompt, scene.then)):
        story.user(prompt)
        async for step in agent.work(prompt, CUT_OFF):
            steps.append(step)
            note = _newest_note(stage.mock) if step.headers["X-Agent-Guard"] == "warned" else ""
            story.step(step, note, stage.mock.bill.total - before.bill.total)
    return await _outcome(stage, before, steps)


async def _play_unguarded(stage: Stage, scene: Scene) -> Outcome:
    before = _meter(stage.mock)
    steps = [step async for step in stage.unguarded().work(scene.prompt, CUT_OFF)]
    return await _outcome(stage, before, steps)


def _newest_note(mock: Mock) -> str:
    content: str = mock.asked[-1].body["messages"][-1]["content"]
    return content[content.index(SIGNATURE) :]


def _meter(mock: Mock) -> Meter:
    return Meter(mock.calls, mock.bill)


async def _outcome(stage: Stage, before: Meter, steps: Sequence[Step]) -> Outcome:
    calls, usage = stage.mock.calls - before.calls, stage.mock.bill.plus(before.bill, times=-1)
    return Outcome(_ending(steps), calls, usage.total, await stage.cost(usage))


def _ending(steps: Sequence[Step]) -> str:
    last = steps[-1]
    if any(step.headers.get("X-Agent-Guard") == "stopped" for step in steps):
        return "stopped"
    if last.status != 200:
        return f"failed, {last.status}"
    return "cut off" if last.command else "finished"
