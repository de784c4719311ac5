"""The life of a `serve` process: start, say where it is, follow the settings, drain."""

import argparse
import asyncio
import gc
import ipaddress
import signal
import sys
from contextlib import AsyncExitStack, suppress

from llmguard_proxy import __version__
from llmguard_proxy.app import running
from llmguard_proxy.cli import flags
from llmguard_proxy.config import places
from llmguard_proxy.config.load import find_file, load
from llmguard_proxy.config.models import Settings
from llmguard_proxy.config.reload import watch
from llmguard_proxy.events import Announced
from llmguard_proxy.reporting.logs import Log

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# Enough for the bodies of several calls with histories of some megabytes.
KEPT_BYTES = 32 * 2**20

OPEN_TO_ALL = (
    "The proxy listens beyond loopback with no `clients` set: "
    "whoever can reach it can call through it, and can switch its limits off."
)


async def serve(args: argparse.Namespace) -> None:
    file, overrides, log = find_file(args.config), flags.overrides(args), Log(sys.stderr)
    _allow_many_connections()
    async with AsyncExitStack() as outermost, AsyncExitStack() as stack:
        outermost.callback(log.flush)
        if args.mock:
            overrides += flags.upstream_overrides(await flags.start_mock(stack))

        def read_settings() -> Settings:
            return load(file or find_file(None), overrides)  # `config set` may make the first file

        settings = read_settings()
        stopping = _on_signal()
        app = await stack.enter_async_context(running(settings, log))
        url = app.url.replace("//0.0.0.0", "//127.0.0.1").replace("//[::]", "//[::1]")
        stack.enter_context(places.record_address(url))
        watching = asyncio.create_task(watch(file, read_settings, settings, app.apply, app.report))
        outermost.callback(watching.cancel)  # it answers SIGHUP during the drain too
        await asyncio.sleep(0)  # SIGHUP has its handler before anyone hears that we are up
        _collect_less()
        _keep_freed_memory()
        if not (_is_loopback(settings.listen.host) or settings.clients):
            app.report(Announced(OPEN_TO_ALL, "warning"))
            log.flush()
        greeting = _greeting(app.url, url, settings, str(file or "defaults"), args.mock)
        print(greeting, end="", flush=True)
        await stopping.wait()
        await app.withdraw()


def _on_signal() -> asyncio.Event:
    """Return an event that the first stop signal sets. A second signal ends the process."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop(number: int, frame: object) -> None:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(stopping.set)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    return stopping


def _allow_many_connections() -> None:
    """Raise the limit on open files, often 1,024 or less, since a call takes two sockets."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2**16 if hard == resource.RLIM_INFINITY else min(hard, 2**16)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _collect_less() -> None:
    """Collect garbage less often: a history parses into thousands of objects, with no cycle."""
    gc.freeze()
    gc.set_threshold(10_000)


def _keep_freed_memory() -> None:
    """Have glibc keep freed memory, so that each long request need not get it from the kernel.

    glibc keeps up to twice the size of the largest block that has been freed, as mallopt(3) says
    under M_MMAP_THRESHOLD. The block made here is never written to, so it takes no memory.
    """
    bytes(KEPT_BYTES // 2)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _greeting(bound: str, url: str, settings: Settings, source: str, mock: bool) -> str:
    lines = [
        f"llmguard-proxy {__version__} is listening on {bound}",
        "",
        f"  export OPENAI_BASE_URL={url}/v1",
        f"  export ANTHROPIC_BASE_URL={url}",
        f"  export GOOGLE_GEMINI_BASE_URL={url}",
        "",
        f"  Limits    {_limits(settings)}",
        f"  Settings  {source}" + (f", profile {settings.profile}" if settings.profile else ""),
        f"  Console   {url}/admin/ (`llmguard-proxy sessions console` prints a sign-in link)",
    ]
    if mock:
        lines.append(
            '  Provider  the mock; try "test loop", "test retry", "test budget", "test steps"'
        )
    return "\n".join([*lines, "", ""])


def _limits(settings: Settings) -> str:
    policy = settings.policies[settings.profile]
    limits, loops = policy.limits, policy.loops
    caps = {"an hour": settings.hourly, "a day": settings.daily, "a month": settings.monthly}
    kept = set(settings.unlimited.keep) if settings.unlimited.default else None
    parts = [
        ("budget", limits.session_tokens, "{:,} tokens a session"),
        ("budget", limits.session_cost_usd, "${:,g} a session"),
        ("budget", limits.session_calls, "{:,} calls a session"),
        ("steps", limits.run_steps, "{:,} steps a run"),
        ("loops", loops.stop_at if loops.enabled else None, "a loop is stopped at {} repeats"),
        *(("", cap.tokens, "{:,} tokens " + per) for per, cap in caps.items()),
        *(("", cap.cost_usd, "${:,g} " + per) for per, cap in caps.items()),
    ]
    shown = [
        text.format(limit)
        for guard, limit, text in parts
        if limit is not None and (kept is None or not guard or guard in kept)
    ]
    mode = [f"on_limit: {policy.on_limit}"] * (policy.on_limit != "auto")
    return "; ".join(["unlimited mode"] * (kept is not None) + shown + mode) or "none"
