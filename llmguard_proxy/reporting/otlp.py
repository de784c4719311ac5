"""OpenTelemetry's exporter for OTLP over HTTP, made to say why a batch did not arrive."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from yarl import URL

from llmguard_proxy.outbound import proxy_for

PATH = "/v1/traces"


def traces_url(endpoint: str) -> str:
    """Give the address that takes spans, from that address or from the receiver's base URL."""
    url = urlsplit(endpoint)
    return url._replace(path=url.path.rstrip("/").removesuffix(PATH) + PATH).geturl()


class Exporter(SpanExporter):
    """Calls `on_done`, in the SDK's thread, with each batch's size and why it was lost, if so."""

    def __init__(
        self, endpoint: str, headers: Mapping[str, str], on_done: Callable[[int, str], None]
    ) -> None:
        self._session, self._on_done = _Session(proxy_for(URL(endpoint, encoded=True))), on_done
        self._otlp = OTLPSpanExporter(
            traces_url(endpoint), headers=dict(headers), session=self._session
        )

    @property
    def trouble(self) -> str:
        """Why the latest attempt failed, while its batch is still being tried."""
        return self._session.trouble

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        with suppress(Exception):  # An older exporter raises its HTTP client's errors.
            result = self._otlp.export(spans)
        unexplained = "" if result is SpanExportResult.SUCCESS else "no request could be made"
        cause, self._session.trouble = self.trouble or unexplained, ""
        self._on_done(len(spans), cause)
        return result

    def shutdown(self) -> None:
        self._otlp.shutdown()  # type: ignore[no-untyped-call]


class _Session(requests.Session):
    """Words what went wrong with its latest request. An error's own text would quote the URL."""

    def __init__(self, proxy: str | None) -> None:
        super().__init__()
        self.trust_env = False  # A login in .netrc would replace the Authorization header.
        self.proxies = {"all": proxy} if proxy else {}
        self.trouble = ""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            response = super().send(request, **options)
        except requests.exceptions.SSLError:
            self.trouble = "its TLS certificate or handshake was refused"
            raise
        except requests.Timeout:
            self.trouble = "it did not answer in time"
            raise
        except requests.RequestException:
            self.trouble = "it could not be reached"
            raise
        except OSError:
            self.trouble = "a certificate file that an OTEL_ variable names is missing"
            raise
        self.trouble = "" if response.status_code < 300 else f"it answered {response.status_code}"
        return response
