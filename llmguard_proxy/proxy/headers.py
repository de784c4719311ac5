"""Which headers pass, each way, and those that the proxy adds."""

import re
from urllib.parse import quote

from multidict import CIMultiDict, CIMultiDictProxy

from llmguard_proxy.sessions.ticket import Ticket

HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
NOT_TO_PROVIDER = HOP_BY_HOP | {"host", "content-length", "expect"}

# Answers are decoded so that their usage can be read, and go on without the label.
DECODABLE = ("gzip", "deflate", "zstd")

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def to_provider(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = _passing(received, NOT_TO_PROVIDER)
    if "Accept-Encoding" in headers:
        offered = ",".join(headers.getall("Accept-Encoding")).split(",")
        readable = [name for name in offered if name.strip().lower().startswith(DECODABLE)]
        headers["Accept-Encoding"] = ",".join(readable).strip() or "identity"
    return headers


def to_client(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = _passing(received, HOP_BY_HOP)
    if headers.get("Content-Encoding", "").lower() in DECODABLE:
        del headers["Content-Encoding"]
        headers.popall("Content-Length", None)
    return headers


def add_own(headers: CIMultiDict[str], ticket: Ticket) -> None:
    decision, session, limit = ticket.decision, ticket.session, ticket.rules.caps.tokens
    if ticket.ask.kind != "step" and not (
        ticket.caller.session or ticket.usage or decision.verdict
    ):
        return
    headers["X-Agent-Session"] = CONTROL_CHARACTER.sub(lambda c: quote(c[0]), ticket.place.session)
    headers["X-Agent-Guard"] = decision.guard
    if decision.verdict:
        headers["X-Agent-Guard-Reason"] = decision.verdict.reason
    headers["X-Agent-Tokens-Used"] = str(session.tokens)
    if limit is not None:
        headers["X-Agent-Tokens-Remaining"] = str(max(0, limit - session.tokens))
    headers["X-Agent-Retries"] = str(ticket.retries)


def _passing(received: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    if listed := received.get("Connection"):
        dropped = dropped.union(listed.lower().replace(" ", "").split(","))
    return CIMultiDict(
        [
            (name, value)
            for name, value in received.items()
            if (lower := name.lower()) not in dropped and not lower.startswith("x-agent-")
        ]
    )
