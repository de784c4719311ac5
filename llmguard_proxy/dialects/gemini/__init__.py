"""Google's generateContent API, which takes its field names in camelCase or snake_case."""

from llmguard_proxy.dialects.gemini.answers import meter, read_answer
from llmguard_proxy.dialects.gemini.requests import add_notes, ask_for_usage, read, recover
from llmguard_proxy.dialects.gemini.stops import drop_own_ids, write_answer, write_error
from llmguard_proxy.domain import Provider

NAME = "gemini"
PROVIDER: Provider = "gemini"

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
