"""A receiver of OTLP over HTTP on loopback, which decodes the official protobuf messages."""

import asyncio
from dataclasses import dataclass, field

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Collector:
    url: str = ""
    status: int = 200
    hangs: bool = False
    requests: list = field(default_factory=list)  # (path and query, headers, body)
    batches: list = field(default_factory=list)  # the ResourceSpans that it accepted

    @property
    def spans(self):
        return [span for each in self.batches for scope in each.scope_spans for span in scope.spans]

    def app(self):
        app = web.Application()
        app.router.add_post("/{base:.*}v1/traces", self._export)
        return app

    async def _export(self, request):
        body = await request.read()
        self.requests.append((request.path_qs, request.headers, body))
        while self.hangs:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert request.content_type == "application/x-protobuf"
        if self.status == 200:
            self.batches += ExportTraceServiceRequest.FromString(body).resource_spans
        return web.Response(status=self.status, content_type="application/x-protobuf")


def attributes(message):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes
    }
