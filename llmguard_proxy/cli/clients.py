"""`clients`: `add` and `remove` edit the settings file, and the others use the admin API."""

import re
import secrets
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from llmguard_proxy.admin import tables
from llmguard_proxy.admin.client import Client
from llmguard_proxy.cli.admin_commands import add_budgets, add_shared_flags, show, with_message
from llmguard_proxy.cli.config import file_to_edit, warn_of_effects
from llmguard_proxy.cli.reach import NothingStored, with_admin
from llmguard_proxy.config import edit, sources
from llmguard_proxy.config.document import parse
from llmguard_proxy.config.values import hash_key
from llmguard_proxy.domain import Json, UserError

# No dot, since `config set clients.NAME.team` could not name such a client.
NEW_NAME = re.compile(r"\w[\w@-]{0,63}")
KEY_PREFIX, KEY_BYTES = "llmg-", 32


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add(name: str, action: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        if action is not _list:
            command.add_argument("name", metavar="NAME", help="the client")
        if action in (_add, _remove):
            command.add_argument("--config", type=Path, metavar="F", help="the settings file")
        else:
            add_shared_flags(command)
        return command

    add("list", _list, "List the clients, with what each has spent of its caps.")
    new = add("add", _add, "Make a key, print it once, and put its hash in the settings file.")
    new.add_argument("--team", help="a label under which its spend is summed")
    new.add_argument("--profile", help="the profile of its sessions")
    new.add_argument("--another-key", action="store_true", help="give a client a further key")
    remove = add("remove", _remove, "Take a client out of the settings file.")
    remove.add_argument("--old-keys", action="store_true", help="only all its keys but the last")
    add("stop", _stop, "Cut a client's calls in flight, and refuse further ones.")
    resume = add("resume", _resume, "Lift a client's stop, with more budget if need be.")
    add_budgets(resume)


def run(args: Namespace) -> int:
    args.action(args)
    return 0


def _list(args: Namespace) -> None:
    def show_list(answer: Json) -> None:
        clients = answer["clients"]
        none = "There are no clients, so anyone may call. `clients add NAME` makes one."
        show((answer, tables.client_list(clients) if clients else none), args.json)

    try:
        with_admin(args, "read", lambda proxy: show_list(proxy.call("GET", "clients", {})))
    except NothingStored as error:  # as when clients are added before the first `serve`
        from llmguard_proxy.admin.clients import describe  # slow to import
        from llmguard_proxy.sessions.clients import unused

        _say(f"Nothing is spent here: {error}")
        settings = error.settings
        show_list({"clients": [describe(unused(name, settings)) for name in settings.clients]})


def _stop(args: Namespace) -> None:
    _act(args, "stop", None)


def _resume(args: Namespace) -> None:
    _act(args, "resume", {"add_tokens": args.add_tokens, "add_cost_usd": args.add_cost_usd})


def _act(args: Namespace, verb: str, body: Json | None) -> None:
    def work(proxy: Client) -> None:
        answer = proxy.call("POST", f"clients/-/{verb}", {"id": args.name}, body)
        show(with_message(answer), args.json)

    with_admin(args, "change", work)


def _add(args: Namespace) -> None:
    file, name = file_to_edit(args.config), args.name
    known = _keys_in(file, name)
    if name in known and not args.another_key:
        raise UserError(f"{name!r} is already a client; --another-key gives it a further key.")
    if name not in known and args.another_key:
        raise UserError(f"{file} has no client {name!r} to give another key.")
    if name not in known and not NEW_NAME.fullmatch(name):
        raise UserError("a client's name takes up to 64 letters, digits, _, - and @.")
    key = KEY_PREFIX + secrets.token_urlsafe(KEY_BYTES)
    labels = {"team": args.team, "profile": args.profile}
    own = {"key": [*known.get(name, ()), hash_key(key)]}
    own |= {label: value for label, value in labels.items() if value is not None}
    with warn_of_effects(file):
        edit.set_value(file, "clients", {name: own})
        _say(f"This is {name}'s key. It is shown only now: {file} has only its hash.")
        print(key, flush=True)
    if args.another_key:
        _say("Its earlier keys work until you run `clients remove --old-keys` for it.")


def _remove(args: Namespace) -> None:
    file, name = file_to_edit(args.config), args.name
    known = _keys_in(file, name)
    if name not in known:
        raise UserError(f"{file} has no client {name!r}.")
    if args.old_keys:
        edit.set_value(file, "clients", {name: {"key": known[name][-1:]}})
        print(f"{name} now has only its last key in {file}; {len(known[name]) - 1} removed.")
    elif len(known) == 1:
        raise UserError(
            f"{name!r} is the file's last client, and with none anyone may call. "
            "`clients stop` shuts it out; `config unset clients` opens the proxy."
        )
    else:
        edit.unset(file, ("clients", name))
        print(f"Removed {name} from {file}.")


def _keys_in(file: Path, name: str) -> dict[str, list[str]]:
    """Give each client's keys as the file spells them. Refuse `name` if a variable sets its key."""
    text = sources.read_if_present(file)
    for given in sources.from_environment(text):
        if given.key == ("clients", name, "key"):
            raise UserError(f"{given.source} sets the key of {name!r}, and beats the file.")
    sources.from_file(text, file)  # Refuse a file of the wrong shape, with its line.
    clients = (parse(text, str(file)).data or {}).get("clients") or {}
    keys = {each: (own or {}).get("key") or [] for each, own in clients.items()}
    return {each: key if isinstance(key, list) else [key] for each, key in keys.items()}


def _say(text: str) -> None:
    print(text, file=sys.stderr)
