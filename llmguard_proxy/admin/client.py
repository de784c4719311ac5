"""The admin API from the outside: finding the local proxy, and calling it."""

import json
from http.client import HTTPException
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, Request

from msgspec import Struct

from llmguard_proxy.config import places
from llmguard_proxy.config.models import Listen, Settings
from llmguard_proxy.domain import Json, UserError
from llmguard_proxy.outbound import system_trust

LOOPBACK = ("127.0.0.1", "::1", "localhost")
TIMEOUT_SECONDS = 60


class NoProxy(UserError):
    """Nothing at the address answers as the admin API does, so nothing was asked of it."""


class UnknownSession(UserError):
    """The store has no session with the id."""


class Client(Struct, frozen=True):
    url: str
    token: str
    offline: bool = False  # this process serves the API itself, on the store

    @property
    def console_link(self) -> str:
        return f"{self.url}/admin/#token={quote(self.token, safe='')}"

    def call(self, method: str, path: str, query: Json, body: Json | None = None) -> Json:
        address = f"{self.url}/admin/api/{path}?{urlencode(query, errors='replace')}"
        data = None if body is None else json.dumps(body).encode()
        request = Request(address, data, {"Content-Type": "application/json"}, method=method)
        request.add_header("Authorization", f"Bearer {self.token}".encode().decode("latin-1"))
        match _send(self.url, request):
            case 200, dict(answer):
                return answer
            case 401, _ if self.offline:
                raise UserError(
                    "refused the admin token: --token must be admin.token from the settings, "
                    "or else the one in the state folder."
                )
            case 401, _:
                raise UserError(
                    f"the proxy at {self.url} refused the admin token; "
                    "give --token, or the --config that it was started with."
                )
            case _, {"error": {"code": "unknown_session", "message": str(message)}}:
                raise UnknownSession(message)
            case _, {"error": {"message": str(message)}}:
                raise UserError(message)
            case status, _:
                raise UserError(f"{self.url} answered with status {status}.")

    def call_session(self, method: str, session: str, part: str, body: Json | None = None) -> Json:
        return self.call(method, f"sessions/-{part}", {"id": session}, body)


def find_proxy(url: str | None, token: str | None, settings: Settings) -> Client:
    started = places.find_address()
    url = find_api(url or started or _address(settings.listen))
    is_local = urlsplit(url).hostname in LOOPBACK or url == started
    if not (token or settings.admin.token or is_local):
        raise UserError(f"{url} needs --token: this machine's own admin token stays here.")
    return Client(url, token or places.admin_token(settings))


def find_api(url: str) -> str:
    """Find the admin API without sending the token, which …/v1 would relay to a provider."""
    url = url.partition("#")[0].rstrip("/").removesuffix("/admin")  # as copied from a browser
    try:
        answer = _send(url, Request(f"{url}/admin/api/summary"))
    except UserError as error:
        raise NoProxy(str(error)) from None
    match answer:
        case 401, {"error": {"code": "bad_admin_token"}}:
            return url
    raise NoProxy(f"{url} has no admin API; give the proxy's address as --url http://HOST:PORT.")


def _send(url: str, request: Request) -> tuple[int, object]:
    try:
        with _direct_opener().open(request, timeout=TIMEOUT_SECONDS) as response:
            status, raw = response.status, response.read()
    except (OSError, HTTPException, UnicodeError) as error:
        raise UserError(
            f"no proxy answers at {url} ({getattr(error, 'reason', error)}); "
            "start one with `llmguard-proxy serve`, or give --url."
        ) from None
    try:
        return status, json.loads(raw)
    except ValueError:
        return status, None


def _address(listen: Listen) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen.host, listen.host)
    return f"http://[{host}]:{listen.port}" if ":" in host else f"http://{host}:{listen.port}"


def _direct_opener() -> OpenerDirector:
    """Make an opener that ignores HTTP_PROXY and redirects, which could leak the token."""
    opener = OpenerDirector()
    opener.add_handler(HTTPHandler())
    opener.add_handler(HTTPSHandler(context=system_trust()))
    return opener
