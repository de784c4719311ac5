"""A request's path: identify, read, judge and hold, forward, relay and meter, settle, report."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from llmguard_proxy.config.models import Settings, Upstream
from llmguard_proxy.dialects.own_ids import StandIns
from llmguard_proxy.domain import Job, Refusal
from llmguard_proxy.events import Faulted, Report
from llmguard_proxy.proxy import answers, intake
from llmguard_proxy.proxy.call import Call
from llmguard_proxy.proxy.connections import Connections
from llmguard_proxy.proxy.forward import forward
from llmguard_proxy.proxy.relay import Broken, complete, relay
from llmguard_proxy.proxy.request import caller_of, check_model, describe, prepare, read
from llmguard_proxy.proxy.routes import Route, find_route, upstream_of
from llmguard_proxy.proxy.waiting import wait_for_person
from llmguard_proxy.proxy.waits import Waits, shutting_down
from llmguard_proxy.sessions.gate import Gate


class Proxy:
    def __init__(
        self,
        gate: Gate,
        connections: Connections,
        settings: Callable[[], Settings],
        report: Report,
    ) -> None:
        self._gate, self._connections = gate, connections
        self._settings, self._report = settings, report
        self._memory = intake.Memory()
        self._stand_ins = StandIns()
        self.waits = Waits(gate.db.clock)
        self.calls: dict[asyncio.Task[object], Call] = {}
        self.draining = False
        self.job: Job | None = None  # set by `run`
        self.idle = asyncio.Event()  # set while no call is in flight
        self.idle.set()

    async def _serve(self, call: Call) -> web.StreamResponse:
        upstream = upstream_of(call.route, call.settings)
        caller = caller_of(call)
        received = await read(call)
        check_model(call, caller.client, received)
        info = describe(call, caller, received, upstream, self.job)
        place = None
        while True:
            call.gated = self._gate.admit(info, received.conversation, call.outcome, place)
            async with call.gated as admission:
                if admission.decision.action in ("finish", "reject"):
                    return await answers.stop(call, received)
                if admission.decision.action == "forward":
                    outgoing = prepare(call, received, upstream)
                    del received  # neither it nor `outgoing` should stay in memory for long
                    try:
                        incoming = await forward(call, self._connections, outgoing)
                        del outgoing
                        last_bytes = await relay(call, incoming)
                    except BaseException:
                        call.hang_up_on_provider()  # before settling, which may have to wait
                        raise
                    break
            place = admission.place
            await wait_for_person(call, received)
        response = await complete(call, incoming, last_bytes)
        if call.ending != "stopped":
            call.ending = "answered" if call.outcome.status < 400 else "provider_error"
        return response

    async def handle(
        self, request: web.BaseRequest, route: Route | None = None, upstream: Upstream | None = None
    ) -> web.StreamResponse:
        """Serve a request. It always ends in an answer or a broken connection, and a report.

        An intercepted request comes with its route, and with an upstream for its host.
        """
        call, task = self._open(request, route, upstream), asyncio.current_task()
        assert task
        self.calls[task] = call
        self.idle.clear()
        try:
            self._check_room(call)
            return await self._serve(call)
        except (Refusal, Broken, ConnectionError) as error:
            return await _fail(call, error)
        except Exception as error:
            self._report(Faulted("relaying a call", error))
            message = "The proxy failed; its log says where."
            return await _fail(call, Refusal(500, "proxy_error", message))
        finally:
            del self.calls[task]
            if not self.calls:
                self.idle.set()
            call.end()

    def cut_all(self) -> None:
        """End the calls in flight, at shutdown."""
        for task, call in self.calls.items():
            call.mark_cut()
            task.cancel()

    def _open(
        self, request: web.BaseRequest, route: Route | None, upstream: Upstream | None
    ) -> Call:
        settings = self._settings()
        route = route or find_route(request.method, request.raw_path, request.headers)
        if upstream:
            upstreams = settings.upstreams | {route.upstream: upstream}
            settings = settings.model_copy(update={"upstreams": upstreams})
        allowance = intake.Allowance(self._memory, settings.listen)
        return Call(request, route, settings, allowance, self._report, self._stand_ins, self.waits)

    def _check_room(self, call: Call) -> None:
        limit = call.settings.listen.max_calls
        if self.draining:
            raise shutting_down()
        if limit is not None and len(self.calls) > limit:
            raise Refusal(503, "overloaded", f"Over listen.max_calls ({limit:,}) are in flight.")
        if call.request.headers.get("Upgrade", "").lower() == "websocket":
            raise Refusal(426, "http_only", "WebSockets cannot be guarded; use HTTP.")


async def _fail(call: Call, error: Exception) -> web.StreamResponse:
    if call.response is None or (call.opened_early and isinstance(error, Refusal)):
        gone = Refusal(499, "hung_up", "The client left.")
        return await answers.refuse(call, error if isinstance(error, Refusal) else gone)
    if not isinstance(error, ConnectionError):
        call.ending = "stopped" if isinstance(error, Refusal) and error.status == 402 else "broken"
    return answers.break_off(call)
