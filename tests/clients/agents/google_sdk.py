"""A chat with automatic function calling."""

import sys

from google import genai


def echo(words: str) -> str:
    """Say the words."""
    return words


client = genai.Client()
config = {"tools": [echo], "automatic_function_calling": {"maximum_remote_calls": 100}}
chat = client.chats.create(model="gemini-2.5-pro", config=config)
for prompt in sys.argv[1:]:
    print(chat.send_message(prompt).text)
