"""What the proxy keeps in the state folder."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmguard_proxy.config import places
from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import UserError


def test_the_admin_token_is_made_once_for_its_owner_alone():
    with ThreadPoolExecutor(8) as pool:
        (token,) = set(pool.map(places.admin_token, [Settings()] * 8))
    (file,) = places.state_folder().iterdir()
    assert file.read_text().strip() == token
    assert len(token) >= 32
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_given_token_touches_no_folder(tmp_path):
    assert places.admin_token(Settings(admin={"token": "given"})) == "given"
    assert not list(tmp_path.iterdir())


def test_an_emptied_token_file_does_not_open_the_door():
    (places.state_folder() / "admin-token").write_text("\n")
    with pytest.raises(UserError, match="is empty"):
        places.admin_token(Settings())


def test_the_newest_proxy_is_found_and_then_the_one_before():
    with places.record_address("http://127.0.0.1:1"):
        os.utime(next(places.state_folder().iterdir()), (1, 1))
        with places.record_address("http://127.0.0.1:2"):
            assert places.find_address() == "http://127.0.0.1:2"
        assert places.find_address() == "http://127.0.0.1:1"
    assert places.find_address() is None


def test_a_state_folder_that_cannot_be_made_is_named_but_does_not_stop_serving(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(UserError, match="cannot make the state folder"):
        places.state_folder()
    with places.record_address("http://127.0.0.1:1"):
        assert places.find_address() is None
