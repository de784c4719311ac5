"""What a request says of its own cost, before its answer does or in case it does not."""

import re
from collections.abc import Iterator

from llmguard_proxy.dialects.gemini.requests import model_in
from llmguard_proxy.dialects.wire import as_text
from llmguard_proxy.domain import CHARS_PER_TOKEN, Part, Usage, storable
from llmguard_proxy.proxy.body import Body
from llmguard_proxy.proxy.routes import Route

EMBEDDING = re.compile(r"(/embed(dings)?|:(batch)?embedContents?)/?$", re.IGNORECASE)
SPEECH = re.compile(r"/audio/speech/?$", re.IGNORECASE)

# The model in a form, or in JSON with too many values to parse.
MODEL = re.compile(rb'"model"(?:(?:\r\n[^\r]{1,200}){0,3}\r\n\r\n|\s{0,9}:\s{0,9}")([^\r"]{1,200})')
# A form has its short fields before its files or after them, so only its ends are searched.
END_BYTES = 2**16

# An image or a file costs far fewer tokens than its base64 would as text.
BLOB_TOKENS = 1500
BLOB_START = re.compile(rb'(?<=base64,)|(?<="data":")|(?<="data": ")')
MIN_BLOB_BYTES = 4096
# Searching a whole body for base64 costs more than parsing it, so it is only probed: at a glance
# first, and after a hit often enough to find every blob.
GLANCE_EVERY = 2**14
PROBE_EVERY = MIN_BLOB_BYTES - 100
PROBE = re.compile(rb"[A-Za-z0-9+/\\_=-]{100}")
BASE64 = re.compile(rb"[A-Za-z0-9+/\\_=-]+")


def estimate_tokens(plain: bytes) -> int:
    if not any(PROBE.match(plain, at) for at in range(GLANCE_EVERY, len(plain), GLANCE_EVERY)):
        return len(plain) // CHARS_PER_TOKEN
    blobs = [size for size in _blob_sizes(plain) if size >= MIN_BLOB_BYTES]
    return (len(plain) - sum(blobs)) // CHARS_PER_TOKEN + len(blobs) * BLOB_TOKENS


def _blob_sizes(plain: bytes) -> Iterator[int]:
    end = 0
    for at in range(PROBE_EVERY, len(plain), PROBE_EVERY):
        if at >= end and PROBE.match(plain, at):
            start = 1 + max(plain.rfind(mark, at - PROBE_EVERY, at) for mark in b'",')
            if BLOB_START.match(plain, start) and (blob := BASE64.match(plain, start)):
                end = blob.end()
                yield end - start


def model_elsewhere(received: Body, route: Route) -> str:
    """Find the model of a request that has none in a parsed body."""
    if received.model or route.kind != "other":
        return ""
    ends = b"" if received.json else received.plain[:END_BYTES] + received.plain[-END_BYTES:]
    if found := MODEL.search(ends):
        return found[1].decode(errors="replace")
    return storable(model_in(route.path))


def input_only(received: Body, route: Route, input_tokens: int) -> Part | None:
    """Estimate a call that is billed by its input: an embedding, or text to be spoken."""
    if route.kind != "other":
        return None
    if SPEECH.search(route.path):
        chars = len(as_text((received.json or {}).get("input")))
        return Part(Usage(input=chars // CHARS_PER_TOKEN), {"input_characters": chars})
    return Part(Usage(input=input_tokens)) if EMBEDDING.search(route.path) else None
