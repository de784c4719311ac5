"""Finds a model in the list that genai-prices bundles, however a gateway spells its name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from llmguard_proxy.domain import Part
from llmguard_proxy.pricing.rates import Rates, gather

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

# Bedrock puts a region and a maker in front, as in us.anthropic.claude-opus-5.
BEDROCK_PREFIX = re.compile(r"(?:[a-z-]+\.){1,2}(?=[a-z])")
# A family and a generation, as in claude-opus-5-6 or gpt-6.3-astra. 20b is a size.
GENERATION = re.compile(r"([a-z-]+)(\d{1,2})(?![\db])")
# These take names of the user's choosing, and answer with the real model or with the cost.
PRICED_BY_ANSWER = ("azure", "openrouter")


class Listed(Struct, frozen=True, eq=False):
    provider: "Provider"
    model: "ModelInfo"
    has_variants: bool  # A provider that resells another's model has only its standard rates.

    def rates(self, part: Part, now: float) -> Rates:
        # The list's prices change only on the minute.
        return _rates(self, part.service_tier, part.speed, int(now // 60))


@lru_cache(maxsize=256)
def _rates(listed: Listed, service_tier: str, speed: str, minute: int) -> Rates:
    varies = listed.has_variants and (service_tier or speed)
    terms = {"service_tier": service_tier, "speed": speed} if varies else None
    prices = listed.model.get_prices(datetime.fromtimestamp(minute * 60, UTC), terms)
    return gather(partial(getattr, prices))


def load() -> "DataSnapshot":
    """Give the list. A snapshot remembers every name that it is asked for, so each is new."""
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    return DataSnapshot(get_snapshot().providers, from_auto_update=False)


@lru_cache(maxsize=1024)
def find(model: str, url: str) -> Listed | None:
    """Find the model itself. The search goes through some 2,500 models."""
    snapshot = load()
    for name, provider_id, provider_url in _places(model.lower(), url):
        with suppress(LookupError):
            provider, found = snapshot.find_provider_model(name, None, provider_id, provider_url)
            return Listed(provider, found, any(found is own for own in provider.models))
    return None


@lru_cache(maxsize=1024)
def relatives(model: str) -> tuple[Listed, ...]:
    """List the latest generation of a model's family, unless the model is older than that."""
    name = _bare(model.lower())
    if not (wanted := GENERATION.match(name)):
        return ()
    try:
        provider = load().find_provider(name, None, None)
    except LookupError:
        return ()
    parsed = ((GENERATION.match(each.id.lower()), each) for each in provider.models)
    family = [(int(found[2]), each) for found, each in parsed if found and found[1] == wanted[1]]
    latest = max((generation for generation, _ in family), default=0)
    if int(wanted[2]) < latest:
        return ()
    return tuple(Listed(provider, each, True) for number, each in family if number == latest)


@lru_cache(maxsize=64)
def is_priced_by_answer(url: str) -> bool:
    try:
        return load().find_provider(None, None, url).id in PRICED_BY_ANSWER
    except LookupError:
        return False


def _places(model: str, url: str) -> Iterator[tuple[str, str | None, str | None]]:
    """Give each name, provider and URL under which the list may have a model, the surest first."""
    yield model, None, url
    rest = model
    while "/" in rest:  # as in openrouter/openai/gpt-5.5, or models/gemini-4-neon
        prefix, _, rest = rest.partition("/")
        yield rest, None, url
        yield rest, prefix, None
    if BEDROCK_PREFIX.match(rest):
        yield rest, "aws", None
    yield model, None, None
    yield _bare(model), None, None
    yield rest, "openai", None  # The list does not tell from a name that an embedding is OpenAI's.
    if "/" in model:
        yield model, "openrouter", None


def _bare(model: str) -> str:
    name = model.rpartition("/")[2]
    return name[prefix.end() :] if (prefix := BEDROCK_PREFIX.match(name)) else name
