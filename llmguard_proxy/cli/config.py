"""`config init / check / show / set / unset`."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    unset = add("unset", _unset, "Take a value or a section out of the file.")
    unset.add_argument("key", metavar="KEY", help="such as daily.cost_usd")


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
    from llmguard_proxy.config import edit, show

    file = file_to_edit(args.config)
    with warn_of_effects(file):
        for key, value in edit.set_value(file, args.key, args.value).items():
            print(f"Set {'.'.join(key)} to {show.spell(value)} in {file}.")
            _warn_if_not_in_force(key, file)


def _unset(args: argparse.Namespace) -> None:
    from llmguard_proxy.config import edit, keys

    file, key = file_to_edit(args.config), keys.split_alone(args.key)
    with warn_of_effects(file):
        was_set = edit.unset(file, key)
        print(f"Removed {args.key} from {file}." if was_set else f"{file} does not set {args.key}.")
        _warn_if_not_in_force(key, file)


def file_to_edit(given: Path | None) -> Path:
    from llmguard_proxy.config import places
    from llmguard_proxy.config.load import find_file

    if given and not given.exists():
        raise UserError(f"there is no {given}; `config init --config F` makes one.")
    return find_file(given) or places.user_file()


@contextmanager
def warn_of_effects(file: Path) -> Iterator[None]:
    """Warn if an edit changes who may call, or makes the file need a variable that is not set."""
    had_clients, unset_before = _clients_and_unset(file)
    yield
    has_clients, unset = _clients_and_unset(file)
    if has_clients and not had_clients:
        _warn("this is the first client, so from now on a call with no client's key gets 401.")
    elif had_clients and not has_clients:
        _warn("no client is left, so anyone may call.")
    for key, variable in sorted(unset - unset_before):
        _warn(
            f"{key} needs the variable {variable}, which is not set here. A proxy that lacks it "
            "will not start, and if it is running will apply no further change to the file."
        )


def _clients_and_unset(file: Path) -> tuple[bool, set[tuple[str, str]]]:
    """Say whether there are clients, and pair each key that needs an unset variable with that."""
    from llmguard_proxy.config import sources

    given = sources.from_file_and_environment(sources.read_if_present(file), file)
    in_force = {each.key: each for each in given}
    has_clients = any(key[:1] == ("clients",) and len(key) > 1 for key in in_force)
    return has_clients, {
        (".".join(key), each.unset) for key, each in in_force.items() if each.unset
    }


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


def _warn_if_not_in_force(key: tuple[str, ...], file: Path) -> None:
    from llmguard_proxy.config import sources
    from llmguard_proxy.config.reload import NEEDS_RESTART

    if any(each[: len(key)] == key[: len(each)] for each in NEEDS_RESTART):
        print("A running proxy needs a restart for that.", file=sys.stderr)
    given = sources.from_environment(sources.read_if_present(file))
    for name in dict.fromkeys(each.source for each in given if each.key[: len(key)] == key):
        print(f"{name} is set, and beats the file.", file=sys.stderr)
