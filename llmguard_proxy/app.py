"""Assembles a running proxy: store, gate, reporting and routes."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from llmguard_proxy.admin.routes import add_admin, answer_me
from llmguard_proxy.config import places
from llmguard_proxy.config.models import Settings, Tracing
from llmguard_proxy.domain import UserError
from llmguard_proxy.events import Announced, Event, Faulted, Report
from llmguard_proxy.proxy import upstream
from llmguard_proxy.proxy.connections import Connections
from llmguard_proxy.proxy.keys import client_of
from llmguard_proxy.proxy.path import Proxy
from llmguard_proxy.proxy.routes import find_route
from llmguard_proxy.reporting.metrics import Metrics
from llmguard_proxy.reporting.notices import Notices
from llmguard_proxy.sessions.clients import Clients
from llmguard_proxy.sessions.gate import Gate
from llmguard_proxy.sessions.operator import Operator
from llmguard_proxy.sessions.state.transaction import Database
from llmguard_proxy.store import open_store
from llmguard_proxy.store.interface import Store, StoreError

if TYPE_CHECKING:
    from llmguard_proxy.reporting.traces import Traces

# With the default drain this still fits inside Kubernetes' 30 seconds.
FLUSH_SECONDS = 3

# Once the port is closed, a request on a connection just accepted gets this long to arrive.
LAST_REQUEST_SECONDS = 0.5


class App:
    def __init__(
        self, settings: Settings, store: Store, sinks: Sequence[Report], clock: Callable[[], float]
    ) -> None:
        self.url = ""
        self.site: web.TCPSite | None = None
        self._withdrawing = False
        self._admin_tokens, self.settings = places.admin_tokens(settings), settings
        self._traces = _start_traces(settings.traces, self.report)
        self._connections = Connections()
        self.gate = Gate(Database(store, lambda: self.settings, self.report, clock))
        self.operator, self.clients = Operator(self.gate), Clients(self.gate)
        self.proxy = Proxy(self.gate, self._connections, lambda: self.settings, self.report)
        self.metrics = Metrics(lambda: len(self.proxy.calls))
        self.notices = Notices(lambda: self.settings, store, self.report)
        self._sinks: list[Report] = [self.metrics, self.notices, *sinks]
        if self._traces:
            self._sinks.append(self._traces)

    def apply(self, settings: Settings) -> None:
        """Use these settings for new calls. Calls in flight keep those that they began with."""
        self._admin_tokens = places.admin_tokens(settings)
        self.settings = settings
        self._connections.forget_certificates()

    def report(self, event: Event) -> None:
        for sink in self._sinks:
            try:
                sink(event)
            except Exception as error:
                if not isinstance(event, Faulted):
                    self.report(Faulted("reporting", error))

    def routes(self) -> web.Application:
        app = web.Application()
        app.on_response_prepare.append(self._close_if_withdrawing)
        app.router.add_get("/", _welcome)
        app.router.add_get("/favicon.ico", _nothing)
        app.router.add_get("/healthz", _healthy)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/me", self._me)
        add_admin(app, self.operator, self.clients, lambda: self._admin_tokens)
        app.router.add_route("*", r"/{path:[\s\S]*}", self.proxy.handle)
        return app

    async def withdraw(self) -> None:
        """Fail readiness but go on serving for `listen.unready_seconds`, then close the port.

        A balancer that never asks about readiness passes a 503 on to the agent, whereas after a
        refused connection it tries another replica.
        """
        if self.site and (seconds := self.settings.listen.unready_seconds):
            self._withdrawing = True
            self.report(Announced(f"Not ready, but serving for {seconds:g} s more."))
            await asyncio.sleep(seconds)
            await self.site.stop()
            await asyncio.sleep(LAST_REQUEST_SECONDS)

    async def drain(self) -> None:
        """Fail readiness, let the calls in flight finish, and settle those that do not."""
        self.proxy.draining = True
        self.proxy.waits.end_all()
        calls, seconds = self.proxy.calls, self.settings.listen.drain_seconds
        if calls:
            self.report(Announced(f"Waiting up to {seconds:g} s for {len(calls)} calls in flight."))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.proxy.idle.wait()
        self.proxy.cut_all()

    async def close(self) -> None:
        try:
            await self.gate.heal(leaving=True)
        except StoreError:
            self.report(Announced("The store is still down: the outage's spend is lost.", "error"))
        async with asyncio.TaskGroup() as flushes:
            flushes.create_task(self.notices.close(FLUSH_SECONDS))
            if self._traces:
                flushes.create_task(self._traces.close())
        await self._connections.close()

    async def _close_if_withdrawing(
        self, request: web.Request, response: web.StreamResponse
    ) -> None:
        if self._withdrawing:
            response.force_close()
            response.headers["Connection"] = "close"

    async def _ready(self, request: web.Request) -> web.Response:
        if self._withdrawing or self.proxy.draining:
            return web.Response(status=503, text="shutting down\n")
        if self.gate.db.fault and self.settings.store.on_failure == "reject":
            return web.Response(status=503, text="the store is unavailable\n")
        return web.Response(text="ready\n")

    async def _me(self, request: web.Request) -> web.StreamResponse:
        if not self.settings.clients:  # then it is a provider's path like any other
            return await self.proxy.handle(request)
        route = find_route(request.method, request.raw_path, request.headers)
        return await answer_me(self.clients, client_of(request.headers, route, self.settings))

    async def _metrics(self, request: web.Request) -> web.Response:
        sessions = None
        with suppress(StoreError):
            sessions = await self.operator.roster.count()
        body, content_type = self.metrics.render(sessions)
        return web.Response(body=body, headers={"Content-Type": content_type})


@asynccontextmanager
async def running(
    settings: Settings, *sinks: Report, clock: Callable[[], float] = lambda: time.time()
) -> AsyncIterator[App]:
    """Run a listening proxy. On leaving, drain it, settle its calls, flush notices and spans."""
    async with AsyncExitStack() as stack:
        warnings: list[str] = []
        store = await open_store(settings.store.url, warnings.append, settings)
        stack.push_async_callback(store.close)
        app = App(settings, store, sinks, clock)
        stack.push_async_callback(app.close)
        for warning in warnings:
            app.report(Announced(warning, "warning"))
        upkeep = asyncio.create_task(app.gate.run_chores())
        stack.callback(upkeep.cancel)
        runner = runner_for(app.routes())
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        app.site, app.url = await _listen(runner, settings.listen.host, settings.listen.port)
        stack.push_async_callback(app.drain)
        yield app


def _start_traces(settings: Tracing, report: Report) -> "Traces | None":
    if not settings.endpoint:
        return None
    try:
        from llmguard_proxy.reporting.traces import Traces
    except ImportError:
        raise UserError(
            "traces.endpoint needs OpenTelemetry; install llmguard-proxy[traces] to get it."
        ) from None
    try:
        return Traces(settings, report)
    except ValueError as error:
        why = str(error).rstrip(".")
        raise UserError(f"traces.endpoint or an OTEL_ variable is not valid: {why}.") from None


def runner_for(routes: web.Application) -> web.AppRunner:
    # aiohttp logs a malformed request with its bytes, and those may hold a key.
    silent = logging.Logger("aiohttp.server", logging.CRITICAL + 1)
    return web.AppRunner(
        routes,
        logger=silent,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=1,
        max_field_size=upstream.MAX_HEADER_BYTES,
        max_line_size=upstream.MAX_HEADER_BYTES,
    )


async def _listen(runner: web.AppRunner, host: str, port: int) -> tuple[web.TCPSite, str]:
    site = web.TCPSite(runner, host, port, backlog=2048)
    try:
        await site.start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(
            f"Cannot listen on {host}:{port}: {cause} (see --host and --port)."
        ) from None
    return site, str(URL.build(scheme="http", host=host)) + f":{runner.addresses[0][1]}"


async def _welcome(request: web.Request) -> web.Response:
    return web.Response(text="llmguard-proxy: use this address as a base URL, or open /admin/\n")


async def _nothing(request: web.Request) -> web.Response:
    return web.Response(status=204)


async def _healthy(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")
