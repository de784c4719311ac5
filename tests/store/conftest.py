import pytest

from llmguard_proxy.store import open_store
from tests.support.redis import redis, store_url  # noqa: F401


@pytest.fixture
async def opened():
    """`await opened(url)` gives a store that is closed when the test ends."""
    stores = []

    async def open_one(url):
        stores.append(await open_store(url and str(url)))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()
