import json
from pathlib import Path

import pytest

from llmguard_proxy.cli.main import main


@pytest.fixture
def replay(capsys):
    """Writes a file, from bytes or with a value a line, and gives what `replay --json` prints."""

    def run(content, *flags, name="runs.jsonl"):
        if not isinstance(content, bytes):
            content = "".join(json.dumps(value) + "\n" for value in content).encode()
        Path(name).write_bytes(content)
        assert main(["replay", name, "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return run
