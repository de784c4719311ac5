"""A model provider on loopback that needs no key. `script` says what its model does."""

import asyncio
import json
import os
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TypeVar
from urllib.request import getproxies

from aiohttp import web
from msgspec import Struct

from llmguard_proxy.demo.apis import chat, gemini, messages, responses
from llmguard_proxy.demo.apis.interface import Api, new_id
from llmguard_proxy.demo.harnesses import fit, with_text_shell
from llmguard_proxy.demo.script import Ask, Move, Progress, advance, decide
from llmguard_proxy.domain import Json, Usage, digest

# An API is chosen by the end of the path, so that any base URL works.
APIS: dict[str, Api] = {
    "/chat/completions": chat,
    "/responses": responses,
    "/responses/compact": responses,
    "/messages": messages,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
}
TOKEN_COUNTS = {
    "/messages/count_tokens": "input_tokens",
    "/responses/input_tokens": "input_tokens",
    ":countTokens": "totalTokens",
}
MODELS = ("gpt-4.1", "claude-sonnet-4-6", "gemini-2.5-pro")  # any other name is answered too
OUTAGES = ((429, "Rate limit reached. Try again shortly."), (503, "The server is overloaded."))

BYTES_PER_TOKEN = 4
MAX_BODY_BYTES = 2**30  # the proxy's own limit is the one to meet
# `serve --mock` may run for days, so all that the mock remembers is bounded.
REQUESTS_KEPT = 200
ANSWERS_KEPT = 10_000

T = TypeVar("T")


class Asked(Struct):
    path: str
    headers: Mapping[str, str]
    body: Json


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Mock:
    def __init__(self) -> None:
        self.url = ""
        self.asked: deque[Asked] = deque(maxlen=REQUESTS_KEPT)  # the latest POST requests
        self.calls = 0  # how many the model answered
        self.bill = Usage()  # for those calls
        self._histories: dict[str, Progress] = {}  # by answer or conversation
        self._failures: dict[str, int] = {}  # by request, while it is being retried

    async def handle(self, request: web.Request) -> web.StreamResponse:
        api = _by_ending(APIS, request.path)
        try:
            if request.method != "POST":
                return web.json_response(_listing(request.path))
            asked = Asked(request.path, request.headers, json.loads(await request.read()))
            self.asked.append(asked)
            answer, streamed = self.answer(api, asked)
        except Refusal as refusal:
            status, message = refusal.status, str(refusal)
        except (ValueError, LookupError, TypeError, AttributeError):
            status, message = 400, "The body is not a valid request for this endpoint."
        else:
            if api and streamed:
                return await _send(request, api.stream(asked.body, answer))
            return web.json_response(answer)
        return web.json_response((api or chat).error(status, message), status=status)

    def answer(self, api: Api | None, asked: Asked) -> tuple[Json, bool]:
        """The whole answer, and whether to stream it. Raises Refusal."""
        text = json.dumps(asked.body)
        if api is None:
            return _errand(asked.path, _tokens(text)), False
        ask = with_text_shell(api.read(asked.body, asked.path), text)
        progress = advance(self._history(ask), ask, _tokens(text))
        move = fit(decide(progress), progress.tools, text)
        if move.failures:
            self._fail(digest(text), move.failures)
        usage = _usage(progress, move)
        answer = api.write(asked.body, ask, move, usage)
        self.calls += 1
        self.bill = self.bill.plus(usage)
        for name in filter(None, (answer.get("id"), ask.conversation)):
            _remember(self._histories, name, progress)
        return answer, ask.streamed

    def _history(self, ask: Ask) -> Progress:
        if ask.previous and ask.previous not in self._histories:
            raise Refusal(400, f"Previous response with id '{ask.previous}' not found.")
        return self._histories.get(ask.previous or ask.conversation or "", Progress())

    def _fail(self, request: str, times: int) -> None:
        """Refuse this request so many times. Once it has passed, the count begins again."""
        failed = self._failures.pop(request, 0)
        if failed < times:
            _remember(self._failures, request, failed + 1)
            raise Refusal(*OUTAGES[failed % len(OUTAGES)])


@asynccontextmanager
async def mock_provider(mock: Mock | None = None) -> AsyncIterator[Mock]:
    mock = mock or Mock()
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_route("*", "/{path:.*}", mock.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_field_size=2**17)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        address = f"127.0.0.1:{runner.addresses[0][1]}"
        mock.url = f"http://{address}"
        with _reached_directly(address):
            yield mock
    finally:
        await runner.cleanup()


@contextmanager
def _reached_directly(address: str) -> Iterator[None]:
    """Exempt the mock from the user's HTTP_PROXY, which cannot reach this machine's loopback."""
    proxies, before = getproxies(), os.environ.get("no_proxy")
    if not proxies.keys() & {"http", "all"} or proxies.get("no") == "*":
        yield
        return
    os.environ["no_proxy"] = f"{proxies.get('no', '')},{address}".lstrip(",")
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        os.environ.update({} if before is None else {"no_proxy": before})


async def _send(request: web.Request, events: Iterable[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):  # the caller may hang up
        await response.prepare(request)
        for event in events:
            await response.write(event)
            await asyncio.sleep(0)  # so that a long answer can be read while it is written
    return response


def _listing(path: str) -> Json:
    if path.endswith("/v1beta/models"):
        return {"models": [{"name": f"models/{name}"} for name in MODELS]}
    if path.endswith("/models"):
        model = {"object": "model", "type": "model", "created": 0, "owned_by": "mock"}
        models = [{"id": name, "display_name": name, **model} for name in MODELS]
        return {"object": "list", "data": models, "has_more": False}
    raise Refusal(404, "The mock provider has no such endpoint.")


def _errand(path: str, tokens: int) -> Json:
    """Answer a request that needs no model: a count of tokens, or a new conversation."""
    if field := _by_ending(TOKEN_COUNTS, path):
        return {field: tokens}
    if path.endswith("/conversations"):
        return {"id": new_id("conv_"), "object": "conversation", "created_at": 0, "metadata": {}}
    raise Refusal(404, "The mock provider has no such endpoint.")


def _usage(progress: Progress, move: Move) -> Usage:
    output = _tokens(
        move.thinking + (move.call.tool.name + move.call.text if move.call else move.text)
    )
    if move.tokens is None:
        return Usage(input=progress.tokens, output=output)
    output = min(output, move.tokens)
    read = move.tokens - output
    return Usage(input=read, cached_input=int(read * move.cached_share), output=output)


def _tokens(text: str) -> int:
    return len(text) // BYTES_PER_TOKEN + 1


def _by_ending(table: Mapping[str, T], path: str) -> T | None:
    return next((value for ending, value in table.items() if path.endswith(ending)), None)


def _remember(table: dict[str, T], key: str, value: T) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > ANSWERS_KEPT:
        del table[next(iter(table))]
