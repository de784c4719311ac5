"""Our sums and look-ups, against genai-prices' own."""

from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from llmguard_proxy.config.models import Price
from llmguard_proxy.domain import Part, Usage, picodollars
from llmguard_proxy.pricing import listed, price_call
from llmguard_proxy.pricing.rates import UNITS

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
GATEWAY = "https://gateway.example"
PLAIN = Usage(9000, 5000, 1000, 700)
EVERY_UNIT = {
    "cache_audio_read_tokens": 110,
    "cache_image_read_tokens": 130,
    "cache_write_1h_tokens": 170,
    "input_audio_tokens": 310,
    "input_image_tokens": 370,
    "input_video_tokens": 410,
    "output_audio_tokens": 43,
    "output_image_tokens": 47,
    "output_video_tokens": 53,
    "output_reasoning_tokens": 59,
    "output_citation_tokens": 61,
    "input_characters": 670,
    "input_audio_seconds": 71,
    "audio_seconds": 73,
    "input_annotated_document_pages": 3,
    "input_document_pages": 7,
    "input_text_messages": 11,
    "web_searches": 13,
    "storage_searches": 17,
}


def theirs(part):
    return genai_prices.Usage(
        input_tokens=part.usage.input,
        cache_read_tokens=part.usage.cached_input,
        cache_write_tokens=part.usage.cache_write,
        output_tokens=part.usage.output,
        **part.units,
    )


def listed_cost(model, provider):
    price = genai_prices.calc_price(
        theirs(Part(PLAIN)), model, provider_id=provider, genai_request_timestamp=NOON
    )
    return picodollars(price.total_price)


def price(model, url=GATEWAY, prices=None):
    return price_call([Part(PLAIN)], [model], url, prices or {}, NOON.timestamp())


def every_model():
    return [(each, model) for each in get_snapshot().providers for model in each.models]


@pytest.mark.parametrize(
    "part",
    [
        Part(PLAIN),
        Part(PLAIN, EVERY_UNIT),
        Part(Usage(300_000, 1000, 500, 700), EVERY_UNIT),
        Part(PLAIN, EVERY_UNIT, service_tier="priority"),
        Part(Usage(300_000, 1000, 500, 700), service_tier="flex"),
        Part(PLAIN, EVERY_UNIT, speed="fast"),
    ],
    ids=["plain", "every unit", "long", "priority", "flex", "fast"],
)
def test_our_sum_is_the_lists_own_for_every_model(part):
    terms = {"service_tier": part.service_tier, "speed": part.speed}

    assert len(every_model()) > 2000
    for provider, model in every_model():
        expected = model.calc_price(
            theirs(part), provider, genai_request_timestamp=NOON, price_context=terms
        )
        ours = listed.Listed(provider, model, True).rates(part, NOON.timestamp()).of(part)
        assert abs(ours - picodollars(expected.total_price)) <= 1, (provider.id, model.id)


def test_every_rate_in_the_list_is_a_unit_that_the_comparison_uses():
    now = (model.get_prices(NOON) for _, model in every_model())
    rates = {name for prices in now for name, rate in vars(prices).items() if rate is not None}

    assert rates <= {unit.rate for unit in UNITS}
    assert len(UNITS) == len(EVERY_UNIT) + 5  # the four plain counts, and the request itself


@pytest.mark.parametrize(
    ("provider_id", "url"),
    [
        ("openai", "https://api.openai.com/v1"),
        ("anthropic", "https://api.anthropic.com"),
        ("google", "https://generativelanguage.googleapis.com"),
        ("deepseek", "https://api.deepseek.com"),
        ("aws", "https://bedrock-runtime.us-east-1.amazonaws.com"),
    ],
)
def test_a_host_has_its_own_prices(provider_id, url):
    (provider,) = [each for each in get_snapshot().providers if each.id == provider_id]
    models = [model.id for model in provider.models if provider.find_model(model.id)]

    assert models
    for model in models:
        assert abs(price(model, url).cost - listed_cost(model, provider_id)) <= 1, model


