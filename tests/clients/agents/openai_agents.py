"""The Agents SDK, sending its whole history."""

import sys

from agents import Agent, Runner, function_tool


@function_tool
def echo(words: str) -> str:
    """Say the words."""
    return words


agent, history = Agent(name="worker", model="gpt-4.1", tools=[echo]), []
for prompt in sys.argv[1:]:
    result = Runner.run_sync(agent, [*history, {"role": "user", "content": prompt}], max_turns=100)
    history = result.to_input_list()
    print(result.final_output)
