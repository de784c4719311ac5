"""`config init / check / show / set`."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from llmguard_proxy.domain import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    file_help = "the file; else ./config.yaml, else the one in your config folder"
    parser.add_argument("--config", type=Path, metavar="F", help=file_help)

    def add(
        name: str, action: Callable[[argparse.Namespace], None], summary: str
    ) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--config", type=Path, metavar="F", default=argparse.SUPPRESS, help=file_help
        )
        command.set_defaults(action=action)
        return command

    init = add("init", _init, "Write the commented file of defaults, as ./config.yaml.")
    init.add_argument("--force", action="store_true", help="replace a file that is there")
    check = add("check", _check, "Check the file and the environment.")
    show = add("show", _show, "Print the values in force, with secrets masked.")
    for command in check, show:
        command.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="as for serve"
        )
    change = add("set", _set, "Change one value in the file, and keep its comments.")
    change.add_argument("key", metavar="KEY", help="such as limits.session_tokens")
    change.add_argument("value", metavar="VALUE", help="such as 50000, true, null or a,b")


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


# Each action imports what it needs, so that `config --help` does not wait for the models.


def _init(args: argparse.Namespace) -> None:
    from llmguard_proxy.config import edit, places, show

    file = args.config or Path(places.FILE_NAME)
    if file.exists() and not args.force:
        raise UserError(f"{file} is already there; add --force to replace it.")
    edit.write(file, show.commented_defaults())
    print(f"Wrote {file}.")


def _check(args: argparse.Namespace) -> None:
    from llmguard_proxy.config.load import find_file, load, parse_set

    file = find_file(args.config)
    load(file, [parse_set(each) for each in args.set])
    print(f"{file} is valid." if file else "There is no config.yaml; the settings are valid.")


def _show(args: argparse.Namespace) -> None:
    from llmguard_proxy.config import show
    from llmguard_proxy.config.load import find_file, load, parse_set

    settings = load(find_file(args.config), [parse_set(each) for each in args.set])
    print(show.in_force(settings), end="")


def _set(args: argparse.Namespace) -> None:
    from llmguard_proxy.config import edit, places, show, sources
    from llmguard_proxy.config.load import find_file
    from llmguard_proxy.config.reload import NEEDS_RESTART

    if args.config and not args.config.exists():
        raise UserError(f"there is no {args.config}; `config init --config F` makes one.")
    file = find_file(args.config) or places.user_file()
    values = edit.set_value(file, args.key, args.value)
    environment = sources.from_environment(sources.read_text(file))
    variables = {each.key: each.source for each in environment}
    for key, value in values.items():
        print(f"Set {'.'.join(key)} to {show.spell(value)} in {file}.")
        if key in NEEDS_RESTART:
            print("A running proxy needs a restart for that.", file=sys.stderr)
        if key in variables:
            print(f"{variables[key]} is set, and beats the file.", file=sys.stderr)