@pytest.mark.parametrize(
    ("spelling", "model", "provider"),
    [
        ("openai/gpt-5.5", "gpt-5.5", "openai"),
        ("OpenAI/GPT-5.5", "gpt-5.5", "openai"),
        ("team/openai/gpt-5.5", "gpt-5.5", "openai"),
        ("openrouter/openai/gpt-5.5", "openai/gpt-5.5", "openrouter"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro", "google"),
        ("publishers/google/models/gemini-2.5-pro", "gemini-2.5-pro", "google"),
        ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5", "anthropic"),
        ("claude-sonnet-4-5@20250929", "claude-sonnet-4-5", "anthropic"),
        ("us.anthropic.claude-opus-5", "us.anthropic.claude-opus-5", "aws"),
        ("bedrock/global.anthropic.claude-opus-5", "global.anthropic.claude-opus-5", "aws"),
        ("us.amazon.nova-pro-v1:0", "amazon.nova-pro-v1:0", "aws"),
        ("text-embedding-3-small", "text-embedding-3-small", "openai"),
    ],
)
def test_a_gateways_spelling_has_the_models_price(spelling, model, provider):
    priced = price(spelling)

    assert (priced.cost, priced.estimated) == (listed_cost(model, provider), False)


@pytest.mark.parametrize(
    "model", ["claude-opus-19", "anthropic/claude-opus-19.1", "us.anthropic.claude-opus-19-v1:0"]
)
def test_a_newer_model_costs_as_the_dearest_of_its_familys_latest_generation(model):
    latest = [listed_cost(each, "anthropic") for each in ("claude-opus-5", "claude-opus-5-5")]

    assert min(latest) < max(latest) < listed_cost("claude-opus-4-1", "anthropic")
    assert (price(model).cost, price(model).estimated) == (max(latest), True)


@pytest.mark.parametrize(
    "model", ["home-made", "my-gpt-4o", "gpt-2", "gpt-70b", "claude-new-9", "qwen3:8b", "/", "a.b"]
)
def test_what_belongs_to_no_family_or_an_old_one_has_no_price(model):
    assert price(model) is None


def test_an_exact_name_beats_a_glob_and_a_longer_glob_a_shorter_one_and_the_list():
    dollars = {"*": 1, "gpt-4*": 2, "gpt-*": 3, "gpt-4o": 4, "odd[1m]": 5}
    prices = {name: Price(input=usd, output=0) for name, usd in dollars.items()}
    names = ["mine", "gpt-4.1", "gpt-5", "gpt-4o", "odd[1m]"]

    costs = [price(name, prices=prices).cost for name in names]

    assert costs == [picodollars(0.009) * usd for usd in (1, 2, 3, 4, 5)]


def test_counts_that_disagree_bill_no_token_twice():
    part = Part(Usage(100, 0, 40, 0), {"cache_write_1h_tokens": 900})
    prices = {"m": Price(input=1, output=0, cache_write=2, cache_write_1h=10)}

    assert price_call([part], ["m"], "", prices, 0).cost == picodollars(0.00046)


def test_only_azure_and_openrouter_are_trusted_to_price_an_unknown_name():
    urls = ["https://acme.openai.azure.com/openai", "https://openrouter.ai/api/v1"]
    urls += ["https://api.openai.com/v1", GATEWAY]

    assert [*map(listed.is_priced_by_answer, urls)] == [True, True, False, False]


def test_listed_prices_change_only_on_the_minute():
    """Rates are remembered for a minute."""
    models = [model for provider in listed.load().providers for model in provider.models]
    dated = [each for model in models if isinstance(model.prices, list) for each in model.prices]
    variants = [each for model in models for each in model.price_variants or ()]
    constraints = [each.constraint for each in dated + variants]
    times = [getattr(each, end, None) for each in constraints for end in ("start_time", "end_time")]
    assert {(time.second, time.microsecond) for time in times if time} == {(0, 0)}
