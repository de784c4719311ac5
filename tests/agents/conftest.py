import pytest

from llmguard_proxy.demo.provider import mock_provider
from tests.support.strict import Strict


@pytest.fixture
async def strict():
    async with mock_provider(Strict()) as mock:
        yield mock


@pytest.fixture
async def proxy(start, strict):
    """The default settings, before a provider that must never have cause to refuse a request."""
    yield await start(upstream=strict.url)
    assert strict.refused == []
