"""Starting an agent so that its calls come through the proxy, with none of its files edited.

Each module finds where its kind of agent would have sent its calls, and makes that an upstream,
so a key still reaches only the provider that it was meant for.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from llmguard_proxy.cli.launch import claude, codex, opencode, sdks
from llmguard_proxy.cli.launch.plan import Launch

# By the program's name: the agents whose own settings outrank the SDKs' variables.
AGENTS: dict[str, Callable[[Launch], None]] = {
    "claude": claude.divert,
    "codex": codex.divert,
    "opencode": opencode.divert,
}


def prepare(command: Sequence[str], proxy: str, scratch: Path) -> Launch:
    launch = Launch(command[0], list(command[1:]), dict(os.environ), proxy, scratch)
    sdks.divert(launch)
    if divert := AGENTS.get(Path(launch.program).stem.lower()):
        divert(launch)
    return launch
