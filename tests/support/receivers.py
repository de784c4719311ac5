"""Slack and a webhook receiver, on loopback."""

import json
import time
from dataclasses import dataclass, field

from aiohttp import web

BOT_TOKEN = "xoxb-planted-token"
HOOK_PATH = "/services/T0/B0/planted-path"
SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
CHANNELS = ("C1", "C2")


@dataclass
class Received:
    at: float
    headers: dict
    raw: bytes
    ts: str = ""

    @property
    def json(self):
        return json.loads(self.raw)


@dataclass
class Receivers:
    url: str = ""
    failures: list = field(default_factory=list)  # responses to give first, in order
    pace: float = 0  # Slack's least gap between two messages in one channel
    attempts: list = field(default_factory=list)
    slack: list = field(default_factory=list)  # the messages that were accepted
    webhook: list = field(default_factory=list)
    _last: dict = field(default_factory=dict)

    def app(self):
        app = web.Application()
        app.router.add_post("/api/chat.postMessage", self._taking(self._post_message))
        app.router.add_post("/services/{rest:.*}", self._taking(self._incoming_webhook))
        app.router.add_post("/hook/planted-path", self._taking(self._generic_webhook))
        return app

    @property
    def by_bot(self):
        return {"slack": {"bot_token": BOT_TOKEN, "channel": "C1", "api_url": self.url + "/api/"}}

    @property
    def by_incoming_webhook(self):
        return {"slack": {"webhook_url": self.url + HOOK_PATH}}

    @property
    def by_webhook(self):
        return {"webhook": {"url": self.url + "/hook/planted-path", "secret": SECRET}}

    def _taking(self, answer):
        async def handle(request):
            got = Received(time.monotonic(), dict(request.headers), await request.read())
            self.attempts.append(got)
            return self.failures.pop(0) if self.failures else answer(request, got)

        return handle

    def _post_message(self, request, got):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            return not_ok("invalid_auth")
        if (channel := got.json["channel"]) not in CHANNELS:
            return not_ok("channel_not_found")
        if not self._accept(channel, got):
            return not_ok("ratelimited", status=429, headers={"Retry-After": "1"})
        return web.json_response({"ok": True, "channel": channel, "ts": got.ts})

    def _incoming_webhook(self, request, got):
        if request.path != HOOK_PATH:
            return web.Response(status=404, text="no_service")
        if not self._accept("", got):
            return web.Response(status=429, text="rate_limited", headers={"Retry-After": "1"})
        return web.Response(text="ok")

    def _generic_webhook(self, request, got):
        self.webhook.append(got)
        return web.Response(status=204)

    def _accept(self, channel, got):
        if channel in self._last and got.at - self._last[channel] < self.pace:
            return False
        self._last[channel], got.ts = got.at, f"1700000000.{len(self.slack):06}"
        self.slack.append(got)
        return True


def not_ok(error, **options):
    return web.json_response({"ok": False, "error": error}, **options)
