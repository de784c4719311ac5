"""What `sessions`, `clients` and `spend` share: their flags, and how they print an answer."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path

from rich.console import Console, Group, RenderableType

from llmguard_proxy.admin import tables
from llmguard_proxy.cli.flags import read_as
from llmguard_proxy.config import values
from llmguard_proxy.domain import Json

# What an action gives: its answer for scripts, and for people.
Outcome = tuple[Json, RenderableType]

# With no terminal to fit, a row stays on one line, for grep.
PIPE_WIDTH = 2 * tables.WHOLE


def add_shared_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    add = parser.add_argument_group("the proxy (if none answers, its store is used)").add_argument
    add("--url", type=read_as(values.HttpUrl), help="its address, such as http://127.0.0.1:8787")
    add("--token", type=read_as(values.Text), help="its admin token; or set LLMGUARD_ADMIN__TOKEN")
    add("--config", type=Path, metavar="F", help="its settings file")


def add_budgets(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--add-tokens", type=read_as(values.Tries), default=0, metavar="N", help="tokens to add")
    add(
        "--add-cost-usd",
        type=read_as(values.Amount),
        default=0,
        metavar="USD",
        help="dollars to add",
    )


def show(outcome: Outcome, as_json: bool) -> None:
    answer, shown = outcome
    console = Console()
    if as_json:
        print(json.dumps(answer, indent=2))
    elif console.is_terminal:
        console.print(shown, soft_wrap=not isinstance(shown, Group))
    else:
        for line in console.render_lines(
            shown, console.options.update_width(PIPE_WIDTH), pad=False
        ):
            print("".join(segment.text for segment in line).rstrip())
    sys.stdout.flush()  # `console` may go on serving after it has printed its link


def with_message(answer: Json) -> Outcome:
    """Pair the answer to a change with its `message`, which is all that people are shown."""
    return answer, tables.text(answer["message"])
