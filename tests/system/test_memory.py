"""Bodies that would fill the memory, against a process that may have 512 MiB."""

import asyncio
import gzip
import re
from pathlib import Path
from zlib import crc32

import msgspec
import psutil
import pytest

from llmguard_proxy.proxy.intake import zstd
from tests.support.calls import begin
from tests.support.dialects import request
from tests.support.redis import store_url  # noqa: F401

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="RLIMIT_DATA covers mmap only on Linux")

MB = 2**20
GZIP, ZSTD = {"Content-Encoding": "gzip"}, {"Content-Encoding": "zstd"}


def cap_memory():
    import resource

    # Not RLIMIT_AS, which also counts the 64 MB that malloc sets aside, unused, for each thread.
    resource.setrlimit(resource.RLIMIT_DATA, (512 * MB, 512 * MB))


def request_with(value):
    return b'{"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}], "x": %b}' % value


def many(value, megabytes):
    return request_with(b"[%b0]" % (value * int(megabytes * MB / len(value))))


# For each: how to make it, its headers, and what may become of it.
HEAVY = {
    "gzip of 4 GB": (lambda: gzip.compress(bytes(16 * MB)) * 256, GZIP, {413, 503}),
    "zstd of 4 GB": (lambda: zstd.compress(bytes(16 * MB)) * 256, ZSTD, {413, 503}),
    "deep arrays": (lambda: request_with(b"[" * 10**6 + b"]" * 10**6), {}, {200}),
    "deep objects": (lambda: request_with(b'{"a":' * 10**6 + b"0" + b"}" * 10**6), {}, {200}),
    "60 MB of empty arrays": (lambda: gzip.compress(many(b"[],", 60)), GZIP, {200, 503}),
    "4 MB of empty arrays": (lambda: gzip.compress(many(b"[],", 3.9)), GZIP, {200, 503}),
    "60 MB of text": (lambda: request_with(b'"%b"' % (b"x" * 60 * MB)), {}, {200, 503}),
}


@pytest.mark.parametrize("kind", HEAVY)
async def test_a_heavy_body_is_refused_or_relayed_while_other_calls_go_on(
    serve,
    provider,
    store_url,  # noqa: F811
    kind,
):
    proxy = await serve(store={"url": store_url}, popen={"preexec_fn": cap_memory})
    make, headers, allowed = HEAVY[kind]
    body, meanwhile = make(), []

    heavy = asyncio.gather(
        *(proxy.post(body, session=f"heavy {n}", headers=headers) for n in range(6))
    )
    while not heavy.done():
        meanwhile.append(await begin(proxy))
        await asyncio.sleep(0.01)

    assert {reply.status for reply in await heavy} <= allowed
    assert (await proxy.post(body, headers=headers)).status in allowed - {503}
    assert {reply.status for reply in meanwhile} == {200}
    assert (await proxy.session("job"))["calls"] == len(meanwhile)
    assert "MemoryError" not in proxy.log.read_text()


def history_with(steps, result="done", arguments="", **options):
    script = [("user", "go")]
    for n in range(steps):
        script += [
            ("model", "", (f"c{n}", "read", {"n": n, "text": arguments})),
            ("results", (f"c{n}", result)),
        ]
    return msgspec.json.encode(request("chat", *script, model="gpt-4o", **options))


def cap_address_space():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (900 * MB, 900 * MB))


def peak_megabytes(proxy):
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) / 1024


@pytest.mark.parametrize("place", ["result", "arguments"])
async def test_a_60_mb_request_is_changed_within_900_mb_of_address_space(serve, provider, place):
    proxy = await serve(popen={"preexec_fn": cap_address_space})
    body = history_with(1, **{place: "x" * 60 * MB}, stream=True)

    assert (await proxy.post(body, session="job")).status == 200

    asked = body[:-1] + b',"stream_options":{"include_usage":true}}'
    assert crc32(provider.received[-1].body) == crc32(asked)
    assert "MemoryError" not in proxy.log.read_text()


async def test_two_55_mb_histories_with_an_emoji_in_each_result_fit_in_512_mb(serve):
    proxy = await serve()
    body = history_with(1000, "🙂" + "x" * (55 * MB // 1000))

    replies = await asyncio.gather(*(proxy.post(body, session=name) for name in "ab"))

    assert [reply.status for reply in replies] == [200, 200]
    assert peak_megabytes(proxy) < 512
