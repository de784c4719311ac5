"""Where the demo plays: the real proxy before the mock provider, both on loopback."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from msgspec import Struct

from llmguard_proxy.app import App, running
from llmguard_proxy.config.models import Settings
from llmguard_proxy.config.trees import merge
from llmguard_proxy.demo.agent import MODEL, Agent
from llmguard_proxy.demo.provider import Mock, mock_provider
from llmguard_proxy.domain import Json, Part, Usage
from llmguard_proxy.events import Report
from llmguard_proxy.pricing import PriceList, price_call

SHORT_RUN_STEPS = 10


class Stage(Struct):
    mock: Mock
    proxy: App
    token: str  # for the admin API
    http: aiohttp.ClientSession
    prices: PriceList

    def guarded(self, session: str, headers: Mapping[str, str], model: str = MODEL) -> Agent:
        return Agent(self.http, self.proxy.url, {"X-Agent-Session": session, **headers}, model)

    def unguarded(self) -> Agent:
        return Agent(self.http, self.mock.url)

    async def cost(self, usage: Usage) -> int | None:
        """Price many calls as one. The demo's model costs the same at any length."""
        await self.prices.loaded()
        priced = price_call([Part(usage)], [MODEL], self.mock.url, {}, time.time())
        return priced.cost if priced else None


@asynccontextmanager
async def set_stage(
    folder: Path,
    *sinks: Report,
    port: int = 0,
    more: Json | None = None,
    clock: Callable[[], float] = time.time,
) -> AsyncIterator[Stage]:
    """Start the mock and the proxy, with all state in `folder` and no user's settings."""
    token = secrets.token_urlsafe(24)
    async with (
        mock_provider() as mock,
        running(_settings(mock, folder, port, token, more or {}), *sinks, clock=clock) as proxy,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http,
    ):
        yield Stage(mock, proxy, token, http, PriceList())


def _settings(mock: Mock, folder: Path, port: int, token: str, more: Json) -> Settings:
    defaults = Settings()
    short = {"limits": {"run_steps": SHORT_RUN_STEPS}}
    own: Json = {
        "listen": {"port": port},
        "upstreams": {name: {"base_url": mock.url} for name in defaults.upstreams},
        "profiles": {**defaults.profiles, "short": short},
        "retry": {"base_delay": 0.2},
        "store": {"url": str(folder / "demo.db")},
        "admin": {"token": token},
    }
    return Settings.model_validate(merge(own, more))
