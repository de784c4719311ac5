"""Calls the provider, again if the rules allow, until there is something to send the client."""

from contextlib import suppress

from yarl import URL

from llmguard_proxy.dialects import lazy
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.domain import Json, Refusal
from llmguard_proxy.proxy.attempt import Incoming, attempt
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.connections import Connections
from llmguard_proxy.proxy.headers import signed_headers
from llmguard_proxy.proxy.pauses import Pauses, cause_of
from llmguard_proxy.proxy.retry import (
    MAY_BE_BILLED,
    ONLY_COMPUTES,
    TURNED_AWAY,
    Failure,
    Rejected,
    is_permanent,
)
from llmguard_proxy.proxy.upstream import NoAnswer, Outgoing

REDIRECTS = (301, 302, 303, 307, 308)
MAX_REDIRECTS = 5


async def forward(call: Call, connections: Connections, outgoing: Outgoing) -> Incoming:
    last: Incoming | None = None
    billed, may_recover = 0, True
    pauses = Pauses(call)
    while True:
        failure: Failure
        try:
            last = await _follow_redirects(call, connections, outgoing)
        except NoAnswer as error:
            failure, detail = error.cause, error.detail
        else:
            last.billed_before = bool(billed)
            if (rejected := last.rejection(outgoing.url)) is None:
                pauses.record(failed=False)
                return last
            failure = rejected
            if not (last.whole or last.error):
                call.outcome.permanent = is_permanent(failure)
                return last
        call.outcome.billable = bool(billed) or failure in MAY_BE_BILLED
        if may_recover and isinstance(failure, Rejected) and _recover(call, outgoing, failure):
            may_recover = False
        elif not (_may_resend(call, outgoing, failure) and await pauses.back_off(failure, billed)):
            # The status of an error inside a 200 is a guess, so no client is stopped over it.
            call.outcome.permanent = is_permanent(failure) and not (last and last.error)
            if last:
                return last
            raise _unreachable(call, failure, detail)
        billed += failure in MAY_BE_BILLED


async def _follow_redirects(call: Call, connections: Connections, outgoing: Outgoing) -> Incoming:
    """Make one attempt, following redirects here so that the final answer is charged."""
    for _ in range(MAX_REDIRECTS + 1):
        incoming = await attempt(call, connections, outgoing)
        status, location = incoming.exchange.status, incoming.exchange.headers.get("Location")
        if status not in REDIRECTS or not location or _client_may_follow(call, status, location):
            return incoming
        incoming.exchange.close()
        outgoing.url = _redirected_url(call, outgoing.url, location)
        if status < 307:
            outgoing.method, outgoing.body = "GET", b""
    raise _bad_redirect(call, f"more than {MAX_REDIRECTS} times")


def _client_may_follow(call: Call, status: int, location: str) -> bool:
    """Say whether the client can follow a redirect without spending anything unseen.

    After a 301 or 302 to a bare path, it comes back to the proxy without its request's body. But
    it would lose a /u/NAME prefix on the way, and its key would go to another upstream.
    """
    is_bare_path = location.startswith("/") and location[1:2] not in ("/", "\\", "\t")
    comes_back = is_bare_path and call.request.raw_path == call.route.target
    return call.route.kind == "free" or (status in (301, 302) and comes_back)


def _redirected_url(call: Call, url: str, location: str) -> str:
    """Return the URL that a redirect leads to. Refuse another origin, unless it only adds TLS."""
    old = URL(url, encoded=True)
    with suppress(ValueError):
        new = old.join(URL(location))
        was, now = (old.scheme, old.port), (new.scheme, new.port)
        adds_tls = was == ("http", 80) and now == ("https", 443)
        if new.host == (old.host or "").lower() and (now == was or adds_tls):
            return str(new.with_user(old.user).with_password(old.password))
        raise _bad_redirect(call, f"to another origin, {new.origin()}")
    raise _bad_redirect(call, "to something that is not a URL")


def _bad_redirect(call: Call, how: str) -> Refusal:
    message = f"The upstream {call.route.upstream!r} redirected the call {how}; check its base_url."
    return Refusal(502, "upstream_redirected", message)


def _may_resend(call: Call, outgoing: Outgoing, failure: Failure) -> bool:
    """Say whether a request can go again without making a second batch, file, job or the like."""
    if isinstance(failure, Rejected):
        if failure.status in TURNED_AWAY:
            return True
    elif not (call.exchange and call.exchange.sent_at):
        return True
    if call.route.kind == "step":
        return _request_body(call, outgoing).get("background") is not True
    return call.route.kind != "other" or bool(ONLY_COMPUTES.search(call.route.path))


def _request_body(call: Call, outgoing: Outgoing) -> Json:
    """Parse the request as it went out. The result is empty if it cannot be read."""
    plain = outgoing.body if "Content-Encoding" not in outgoing.headers else call.decoded
    try:
        return {} if call.unread else lazy.loads(plain)
    except UnknownShape:
        return {}


def _recover(call: Call, outgoing: Outgoing, error: Rejected) -> bool:
    """Repair `outgoing` after a 400, if the dialect knows how, and say whether it did.

    A provider may refuse signed thinking when a note that came before it has been lost.
    """
    if error.status != 400 or call.route.kind not in ("step", "count"):
        return False
    if signed_headers(outgoing.headers, outgoing.url):
        return False
    body = _request_body(call, outgoing)
    headers = call.route.dialect.recover(body, outgoing.headers, error.body) if body else None
    if headers is None:
        return False
    outgoing.headers.update(headers)
    outgoing.headers.popall("Content-Encoding", None)
    outgoing.body = lazy.dumps(body)
    return True


def _unreachable(call: Call, failure: Failure, detail: str) -> Refusal:
    message = f"No answer from the upstream {call.route.upstream!r}: {detail}."
    if cause_of(failure) == "timeout":
        return Refusal(504, "upstream_timeout", message)
    return Refusal(502, "upstream_unreachable", message)
