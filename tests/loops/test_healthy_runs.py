"""`replay` stops none of the long healthy runs, and does stop some once the guard is too eager."""

import json
import re
from datetime import UTC, datetime
from random import Random

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.guards.loops import detectors, pairs, signs, waits
from tests.loops.healthy_runs import KINDS
from tests.support.chats import assistant, user
from tests.support.loops import Exchange


def answer_and_response(step, number):
    if isinstance(step, Exchange):
        return assistant(step.answer), user(step.said)
    uses, results = [], []
    for at, call in enumerate(step if isinstance(step, list) else [step]):
        id = f"c{number}-{at}"
        uses.append({"type": "tool_use", "id": id, "name": call.name, "input": call.arguments})
        result = {"tool_use_id": id, "content": call.result, "is_error": call.failed}
        results.append({"type": "tool_result", **result})
    return assistant(uses), user(results)


def session_log(name, steps):
    """Write the run as Claude Code logs one, with times: only a `sleep` takes long."""

    def line(message):
        at = datetime.fromtimestamp(now, UTC).isoformat()
        entry = {"type": message["role"], "sessionId": name, "timestamp": at, "message": message}
        return json.dumps(entry) + "\n"

    now = 1_800_000_000
    yield line(user("Do the job."))
    for number, step in enumerate(steps):
        answer, response = answer_and_response(step, number)
        yield line(answer)
        sleep = re.search(r'"sleep (\d+)', json.dumps(answer))
        now += int(sleep[1]) if sleep else 0.3
        yield line(response)


@pytest.fixture
def stops(tmp_path, capsys):
    """Replays a run for each kind and seed, and gives the turn at which each stopped one was."""

    def replay(kinds, seeds, *flags):
        runs = {f"{k.__name__}/{seed}": k(Random(seed)) for k in kinds for seed in range(seeds)}
        file = tmp_path / "runs.jsonl"
        file.write_text("".join(line for run in runs.items() for line in session_log(*run)))
        assert main(["replay", "--json", str(file), *flags]) == 0
        played = json.loads(capsys.readouterr().out)["runs"]
        assert len(played) == len(runs)
        assert min(run["turns"] for run in played) >= 20
        return {run["id"]: run["stopped_at"] for run in played if run["stopped_at"] is not None}

    return replay


@pytest.mark.parametrize("kind", KINDS)
def test_no_healthy_run_is_stopped(stops, kind):
    assert stops([kind], 10) == {}


@pytest.mark.parametrize(
    "setting",
    ["allow_progress=false", "stop_at=4", "breaker_at=2", "wait_stop_at=10"],
)
@pytest.mark.slow
def test_the_runs_show_up_a_setting_that_is_too_strict(stops, setting):
    assert stops(KINDS, 1, "--set", f"loops.{setting}")


@pytest.mark.parametrize(
    "fault",
    [
        (pairs, "without_noise", lambda text, *_, **__: re.sub(r"\d+", "#", text)),
        (waits, "says_pending", lambda _: False),
        (signs, "says_failure", lambda *_: True),
        (detectors, "NEGATIVE_PATIENCE", 1),
    ],
    ids=["every number is noise", "nothing is pending", "all is an error", "not found is refusal"],
)
@pytest.mark.slow
def test_the_runs_show_up_a_rule_that_is_too_eager(stops, monkeypatch, fault):
    monkeypatch.setattr(*fault)
    assert stops(KINDS, 2)
