"""A request's body: parsed once, and encoded again only if it has to change."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from llmguard_proxy.dialects import lazy
from llmguard_proxy.dialects.interface import Outline, UnknownShape
from llmguard_proxy.domain import Conversation, Json, storable
from llmguard_proxy.proxy.intake import Allowance
from llmguard_proxy.proxy.routes import Route

# Work on a body above this size is broken up, so that other calls' streams keep flowing.
LARGE_BYTES = 4 * 2**20

# Parsed, a JSON value takes this much however short it is. A 2,000-step history has 30,000.
VALUE_BYTES = 70
MAX_VALUES = 2_000_000
VALUE_MARKS = (b",", b"[", b"{")

# Above this size a body's parsed form counts towards listen.max_buffered_mb too.
WEIGHED_BYTES = 2**18
SAMPLE_EVERY = 251


class Body(Struct):
    raw: bytes  # as it arrived
    plain: bytes  # decoded
    json: Json | None = None
    conversation: Conversation | None = None
    outline: Outline | None = None  # in place of `conversation`, if the API is only metered
    parsed_bytes: int = 0  # memory reserved for `json` and `conversation`

    @property
    def model(self) -> str:
        request = self.conversation or self.outline
        named = request.model if request else (self.json or {}).get("model")
        return storable(named) if isinstance(named, str) else ""

    @property
    def streamed(self) -> bool:
        request = self.conversation or self.outline
        return request is not None and request.streamed

    @property
    def understood(self) -> bool:
        return bool(self.conversation or self.outline)


async def read(body: Body, route: Route, headers: Mapping[str, str], allowance: Allowance) -> None:
    """Parse the body. `conversation` stays None if it is no request of the route's dialect."""
    await _parse(body, allowance)
    if route.kind == "other":
        return
    body.outline = route.dialect.outline(body.json or {}, route.path)
    if body.json is not None and body.outline is None:
        with suppress(UnknownShape):
            body.conversation = route.dialect.read(body.json, route.path, headers)
        await _give_way(body)


async def _parse(body: Body, allowance: Allowance) -> None:
    if len(body.plain) > LARGE_BYTES and await _count_values(body.plain) > MAX_VALUES:
        return
    if len(body.plain) > WEIGHED_BYTES:
        body.parsed_bytes = _weigh(body.plain)
        allowance.take(body.parsed_bytes)
    try:
        body.json = lazy.loads(body.plain)
    except UnknownShape:
        allowance.give_back(body.parsed_bytes)
        body.parsed_bytes = 0
    await _give_way(body)


async def _give_way(body: Body) -> None:
    if len(body.plain) > LARGE_BYTES:
        await asyncio.sleep(0.001)


def rewrite(
    body: Body, route: Route, notes: Mapping[int, str], *, want_usage: bool
) -> tuple[bytes | None, bool]:
    """Give the changed body (None if it needs no change), and whether we asked for its usage."""
    json, dialect = body.json, route.dialect
    if json is None or not body.understood:
        return None, False
    dropped = dialect.drop_own_ids(json)
    if notes:
        dialect.add_notes(json, notes)
    asked = want_usage and route.kind == "step" and dialect.ask_for_usage(json)
    if not (notes or asked or dropped):
        return None, False
    return lazy.dumps(json), asked


def _weigh(plain: bytes) -> int:
    """Estimate the memory that parsing will take, from a sample of the bytes.

    The text of a history counts although it stays closed, since one turn may be all of it.
    """
    values = sum(map(plain[::SAMPLE_EVERY].count, VALUE_MARKS)) * SAMPLE_EVERY
    return len(plain) + min(values, MAX_VALUES) * VALUE_BYTES


async def _count_values(plain: bytes) -> int:
    """Count the JSON values, too high if anything, and let other calls run meanwhile."""
    values = 0
    for mark in VALUE_MARKS:
        values += plain.count(mark)
        await asyncio.sleep(0.001)
    return values
