"""What Slack and the webhook share: one HTTP client's set-up, and why a notice did not arrive."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, get_args

import aiohttp
from yarl import URL

from llmguard_proxy.events import Announced
from llmguard_proxy.outbound import proxy_for, system_trust
from llmguard_proxy.retry_after import read_retry_after

Sink = Literal["slack", "webhook"]
SINKS: tuple[Sink, ...] = get_args(Sink)

ATTEMPT_SECONDS = 10


class Undelivered(Announced, kw_only=True):
    """A notice that was given up."""

    sink: Sink


class DeliveryError(Exception):
    """One attempt failed. The text holds no URL and no token, since both are secrets."""

    def __init__(self, text: str, *, transient: bool = False, retry_after: float = 0) -> None:
        super().__init__(text)
        self.transient = transient  # worth another attempt
        self.retry_after = retry_after


def open_client(url: str) -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(ATTEMPT_SECONDS)
    connector = aiohttp.TCPConnector(ssl=system_trust() or True)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, proxy=proxy_for(URL(url)))


def refusal(status: int, headers: Mapping[str, str], detail: str = "") -> DeliveryError:
    return DeliveryError(
        f"it answered {status}{detail}",
        transient=status in (408, 429) or status >= 500,
        retry_after=read_retry_after(headers.get("Retry-After", ""), time.time()) or 0,
    )


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turn aiohttp's errors into DeliveryError, without their text, which quotes the secret URL."""
    try:
        yield
    except TimeoutError:
        raise DeliveryError(f"no answer came in {ATTEMPT_SECONDS} s", transient=True) from None
    except aiohttp.ClientSSLError:
        raise DeliveryError("its TLS certificate or handshake was refused") from None
    except aiohttp.ClientConnectorDNSError:
        raise DeliveryError("its host name was not found", transient=True) from None
    except aiohttp.ClientConnectorError as error:
        cause = os.strerror(error.errno) if error.errno else "no connection"
        raise DeliveryError(f"it could not be reached ({cause})", transient=True) from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise DeliveryError("its address is not an http or https URL") from None
    except aiohttp.ClientError as error:
        raise DeliveryError(
            f"the exchange broke ({type(error).__name__})", transient=True
        ) from None
