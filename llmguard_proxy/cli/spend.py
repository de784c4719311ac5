"""`spend`: what was spent, from the ledger."""

import csv
import io
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import UTC, datetime
from decimal import Decimal

from rich.console import Group

from llmguard_proxy.admin import tables
from llmguard_proxy.admin.client import Client
from llmguard_proxy.cli.admin_commands import add_shared_flags, show
from llmguard_proxy.cli.flags import read_as
from llmguard_proxy.cli.reach import with_admin
from llmguard_proxy.config import values
from llmguard_proxy.domain import Json, UserError
from llmguard_proxy.reporting.text import plain

FIGURES = ("calls", "tokens", "cost_usd", "unpriced_calls", "over_limit_cost_usd")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the time (today by default, in the proxy's timezone)")
    add.add_argument("--since", type=read_as(values.Duration), metavar="T", help="such as 12h, 7d")
    add.add_argument("--from", dest="start", metavar="D", help="the first day, such as 2026-03-01")
    add.add_argument("--to", metavar="D", help="the last day")
    add.add_argument("--month", type=_month, metavar="M", help="a calendar month, such as 2026-03")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="FIELD,...",
        help="hour, day, month, client, team, user, project, model or upstream",
    )
    parser.add_argument("--csv", action="store_true", help="print CSV, for a spreadsheet")
    add_shared_flags(parser)


def run(args: Namespace) -> int:
    if args.csv and args.json:
        raise UserError("give only one of --csv and --json.")
    by = list(dict.fromkeys(",".join(args.by).lower().replace(",", " ").split()))
    query = _span(args) | {"by": ",".join(by)}

    def work(proxy: Client) -> None:
        answer = proxy.call("GET", "spend", query)
        if args.csv:
            _print_csv(by, answer["rows"])
        else:
            show((answer, Group(tables.spend_list(by, answer["rows"]))), args.json)

    with_admin(args, "read", work)
    return 0


def _month(text: str) -> str:
    try:
        return f"{datetime.strptime(text.strip(), '%Y-%m'):%Y-%m}"
    except ValueError:
        raise ArgumentTypeError("must be a year and a month, such as 2026-03") from None


def _span(args: Namespace) -> Json:
    if sum(map(bool, (args.since, args.month, args.start or args.to))) > 1:
        raise UserError("give only one of --since, --month, and --from with --to.")
    if args.since:
        return {"from": datetime.fromtimestamp(time.time() - args.since, UTC).isoformat()}
    return {"from": args.month or args.start or "", "to": args.month or args.to or ""}


def _print_csv(by: list[str], rows: list[Json]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*by, *FIGURES])
    for row in rows:
        labels = (_label(field, row[field] or "") for field in by)
        writer.writerow([*labels, *(_number(row[name]) for name in FIGURES)])


def _label(field: str, value: str) -> str:
    """Keep a name text in a spreadsheet, which reads others as formulas, numbers or dates."""
    if field in ("hour", "day", "month") or not value:
        return value
    # Where the list separator is a semicolon, a spreadsheet begins a new cell after each one.
    cells = plain(value, tables.WHOLE).split(";")
    return ";".join(cell if cell[:1].isalpha() else f"'{cell}" for cell in cells)


def _number(figure: float) -> str:
    """Write a figure with no exponent."""
    return f"{Decimal(str(figure)):f}"
