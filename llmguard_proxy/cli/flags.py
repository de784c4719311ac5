"""What `serve` and `run` share: their flags, the mock provider, and the event loop."""

import argparse
import asyncio
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from llmguard_proxy.domain import Provider

Result = TypeVar("Result")


def add_serve_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="F", help="the settings file")
    add("--host", metavar="H", help="the address to listen on")
    add("--port", metavar="P", help="the port to listen on; 0 picks a free one")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--upstream", metavar="URL", help="send every API to this one server")
    where("--mock", action="store_true", help="send every API to the built-in mock provider")
    add("--profile", metavar="NAME", help="the default profile")
    add("--unlimited", action=argparse.BooleanOptionalAction, help="lift the limits by default")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change any one setting")


def read_as(kind: Any) -> Callable[[str], object]:
    """Make a flag's `type`, which reads it as a setting of that kind is read."""

    def read(text: str) -> object:
        try:
            return TypeAdapter(kind).validate_python(text)
        except ValidationError as error:
            why = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise argparse.ArgumentTypeError(why) from None

    return read


def overrides(args: argparse.Namespace) -> list[tuple[str, object]]:
    """The flags as settings, weakest first."""
    from llmguard_proxy.config.load import parse_set

    named = {
        "listen.host": args.host,
        "listen.port": args.port,
        "profile": args.profile,
        "unlimited.default": args.unlimited,
    }
    return [
        *(upstream_overrides(args.upstream) if args.upstream is not None else []),
        *map(parse_set, args.set),
        *((key, value) for key, value in named.items() if value is not None),
    ]


def upstream_overrides(url: str) -> list[tuple[str, object]]:
    return [(f"upstreams.{provider}.base_url", url) for provider in get_args(Provider)]


async def start_mock(stack: AsyncExitStack) -> str:
    from llmguard_proxy.cli.system_proxy import system_proxy
    from llmguard_proxy.demo.provider import mock_provider

    os.environ.update(system_proxy(os.environ))  # The mock puts itself in NO_PROXY.
    return (await stack.enter_async_context(mock_provider())).url


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)
