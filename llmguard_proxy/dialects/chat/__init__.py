"""OpenAI's Chat Completions, and the many servers that copy it."""

from llmguard_proxy.dialects.chat.answers import meter, read_answer
from llmguard_proxy.dialects.chat.requests import add_notes, ask_for_usage, read, recover
from llmguard_proxy.dialects.chat.stops import drop_own_ids, write_answer, write_error
from llmguard_proxy.domain import Provider

NAME = "chat"
PROVIDER: Provider = "openai"

__all__ = [
    "NAME",
    "PROVIDER",
    "add_notes",
    "ask_for_usage",
    "drop_own_ids",
    "meter",
    "read",
    "read_answer",
    "recover",
    "write_answer",
    "write_error",
]
