"""The admin API's calls: each reads its request, asks the operator and describes the result."""

from typing import Literal, TypeVar

from aiohttp import web
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from llmguard_proxy.admin import views
from llmguard_proxy.admin.tokens import holder
from llmguard_proxy.domain import PICO, Json, Refusal, State, picodollars
from llmguard_proxy.sessions.operator import Operator
from llmguard_proxy.sessions.roster import Filter
from llmguard_proxy.sessions.standing import Resume, Standing


class Input(BaseModel):
    # A misspelt `add_tokens` must not pass for a resume that adds nothing.
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Query(Input):
    state: State | None = None
    search: str = ""
    client: str | None = None
    since: AwareDatetime | None = None
    attention: bool = False
    sort: Literal["seen", "spend"] = "seen"
    cursor: int | None = Field(None, ge=0, lt=2**63)
    limit: int = Field(50, ge=1, le=500)


class ResumeBody(Input):
    add_tokens: int = Field(0, ge=0, le=10**15)
    add_cost_usd: float = Field(0, ge=0, le=10**6, allow_inf_nan=False)
    request_id: str = Field("", max_length=64)
    seen_stops: int | None = Field(None, ge=0)

    def as_resume(self) -> Resume:
        return Resume(
            tokens=self.add_tokens,
            cost=picodollars(self.add_cost_usd),
            seen_stops=self.seen_stops,
            request_id=self.request_id,
        )


class Switch(Input):
    enabled: bool | None


Body = TypeVar("Body", bound=Input)


async def summary(operator: Operator, request: web.Request) -> Json:
    tokens, cost = await operator.today()
    counts = await operator.roster.count()
    return {
        "sessions": {"active": counts.get("active", 0), "stopped": counts.get("stopped", 0)},
        "today": {"tokens_used": tokens, "cost_usd": cost / PICO},
        "timezone": operator.timezone,
    }


async def sessions(operator: Operator, request: web.Request) -> Json:
    query = Query.model_validate(dict(request.query))
    wanted = Filter(
        state=query.state,
        search=query.search.strip(),
        client=query.client,
        since=query.since.timestamp() if query.since else 0,
        attention=query.attention,
    )
    found, cursor = await operator.roster.page(wanted, query.sort, query.cursor, query.limit)
    return {
        "sessions": [views.describe(standing) for standing in found],
        "next": None if cursor is None else str(cursor),
    }


async def show(operator: Operator, request: web.Request) -> Json:
    return views.describe(_known(await operator.get(id_in(request))))


async def threads(operator: Operator, request: web.Request) -> Json:
    session = _known(await operator.get(id_in(request))).session
    return views.describe_threads(session, await operator.threads(session))


async def timeline(operator: Operator, request: web.Request) -> Json:
    session = _known(await operator.get(id_in(request))).session
    entries = await operator.timeline(session)
    return {"timeline": views.describe_timeline(entries), "cut": session.entries - len(entries)}


async def stop(operator: Operator, request: web.Request) -> Json:
    standing = _known(await operator.stop(id_in(request), holder(request) or ""))
    message = "The session is stopped. Its calls are refused until it is resumed."
    return views.describe(standing) | {"message": message}


async def resume(operator: Operator, request: web.Request) -> Json:
    wanted = (await read_body(request, ResumeBody)).as_resume()
    standing = _known(await operator.resume(id_in(request), wanted, holder(request) or ""))
    return views.describe(standing) | {"message": views.after_resume(standing)}


async def unlimited(operator: Operator, request: web.Request) -> Json:
    switch = await read_body(request, Switch)
    standing = _known(
        await operator.set_unlimited(id_in(request), switch.enabled, holder(request) or "")
    )
    return views.describe(standing) | {"message": views.after_switch(standing)}


def id_in(request: web.Request) -> str:
    """Read the id from the path, or from `-?id=…`: browsers drop `.` and `..` from a path."""
    in_path = request.match_info["id"]
    return request.query.get("id", in_path) if in_path == "-" else in_path


def _known(standing: Standing | None) -> Standing:
    if standing is None:
        raise Refusal(404, "unknown_session", "No session has this id. It may have expired.")
    return standing


async def read_body(request: web.Request, shape: type[Body]) -> Body:
    return shape.model_validate_json((await request.read()).strip() or b"{}", strict=True)
