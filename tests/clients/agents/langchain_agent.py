"""LangChain's agent over Chat Completions."""

import sys

from langchain.agents import create_agent


def echo(words: str) -> str:
    """Say the words."""
    return words


agent, messages = create_agent("openai:gpt-4.1", tools=[echo]), []
for prompt in sys.argv[1:]:
    messages = agent.invoke({"messages": [*messages, ("user", prompt)]})["messages"]
    print(messages[-1].text)
