import pytest

from tests.support.collector import Collector
from tests.support.receivers import Receivers


@pytest.fixture
async def receivers(aiohttp_server):
    mock = Receivers()
    server = await aiohttp_server(mock.app())
    mock.url = f"http://127.0.0.1:{server.port}"
    return mock


@pytest.fixture
async def collector(aiohttp_server):
    mock = Collector()
    server = await aiohttp_server(mock.app())
    mock.url = f"http://127.0.0.1:{server.port}"
    yield mock
    mock.hangs = False
