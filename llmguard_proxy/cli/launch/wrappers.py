"""Finding the agent in a command such as `timeout 8h nice npx -y @openai/codex exec`."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct


class Wrapper(Struct, frozen=True):
    """A program that runs the command which follows its own options and operands."""

    valued: str = ""  # its options that take a value
    operands: int = 0
    finds_package: bool = False  # what follows is a package, which cannot be run without it


TIMEOUT = Wrapper("-k --kill-after -s --signal", operands=1)
WRAPPERS = {
    "bunx": Wrapper("-p --package", finds_package=True),
    "caffeinate": Wrapper("-t -w"),
    "chrt": Wrapper("-T --sched-runtime -P --sched-period -D --sched-deadline", operands=1),
    "env": Wrapper("-u --unset -C --chdir -S --split-string -a --argv0 -P"),
    "flock": Wrapper("-w --wait --timeout -E --conflict-exit-code", operands=1),
    "gtimeout": TIMEOUT,
    "ionice": Wrapper("-c --class -n --classdata"),
    "nice": Wrapper("-n --adjustment"),
    "nohup": Wrapper(),
    "npx": Wrapper("-p --package -w --workspace --prefix --registry --cache", finds_package=True),
    "pnpm dlx": Wrapper("--package --allow-build", finds_package=True),
    "pnpm exec": Wrapper(finds_package=True),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i --input -o --output -e --error"),
    "systemd-inhibit": Wrapper("--what --who --why --mode"),
    "taskset": Wrapper(operands=1),
    "time": Wrapper("-f --format -o --output"),
    "timeout": TIMEOUT,
    "unbuffer": Wrapper(),
    "yarn dlx": Wrapper("-p --package", finds_package=True),
}
# The packages whose program has another name.
PROGRAMS = {"claude-code": "claude", "opencode-ai": "opencode", "gemini-cli": "gemini"}

Option = tuple[str, str | None]


class Command(Struct):
    """A command, taken apart."""

    words: list[str]  # the agent's program, and then its arguments
    environment: dict[str, str]  # what the agent would have had without the proxy
    wrappers: list[str] = []  # all the words before the agent's program
    finder: list[str] = []  # the last of those, if they are needed to start it at all
    folder: Path = Path()  # where it starts

    @property
    def name(self) -> str:
        """The program's name, less its folder, ending and version."""
        name = Path(Path(self.words[0]).name.partition("@")[0]).stem.lower()
        return PROGRAMS.get(name, name) if self.finder else name


def unwrap(words: Sequence[str], environment: Mapping[str, str]) -> Command:
    """Take the wrappers off a command, up to the first program that is not a wrapper."""
    command = Command(list(words), dict(environment))
    while inner := _inside(command):
        command = inner
    return command


def _inside(outer: Command) -> Command | None:
    """Take one wrapper off, or give None if there is none with a command after it."""
    program, *rest = outer.words
    subcommand = rest[:1] if outer.name not in WRAPPERS else []
    if not (wrapper := WRAPPERS.get(" ".join([outer.name, *subcommand]))):
        return None
    options, rest = _read_options(rest[len(subcommand) :], wrapper.valued.split())
    if outer.name == "env":
        return _inside_env(outer, options, rest)
    if not (words := rest[wrapper.operands :]):
        return None
    # It is looked up now, as an `env` further in may change the PATH of the whole command.
    found = shutil.which(program, path=outer.environment.get("PATH")) or program
    own = [found, *outer.words[1 : -len(words)]]
    finder = outer.finder + own if wrapper.finds_package else outer.finder
    return Command(words, outer.environment, outer.wrappers + own, finder, outer.folder)


def _inside_env(outer: Command, options: list[Option], words: list[str]) -> Command | None:
    """Make `env`'s changes to the variables here, since it would undo those of the proxy."""
    environment, folder = dict(outer.environment), outer.folder
    own = [shutil.which(outer.words[0], path=environment.get("PATH")) or outer.words[0]]
    for name, value in options:
        if name in ("-S", "--split-string"):
            return None  # the command is inside that value
        if name in ("-", "-i", "--ignore-environment"):
            environment.clear()
        elif name in ("-u", "--unset"):
            environment.pop(value or "", None)
        else:
            own += [name] if value is None else [name + "=" * name.startswith("--") + value]
            folder /= value if value and name in ("-C", "--chdir") else ""
    while words and re.match(r"[^=]+=", words[0]):
        name, _, environment[name] = words.pop(0).partition("=")
    if not words:
        return None
    return Command(words, environment, outer.wrappers + own, outer.finder, folder)


def _read_options(words: list[str], valued: list[str]) -> tuple[list[Option], list[str]]:
    """Read the options at the start as getopt does, and give the words after them too."""
    options: list[Option] = []
    rest = list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, equals, attached = word.partition("=")
            value = attached if equals else None
        else:
            name, value = word[:2], word[2:] or None
            if value and name not in valued:  # several in one word, as in -iu
                rest.insert(0, f"-{value}")
                value = None
        if value is None and name in valued and rest:
            value = rest.pop(0)
        options.append((name, value))
    return options, rest
