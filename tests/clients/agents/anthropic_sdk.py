"""The tool runner on a thread, whose history the provider keeps. There a stop is an error."""

import sys

from anthropic import Anthropic, PaymentRequiredError, beta_tool


@beta_tool
def echo(words: str) -> str:
    """Say the words."""
    return words


thread = Anthropic().beta.messages.thread(model="claude-sonnet-4-6", max_tokens=1000, tools=[echo])
for prompt in sys.argv[1:]:
    thread.append({"role": "user", "content": prompt})
    try:
        print(thread.tool_runner().until_done().content[-1].text)
    except PaymentRequiredError as error:
        print(error)
