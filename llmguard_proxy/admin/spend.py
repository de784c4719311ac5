"""`GET /admin/api/spend`: the ledger's sums over a span of time."""

import asyncio
import re
from datetime import datetime, timedelta, tzinfo

from aiohttp import web
from pydantic import Field

from llmguard_proxy.admin.api import Input
from llmguard_proxy.admin.sums import FIELDS, TIMES, sum_up
from llmguard_proxy.domain import PICO, Json, Refusal
from llmguard_proxy.guards.accounts import hour_at
from llmguard_proxy.sessions.operator import Operator
from llmguard_proxy.store.ledger import ROWS_PER_READ, Figures

END_OF_TIME = 10**11


class Query(Input):
    start: str = Field("", alias="from")
    to: str = ""
    by: str = ""


async def spend(operator: Operator, request: web.Request) -> Json:
    query = Query.model_validate(dict(request.query))
    by, rows = _fields(query.by), list[Json]()
    now, zone = operator.clock()
    sums = await sum_up(operator.ledger(*_span(query, now, zone)), by, zone)
    for group, figures in sums.items():
        rows.append(_describe(by, group, figures))
        if len(rows) % ROWS_PER_READ == 0:
            await asyncio.sleep(0)
    # The ledger is read in order of time, which the text of a repeated hour may not sort in.
    return {"rows": rows if by and by[0] in TIMES else sorted(rows, key=_dearest_first)}


def _describe(by: list[str], group: tuple[str, ...], figures: Figures) -> Json:
    return {field: value or None for field, value in zip(by, group, strict=True)} | {
        "calls": figures.calls,
        "tokens": figures.tokens,
        "cost_usd": figures.cost / PICO,
        "unpriced_calls": figures.unpriced_calls,
        "over_limit_cost_usd": figures.over_limit_cost / PICO,
        "input_tokens": figures.input,
        "cached_input_tokens": figures.cached_input,
    }


def _dearest_first(row: Json) -> tuple[float, int]:
    return -row["cost_usd"], -row["tokens"]


def _fields(text: str) -> list[str]:
    fields = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not set(fields) <= set(FIELDS):
        raise Refusal(400, "bad_request", f"by: may list only {', '.join(FIELDS)}.")
    return fields


def _span(query: Query, now: float, zone: tzinfo) -> tuple[int, int]:
    """Give the first second asked for and the one after the last, widened to whole hours."""
    first, last = query.start.strip(), query.to.strip()
    if not (first or last):
        first = last = datetime.fromtimestamp(now, zone).date().isoformat()
    start = _edges("from", first, zone)[0] if first else 0
    end = _edges("to", last, zone)[1] if last else END_OF_TIME
    if start >= end:
        raise Refusal(400, "bad_request", "from: must be before `to`.")
    return max(start, 0), max(end, 0)


def _edges(name: str, text: str, zone: tzinfo) -> tuple[int, int]:
    """Give a month's or a day's start and end. For a time, give its hour's start and itself."""
    try:
        if re.fullmatch(r"\d{4}-\d\d", text):
            start = datetime.fromisoformat(f"{text}-01")
            end = (start + timedelta(31)).replace(day=1)
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            start = datetime.fromisoformat(text)
            end = start + timedelta(1)
        elif re.match(r"\d{4}-\d\d-\d\d[T ]", text):
            start = end = datetime.fromisoformat(text)
        else:
            raise ValueError(text)
        first, last = (at.replace(tzinfo=at.tzinfo or zone).timestamp() for at in (start, end))
        return hour_at(first, zone), int(last)
    except (ValueError, OverflowError, OSError):
        examples = "2026-03, 2026-03-29 or 2026-03-29T14:00"
        message = f"{name}: must be a month, a day or a time, such as {examples}."
        raise Refusal(400, "bad_request", message) from None
