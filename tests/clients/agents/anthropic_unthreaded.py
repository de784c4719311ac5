"""The tool runner, streaming, and sending its whole history."""

import sys

from anthropic import Anthropic, beta_tool


@beta_tool
def echo(words: str) -> str:
    """Say the words."""
    return words


client, messages = Anthropic(), []
options = {"model": "claude-sonnet-4-6", "max_tokens": 1000, "thread": False, "stream": True}
for prompt in sys.argv[1:]:
    messages.append({"role": "user", "content": prompt})
    runner = client.beta.messages.tool_runner(messages=[*messages], tools=[echo], **options)
    for stream in runner:
        answer = stream.get_final_message()
        messages.append({"role": "assistant", "content": answer.content})
        if results := runner.generate_tool_call_response():
            messages.append(results)
    print(answer.content[-1].text)
