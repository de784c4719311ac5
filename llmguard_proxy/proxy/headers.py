"""Which headers pass, each way, and those that the proxy adds."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from multidict import CIMultiDict, CIMultiDictProxy

from llmguard_proxy.sessions.gate import GatedCall

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)
NOT_TO_PROVIDER = HOP_BY_HOP | {"host", "content-length", "expect"}
OWN = re.compile("x-agent-")

# Answers are decoded so that their usage can be read, and go on without Content-Encoding.
DECODABLE = ("gzip", "deflate", "zstd")

# Where AWS's SigV4 lists the headers that it covers: in Authorization, or in a presigned URL.
SIGNED_IN_HEADER = re.compile(r"AWS4-\S+ .*?SignedHeaders=([^,\s]+)")
SIGNED_IN_QUERY = re.compile(r"[?&]X-Amz-SignedHeaders=([^&]+)")
NEVER_SENT = HOP_BY_HOP | {"expect", "content-length", "x-agent-key"}

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def to_provider(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = _passing(received, NOT_TO_PROVIDER, own=True)
    if offered := headers.get("Accept-Encoding"):
        headers["Accept-Encoding"] = _decodable(offered)
    return headers


def signed_headers(headers: Mapping[str, str], target: str) -> list[str]:
    """Name the headers that a request's SigV4 signature covers. An unsigned request has none."""
    in_header = SIGNED_IN_HEADER.match(headers.get("Authorization", ""))
    found = in_header or SIGNED_IN_QUERY.search(target)
    return unquote(found[1]).split(";") if found else []


def restore(headers: CIMultiDict[str], received: CIMultiDictProxy[str], names: list[str]) -> None:
    """Put these headers back as the client sent them."""
    for name in names:
        if name.lower() not in NEVER_SENT:
            headers.popall(name, None)
            headers.extend((name, value) for value in received.getall(name, ()))


def end_to_end(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _passing(received, HOP_BY_HOP, own=False)


def to_client(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = _passing(received, HOP_BY_HOP, own=True)
    if headers.get("Content-Encoding", "").lower() in DECODABLE:
        del headers["Content-Encoding"]
        headers.popall("Content-Length", None)
    return headers


def add_own(headers: CIMultiDict[str], gated: GatedCall) -> None:
    admission, decision = gated.admission, gated.admission.decision
    if not (gated.has_session or decision.verdict):
        return
    session = admission.place.session
    headers["X-Agent-Session"] = CONTROL_CHARACTER.sub(lambda found: quote(found[0]), session)
    headers["X-Agent-Guard"] = decision.guard
    if decision.verdict:
        headers["X-Agent-Guard-Reason"] = decision.verdict.reason
    used = admission.tokens_used if gated.charge.tokens_used is None else gated.charge.tokens_used
    if used is not None:
        headers["X-Agent-Tokens-Used"] = str(used)
        if (limit := admission.rules.caps.tokens) is not None:
            headers["X-Agent-Tokens-Remaining"] = str(max(0, limit - used))
    headers["X-Agent-Retries"] = str(gated.outcome.retries)


def _passing(
    received: CIMultiDictProxy[str], unwanted: frozenset[str], *, own: bool
) -> CIMultiDict[str]:
    """Copy the headers, less the unwanted ones and, with `own`, less the proxy's own."""
    headers = received.copy()
    names = set(map(str.lower, received))
    for name in [*names & unwanted, *filter(OWN.match, names if own else ())]:
        headers.popall(name, None)
    if listed := received.get("Connection"):
        for name in listed.split(","):
            headers.popall(name.strip(), None)
    return headers


def _decodable(offered: str) -> str:
    readable = [name for name in offered.split(",") if name.strip().lower().startswith(DECODABLE)]
    return ",".join(readable).strip() or "identity"
