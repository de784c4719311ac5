"""Pydantic AI, on the model that MODEL names."""

import os
import sys

from pydantic_ai import Agent


def echo(words: str) -> str:
    """Say the words."""
    return words


agent, history = Agent(os.environ["MODEL"], tools=[echo]), []
for prompt in sys.argv[1:]:
    result = agent.run_sync(prompt, message_history=history)
    history = result.all_messages()
    print(result.output)
