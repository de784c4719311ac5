"""Usage into picodollars: by the `prices` setting, else by the list that genai-prices bundles."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from llmguard_proxy.config.models import Price
from llmguard_proxy.domain import Part
from llmguard_proxy.pricing import listed
from llmguard_proxy.pricing.rates import configured


class Priced(Struct, frozen=True):
    cost: int
    model: str  # the name that gave the price
    estimated: bool = False  # some of it is at another model's rates


class PriceList:
    """The list takes over half a second to load, in a worker thread. Await `loaded` first."""

    def __init__(self) -> None:
        self._loading = asyncio.ensure_future(asyncio.to_thread(listed.load))

    async def loaded(self) -> None:
        if not self._loading.done():
            await asyncio.wait([self._loading])


def price_call(
    parts: Sequence[Part], models: Iterable[str], url: str, prices: Mapping[str, Price], now: float
) -> Priced | None:
    """Price each part by its own model, or else by the first of `models` that has a price."""
    names, cost, first_model, estimated = list(filter(None, models)), 0, "", False
    for part in parts:
        own = _price(part, [part.model], url, prices, now) if part.model else None
        if not (found := own or _price(part, names, url, prices, now)):
            return None
        is_borrowed = not own and part.model not in ("", *names)
        cost, first_model = cost + found.cost, first_model or found.model
        estimated = estimated or found.estimated or is_borrowed
    return Priced(cost, first_model, estimated)


def _price(
    part: Part, names: Sequence[str], url: str, prices: Mapping[str, Price], now: float
) -> Priced | None:
    """Try the settings with every name, then the list, and only then a guess."""
    for name in names:
        if name in prices:
            return Priced(configured(prices[name]).of(part), name)
    for name in names if prices else ():
        if globs := [glob for glob in prices if fnmatchcase(name, glob)]:
            return Priced(configured(prices[max(globs, key=len)]).of(part), name)
    for name in names:
        if found := listed.find(name, url):
            return Priced(found.rates(part, now).of(part), name)
    for name in names:
        if family := listed.relatives(name):
            return Priced(max(each.rates(part, now).of(part) for each in family), name, True)
    return None
