"""Which trace a call belongs to, by the headers of W3C Trace Context.

The log names the trace with or without OpenTelemetry, so this does not use its parser.
"""

import re
import secrets

from multidict import CIMultiDictProxy

from llmguard_proxy.events import Trace

# An id of all zeros is invalid, and so is version ff. Only versions after 00 may add fields.
TRACEPARENT = re.compile(
    r"(?!ff|00.{53}.)[0-9a-f]{2}"
    r"-(?!0{32})(?P<trace>[0-9a-f]{32})"
    r"-(?!0{16})(?P<parent>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(-.*)?"
)


def callers_trace(headers: CIMultiDictProxy[str]) -> Trace | None:
    """Read the caller's trace. A `traceparent` that is malformed or sent twice names none."""
    given = headers.getall("traceparent", ())
    if len(given) != 1 or not (found := TRACEPARENT.fullmatch(given[0].strip())):
        return None
    state = ",".join(headers.getall("tracestate", ()))
    return Trace(found["trace"], found["parent"], int(found["flags"], 16), state)


def new_trace() -> Trace:
    return Trace(secrets.token_hex(16))
