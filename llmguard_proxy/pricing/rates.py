"""The sum for one part of a call, at one model's rates."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from llmguard_proxy.config.models import Price
from llmguard_proxy.domain import PICO, Part

if TYPE_CHECKING:
    from genai_prices.types import TieredPrices


class Unit(Struct, frozen=True):
    """Something that is billed. It and its rate have the names that genai-prices gives them."""

    name: str
    rate: str
    within: tuple[str, ...] = ()  # the counts that include this one
    per: int = 1_000_000


_INPUT, _OUTPUT = ("input_tokens",), ("output_tokens",)
_CACHED = ("cache_read_tokens", *_INPUT)

# Each stands before those that include it. One with no rate of its own is billed as part of them.
UNITS = (
    Unit("cache_audio_read_tokens", "cache_audio_read_mtok", ("input_audio_tokens", *_CACHED)),
    Unit("cache_image_read_tokens", "cache_image_read_mtok", ("input_image_tokens", *_CACHED)),
    Unit("cache_write_1h_tokens", "cache_write_1h_mtok", ("cache_write_tokens", *_INPUT)),
    Unit("cache_read_tokens", "cache_read_mtok", _INPUT),
    Unit("cache_write_tokens", "cache_write_mtok", _INPUT),
    Unit("input_audio_tokens", "input_audio_mtok", _INPUT),
    Unit("input_image_tokens", "input_image_mtok", _INPUT),
    Unit("input_video_tokens", "input_video_mtok", _INPUT),
    Unit("input_tokens", "input_mtok"),
    Unit("output_audio_tokens", "output_audio_mtok", _OUTPUT),
    Unit("output_image_tokens", "output_image_mtok", _OUTPUT),
    Unit("output_video_tokens", "output_video_mtok", _OUTPUT),
    Unit("output_reasoning_tokens", "output_reasoning_mtok", _OUTPUT),
    Unit("output_citation_tokens", "output_citation_mtok", _OUTPUT),
    Unit("output_tokens", "output_mtok"),
    Unit("input_characters", "input_mchars"),
    Unit("input_audio_seconds", "input_audio_hours", ("audio_seconds",), per=3600),
    Unit("audio_seconds", "audio_hours", per=3600),
    Unit(
        "input_annotated_document_pages",
        "input_annotated_document_kpages",
        ("input_document_pages",),
        per=1000,
    ),
    Unit("input_document_pages", "input_document_kpages", per=1000),
    Unit("input_text_messages", "input_text_messages_kcount", per=1000),
    Unit("web_searches", "web_searches_kcount", per=1000),
    Unit("storage_searches", "storage_searches_kcount", per=1000),
    Unit("requests", "requests_kcount", per=1000),
)


class Rates(Struct, frozen=True):
    dollars: "tuple[tuple[Unit, Decimal | TieredPrices], ...]"  # of the units that have a rate

    def of(self, part: Part) -> int:
        """Give the part's cost in picodollars."""
        usage, total = part.usage, Decimal(0)
        left = {
            **part.units,
            "input_tokens": usage.input,
            "cache_read_tokens": usage.cached_input,
            "cache_write_tokens": usage.cache_write,
            "output_tokens": usage.output,
            "requests": 1,
        }
        for unit, rate in self.dollars:
            if count := left.get(unit.name):
                # A provider's figures may disagree, and no token is billed twice.
                for name in unit.within:
                    count = min(count, left.get(name, 0))
                for name in unit.within:
                    left[name] = left.get(name, 0) - count
                total += _in_tier(rate, usage.input) * count / unit.per
        return round(total * PICO)


def gather(find: Callable[[str], "Decimal | TieredPrices | None"]) -> Rates:
    """Look up each unit's rate by its name."""
    return Rates(tuple((unit, rate) for unit in UNITS if (rate := find(unit.rate)) is not None))


@lru_cache(maxsize=256)
def configured(price: Price) -> Rates:
    given = {
        "input_mtok": price.input,
        "cache_read_mtok": price.cached_input,
        "cache_write_mtok": price.cache_write,
        "cache_write_1h_mtok": price.cache_write_1h,
        "output_mtok": price.output,
    }
    return gather({name: Decimal(str(usd)) for name, usd in given.items() if usd is not None}.get)


def _in_tier(rate: "Decimal | TieredPrices", input_tokens: int) -> Decimal:
    if isinstance(rate, Decimal):
        return rate
    reached = [tier.price for tier in rate.tiers if input_tokens > tier.start]
    return reached[-1] if reached else rate.base
