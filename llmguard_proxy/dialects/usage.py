"""Token counts and costs, from figures that may be missing or absurd."""

from llmguard_proxy.dialects.wire import as_dict, as_text
from llmguard_proxy.domain import Json, Part, Usage, picodollars

# Far past any real call, and small enough that sums and prices fit the store's 64-bit counters.
_MAX_TOKENS = 10**9
_MAX_USD = 10**5

# OpenAI's names for the finer counts of input, cached input and output, and their units.
_INPUT_UNITS = {"audio_tokens": "input_audio_tokens", "image_tokens": "input_image_tokens"}
_CACHED_UNITS = {
    "audio_tokens": "cache_audio_read_tokens",
    "image_tokens": "cache_image_read_tokens",
}
_OUTPUT_UNITS = {
    "audio_tokens": "output_audio_tokens",
    "image_tokens": "output_image_tokens",
    "reasoning_tokens": "output_reasoning_tokens",
}
# Other servers put these beside the plain counts.
_OTHER_UNITS = {
    "reasoning_tokens": "output_reasoning_tokens",
    "citation_tokens": "output_citation_tokens",
    "num_search_queries": "web_searches",
}
_OCR_UNITS = {"pages_processed": "input_document_pages"}


def is_figure(value: object, limit: int = _MAX_TOKENS) -> bool:
    return (type(value) is int or type(value) is float) and 0 <= value <= limit


def count(figures: Json, *names: str) -> int:
    """The first of these fields that holds a count above zero, or zero."""
    for name in names:
        if (value := figures.get(name)) and is_figure(value):
            return int(value)
    return 0


def make_usage(total_input: int, cached: int, written: int, output: int) -> Usage:
    cached = min(cached, total_input)
    return Usage(total_input, cached, min(written, total_input - cached), output)


def read_openai_usage(figures: Json) -> Usage | None:
    """Read the usage of any OpenAI path. With no input count give None, so it is estimated."""
    name = "prompt_tokens" if figures.get("prompt_tokens") is not None else "input_tokens"
    output = count(figures, "completion_tokens", "output_tokens")
    total = count(figures, "total_tokens")
    if name not in figures and total:  # some embedding servers give nothing else
        return Usage(input=max(total - output, 0), output=output)
    if not is_figure(figures.get(name)):
        return None
    prompt, details = int(figures[name]), as_dict(figures.get(f"{name}_details"))
    cached = count(details, "cached_tokens") or count(
        figures, "num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens"
    )
    # Gemini's compatible endpoint counts thinking only in the total.
    output = max(output, total - prompt)
    if "citation_tokens" in figures:  # Perplexity bills these two beside the completion.
        beside = count(figures, "citation_tokens") + count(figures, "reasoning_tokens")
        output = max(output, count(figures, "completion_tokens") + beside)
    return make_usage(prompt, cached, count(details, "cache_write_tokens"), output)


def units_of(counts: dict[str, int]) -> dict[str, int]:
    return {name: number for name, number in counts.items() if number}


def read_openai_part(body: Json, figures: Json, **searches: int) -> Part:
    """Read what an answer on any OpenAI path says of its price, beyond the plain counts."""
    names = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
    given = as_dict(next(filter(None, map(figures.get, names)), None))
    made = as_dict(figures.get("completion_tokens_details") or figures.get("output_tokens_details"))
    units = {}
    for source, table in (
        (figures, _OTHER_UNITS),
        (given, _INPUT_UNITS),
        (given.get("cached_tokens_details"), _CACHED_UNITS),
        (made, _OUTPUT_UNITS),
        (body.get("usage_info"), _OCR_UNITS),
    ):
        if source and isinstance(source, dict):
            for name, unit in table.items():
                if source.get(name) and (number := count(source, name)):
                    units[unit] = number
    # An image model's output is all image, unless it says otherwise.
    if not made and ("b64_json" in body or ("data" in body and "image_tokens" in given)):
        units |= units_of({"output_image_tokens": count(figures, "output_tokens")})
    if "text" in body:
        seconds = count(figures, "seconds", "prompt_audio_seconds") or count(body, "duration")
        units |= units_of({"audio_seconds": seconds, "input_audio_seconds": seconds})
    return Part(units=units | units_of(searches), service_tier=as_text(body.get("service_tier")))


def read_cost(figures: Json) -> int | None:
    """Read OpenRouter's cost. With the user's own provider key, `cost` is only its fee."""
    if not is_figure(figures.get("cost"), _MAX_USD):
        return None
    upstream = as_dict(figures.get("cost_details")).get("upstream_inference_cost", 0)
    paid_directly = upstream if figures.get("is_byok") and is_figure(upstream, _MAX_USD) else 0
    return picodollars(figures["cost"]) + picodollars(paid_directly)
