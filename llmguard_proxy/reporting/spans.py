"""What a call's span says, in OpenTelemetry's GenAI conventions and under `llmguard.`."""

from llmguard_proxy.domain import storable
from llmguard_proxy.events import CallEnded, SpanDetails
from llmguard_proxy.reporting.text import usd_or_none

Attributes = dict[str, str | int | float]

# By dialect. Any other is a chat.
OPERATIONS = {
    "completions": "text_completion",
    "gemini": "generate_content",
    "code_assist": "generate_content",
    "interactions": "generate_content",
}
# By dialect, or else by whose API it is. The conventions spell openai and anthropic as we do.
PROVIDERS = {
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "ollama": "ollama",
    "gemini": "gcp.gen_ai",
}


def name(call: CallEnded) -> str:
    return f"{_operation(call)} {storable(call.model)}".strip()


def attributes(call: CallEnded, details: SpanDetails) -> Attributes:
    """Give the attributes that have a value. Names are bounded, and valid as UTF-8."""
    given = _of_request(call, details) | _of_answer(call, details) | _of_guards(call)
    return {
        key: storable(value) if isinstance(value, str) else value
        for key, value in given.items()
        if value is not None and value != ""
    }


def error_type(call: CallEnded, details: SpanDetails) -> str:
    """Name what kept the model's answer from a caller who waited for it, if anything did."""
    match call.outcome:
        case "answered" | "hung_up":
            return "provider_error" if details.failed else ""
        case "provider_error":
            return str(call.status)
        case "stopped" if call.verdict:
            return call.verdict.reason
        case _:
            return call.error or call.outcome


def _operation(call: CallEnded) -> str:
    return OPERATIONS.get(call.dialect, "chat")


def _of_request(call: CallEnded, details: SpanDetails) -> dict[str, str | float | None]:
    provider = PROVIDERS.get(call.dialect) or PROVIDERS.get(details.provider, details.provider)
    return {
        "gen_ai.operation.name": _operation(call),
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": call.model,
        "gen_ai.request.stream": details.streamed,
        "gen_ai.conversation.id": call.session,
        "session.id": call.session,
        "user.id": details.user,
        "server.address": details.host,
        "server.port": details.port,
        "llmguard.upstream": call.upstream,
        "llmguard.client": call.client,
        "llmguard.project": details.project,
        "llmguard.thread": call.thread,
        "llmguard.step": call.step or None,
    }


def _of_answer(call: CallEnded, details: SpanDetails) -> dict[str, str | float | None]:
    first_chunk = call.first_byte_seconds if details.streamed else None
    answer: dict[str, str | float | None] = {
        "gen_ai.response.id": details.response_id,
        "gen_ai.response.model": details.response_model,
        "gen_ai.response.time_to_first_chunk": first_chunk,
        "http.response.status_code": call.status,
        "error.type": error_type(call, details),
        "llmguard.request_id": call.request_id,
        "llmguard.retries": call.retries,
    }
    if usage := call.usage:
        answer |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_input,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            "llmguard.cost_usd": usd_or_none(call.cost),
            "llmguard.estimated": call.estimated or call.cost_estimated,
        }
    return answer


def _of_guards(call: CallEnded) -> dict[str, str | float | None]:
    verdict = call.verdict
    return {
        "llmguard.outcome": call.outcome,
        "llmguard.guard": call.guard,
        "llmguard.reason": verdict.reason if verdict else None,
        "llmguard.detector": verdict.detector if verdict else None,
        "llmguard.setting": verdict.setting if verdict else None,
    }
