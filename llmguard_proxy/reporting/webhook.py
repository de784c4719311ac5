"""A notice as JSON, signed as the Standard Webhooks specification says."""

import hmac
import json
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime

from llmguard_proxy.config.models import Webhook
from llmguard_proxy.domain import Json, digest
from llmguard_proxy.events import Noticed
from llmguard_proxy.reporting.delivery import DeliveryError, open_client, refusal, translated_errors
from llmguard_proxy.reporting.text import usd_or_none
from llmguard_proxy.reporting.wording import sentences


async def send(notice: Noticed, webhook: Webhook) -> None:
    assert webhook.url
    body = json.dumps(payload(notice))
    with translated_errors():
        async with (
            open_client(webhook.url.get_secret_value()) as client,
            client.post(
                webhook.url.get_secret_value(),
                data=body,
                headers=_headers(body, webhook),
                allow_redirects=False,  # A redirect would drop the body, yet look like success.
            ) as response,
        ):
            if response.status >= 300:
                raise refusal(response.status, response.headers)


def payload(notice: Noticed) -> Json:
    of_session = notice.of_session
    # Receivers of the first release's notices expect "" for a missing text. Newer kinds have null.
    absent = "" if of_session and notice.kind != "ended" else None
    return {
        "type": notice.type,
        "timestamp": datetime.fromtimestamp(notice.at, UTC).isoformat(),
        "data": {
            "session": notice.session or None,
            "thread": notice.thread or absent,
            "client": notice.client or absent,
            "reason": notice.reason,
            "on_limit": notice.mode if of_session else None,
            "share": notice.share,
            "tokens": notice.tokens if of_session else None,
            "token_limit": notice.token_limit,
            "cost_usd": usd_or_none(notice.cost),
            "cost_limit_usd": usd_or_none(notice.cost_limit),
            "calls": notice.calls if of_session else None,
            "finding": notice.finding,
            "way_on": notice.way_on or absent,
            "url": notice.url or None,
            "text": " ".join(sentences(notice)),
            **({"upstream": notice.upstream} if notice.upstream else {}),
            **({"user": notice.user} if notice.user else {}),
        },
    }


def _headers(body: str, webhook: Webhook) -> dict[str, str]:
    # The id follows from the body, so a receiver can tell a retry from a new notice.
    message, now = f"msg_{digest(body)}", str(int(time.time()))
    headers = {"Content-Type": "application/json", "webhook-id": message, "webhook-timestamp": now}
    if webhook.secret:
        key = _key(webhook.secret.get_secret_value())
        signature = hmac.digest(key, f"{message}.{now}.{body}".encode(), "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
    return headers


def _key(secret: str) -> bytes:
    """Decode the secret as the specification's own libraries do, padded or not."""
    with suppress(ValueError):
        if key := b64decode(secret.strip().removeprefix("whsec_") + "=="):
            return key
    raise DeliveryError("notify.webhook.secret is not base64, with or without whsec_ before it")
