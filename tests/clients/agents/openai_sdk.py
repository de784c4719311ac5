"""Each argument is a prompt, all in one conversation. Prints each final answer."""

import json
import os
import sys

from openai import AzureOpenAI, OpenAI, pydantic_function_tool
from pydantic import BaseModel


class Echo(BaseModel):
    words: str


client = AzureOpenAI() if "AZURE_OPENAI_ENDPOINT" in os.environ else OpenAI()
messages = []
for prompt in sys.argv[1:]:
    messages.append({"role": "user", "content": prompt})
    while True:
        with client.chat.completions.stream(
            model="gpt-4.1", messages=messages, tools=[pydantic_function_tool(Echo)]
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        messages.append(message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            words = json.loads(call.function.arguments)["words"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": words})
    print(message.content)
