"""Requests captured from real clients, two steps into a loop."""

import json

from llmguard_proxy.dialects import DIALECTS
from tests.support import shared


def test_every_client_shows_the_same_call_again():
    files = sorted(shared("captures").glob("*.json"))
    assert files
    for file in files:
        capture = json.loads(file.read_text())
        [dialect] = [one for name, one in DIALECTS.items() if f"/{name}" in capture["path"]]
        conversation = dialect.read(capture["body"], capture["path"], capture["headers"])
        assert conversation.model == capture["body"]["model"], file.name
        assert not (conversation.compaction or conversation.structured()), file.name
        if conversation.previous:
            [opening] = conversation.turns
            assert (len(opening.results), conversation.tools) == (1, None), file.name
            continue
        opening, *steps = conversation.turns
        assert " until it " in opening.last_said, file.name
        assert [len(step.calls) for step in steps] == [1, 1], file.name
        [(tool, _)] = {(step.calls[0].name, step.calls[0].arguments) for step in steps}
        assert conversation.tools is None or tool in conversation.tools, file.name
        for step in steps:
            assert (step.results[0].call_id, step.said) == (step.calls[0].id, ""), file.name
