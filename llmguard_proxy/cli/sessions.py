"""`sessions`: the admin API from a terminal."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import get_args

from rich.console import Group

from llmguard_proxy.admin import tables
from llmguard_proxy.admin.client import Client
from llmguard_proxy.cli.admin_commands import (
    Outcome,
    add_budgets,
    add_shared_flags,
    show,
    with_message,
)
from llmguard_proxy.cli.flags import read_as
from llmguard_proxy.cli.reach import Access, with_admin
from llmguard_proxy.config import values
from llmguard_proxy.domain import Json, State

Action = Callable[[Client, Namespace], Outcome]

SWITCH = {"on": True, "off": False, "default": None}
LARGEST_PAGE = 500


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add(
        name: str, action: Action, summary: str, access: Access = "change", *, takes_id: bool = True
    ) -> ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action, access=access)
        if takes_id:
            command.add_argument("id", metavar="ID", help="the session")
        add_shared_flags(command)
        return command

    _add_filters(add("list", _list, "List sessions, the last seen first.", "read", takes_id=False))
    add("show", _show, "Show a session's spend, threads and latest steps.", "read")
    add("stop", _stop, "Cut a session's calls in flight, and refuse further ones.")
    add_budgets(add("resume", _resume, "Lift a session's stop, with more budget if need be."))
    add("unlimited", _unlimited, "Lift a session's limits, or put them back.").add_argument(
        "switch", choices=SWITCH, help="`default` leaves it to the caller and the settings"
    )
    add(
        "console",
        _console,
        "Print a link that signs you in to the console.",
        "console",
        takes_id=False,
    )


def run(args: Namespace) -> int:
    with_admin(args, args.access, lambda proxy: show(args.action(proxy, args), args.json))
    return 0


def _list(proxy: Client, args: Namespace) -> Outcome:
    page = _gather(proxy, args)
    shown = tables.session_list(page["sessions"]) if page["sessions"] else "No sessions found."
    more = [f"For older sessions, add --cursor {int(page['next'])}"] if page["next"] else []
    return page, Group(shown, *more)


def _gather(proxy: Client, args: Namespace) -> Json:
    """Fetch pages until `--limit` is reached. A short page need not be the last."""
    sessions: list[Json] = []
    query = {name: getattr(args, name) for name in ("state", "search", "client", "cursor")}
    while True:
        query["limit"] = min(args.limit - len(sessions), LARGEST_PAGE)
        page = proxy.call("GET", "sessions", {k: v for k, v in query.items() if v is not None})
        sessions += page["sessions"]
        query["cursor"] = page["next"]
        if page["next"] is None or len(sessions) >= args.limit:
            return {"sessions": sessions, "next": page["next"]}


def _show(proxy: Client, args: Namespace) -> Outcome:
    session: Json = {}
    for part in ("", "/threads", "/timeline"):
        session |= proxy.call_session("GET", args.id, part)
    return session, tables.session_page(session)


def _stop(proxy: Client, args: Namespace) -> Outcome:
    return with_message(proxy.call_session("POST", args.id, "/stop"))


def _resume(proxy: Client, args: Namespace) -> Outcome:
    more = {"add_tokens": args.add_tokens, "add_cost_usd": args.add_cost_usd}
    return with_message(proxy.call_session("POST", args.id, "/resume", more))


def _unlimited(proxy: Client, args: Namespace) -> Outcome:
    return with_message(
        proxy.call_session("PUT", args.id, "/unlimited", {"enabled": SWITCH[args.switch]})
    )


def _console(proxy: Client, args: Namespace) -> Outcome:
    proxy.call("GET", "summary", {})  # Check the token before it goes into a link.
    return {"url": proxy.console_link}, tables.text(proxy.console_link)


def _add_filters(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--state", choices=get_args(State))
    add("--search", metavar="TEXT", help="text in the id, name, project or client")
    add("--client", metavar="NAME", help="only this client's")
    add(
        "--limit",
        type=read_as(values.Count),
        default=50,
        metavar="N",
        help="at most this many (50)",
    )
    add("--cursor", help="go on where an earlier list ended")
