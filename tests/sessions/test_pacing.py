import asyncio
import time

from llmguard_proxy.domain import Conversation, Turn
from llmguard_proxy.sessions.history import pacing


async def test_a_worker_reads_no_more_than_a_slice_while_the_loop_is_busy():
    turns = [Turn(said=f"{n} {'x' * pacing.SLICE_CHARS}") for n in range(20)]
    read = []
    conversation = Conversation("m", turns, system=str, structured=bool)

    reading = asyncio.create_task(pacing.in_thread(lambda it: read.extend(it.turns), conversation))
    await asyncio.sleep(0)
    time.sleep(0.05)  # noqa: ASYNC251

    assert len(read) <= 1
    await reading
    assert read == turns
