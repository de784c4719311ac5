"""The providers' APIs, by the proxy's names for them."""

from benchmarks.apis import chat, gemini, messages, responses
from benchmarks.apis.interface import Api

APIS: dict[str, Api] = {
    "chat": chat,
    "messages": messages,
    "responses": responses,
    "gemini": gemini,
}
