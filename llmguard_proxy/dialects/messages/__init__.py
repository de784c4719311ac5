"""Anthropic's Messages API."""

from llmguard_proxy.dialects.messages.answers import meter, read_answer
from llmguard_proxy.dialects.messages.requests import add_notes, ask_for_usage, read, recover
from llmguard_proxy.dialects.messages.stops import drop_own_ids, write_answer, write_error
from llmguard_proxy.domain import Provider

NAME = "messages"
PROVIDER: Provider = "anthropic"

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
