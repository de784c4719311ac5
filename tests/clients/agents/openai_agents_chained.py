"""The Agents SDK, streaming, with its history at the provider. There a stop is an error."""

import asyncio
import sys

from agents import Agent, Runner, function_tool
from openai import APIStatusError


@function_tool
def echo(words: str) -> str:
    """Say the words."""
    return words


async def converse(agent, prompts):
    previous, unsent = None, []
    for prompt in prompts:
        result = Runner.run_streamed(
            agent,
            [*unsent, {"role": "user", "content": prompt}],
            previous_response_id=previous,
            auto_previous_response_id=True,
            max_turns=100,
        )
        try:
            async for _ in result.stream_events():
                pass
            print(result.final_output)
            unsent = []
        except APIStatusError as error:
            print(error)
            unsent = result.to_input_list()[-1:]  # the provider still waits for this result
        previous = result.last_response_id


asyncio.run(converse(Agent(name="worker", model="gpt-4.1", tools=[echo]), sys.argv[1:]))
