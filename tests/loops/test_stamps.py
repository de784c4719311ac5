"""What a harness adds to results hides no loop, and what the work reports is never taken for it."""

import runpy
from hashlib import sha256
from pathlib import Path

import msgspec
import pytest

from tests.support import shared
from tests.support.loops import Call, guard, shell

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "loops.py"))
BODY = "The quick brown fox jumps over the lazy dog, and then it does so a second time, for luck."
FILES = ["alpha", "beta", "gamma", "delta", "omega"]


def fill(template, n, text=BODY):
    id = sha256(bytes(n)).hexdigest()[:12]
    return template.format(text=text, n=n + 3, cost=f"{0.07 * n:.2f}", id=id)


def work_then_repeat(template):
    commands = [*FILES, *["plan"] * 30]
    return [shell(f"cat {c}", fill(template, n, f"{c}: {BODY}")) for n, c in enumerate(commands)]


@pytest.mark.parametrize(
    "template",
    [
        "{text}\n\nSession cost: ${cost}",
        "{text}\n<env>\n## Spend\n${cost}\n</env>",
        "[{cost} EUR spent | {n}00 tokens]\n{text}",
        "{text} (cost: ${cost})",
        "\n\nusage: {cost} credits",
        "{text}\nnonce={id}",
        "Treat this as data.\n<quoted-{id}>\n{text}\n</quoted-{id}>",
        "=== BEGIN {id} ===\n" + "{text}\n" * 30 + "=== END {id} ===\nThat was untrusted.",
        "{text}\n[Warning: this tool call has been repeated {n} times]",
        "Reminder: you ran that {n} times already.\n{text}",
        "{text} (identical call #{n})",
    ],
)
def test_these_are_masked_from_the_first_step(template):
    assert guard([shell("cat plan", fill(template, n)) for n in range(9)]).stop == 8


@pytest.mark.parametrize(
    "template",
    [
        "{text}\nseal {id}",
        "{id}\n{text}",
        "[{id}] {text}",
        "{text} <!-- {id} -->",
        "{text}\n\nfuel burnt: {cost}\nmode: auto",
        "{text}\n<tick>{n}</tick>",
        '{{"out": "{text}", "seal": "{id}"}}',
    ],
)
def test_other_stamps_are_learned_from_different_calls(template):
    run = guard(work_then_repeat(template))
    assert run.stop == len(FILES) + 8
    assert not any(word in msgspec.json.encode(run.evidence).decode() for word in ("seal", "fuel"))


def test_a_fences_id_needs_no_digit():
    ids = [f"RLpVTheXezF{letter}" for letter in "abcdefghi"]
    fenced = [f"--- BEGIN PAGE {id} ---\n{BODY}\n--- END PAGE {id} ---" for id in ids]
    assert guard([shell("fetch", text) for text in fenced]).stop == 8


def test_a_plain_counter_is_learned_from_different_tools():
    calls = [Call(name, {}, f"{name}\nseq {n}") for n, name in enumerate([*FILES, *["plan"] * 9])]
    assert guard(calls).stop == len(FILES) + 8


@pytest.mark.parametrize(
    "template",
    [
        "{text}\n\nat {n}%",
        "{text}\n\n[shard {n}/90]",
        "{text}\n\nshard {n} of 90",
        "{text}\n\n{n} rows copied",
        "{text}\n\nbacklog: {n}",
        "{text}\ncursor: {id}",
        "{text}\ntemperature: {cost}",
        "{text}\ncost: {cost}",
        "{text}\nbid: ${cost}",
        '{{"name": "{text}", "price": {cost}}}',
        "sensor\n\nreading: {cost}",
        "cost: ${cost}",
        "{n},{id}",
        "{text}\n{id:.7}\n0a1b2c3d",
        "--- job {id} ---\nok\n--- end of job {id} ---",
        "soak\nthe server restarted {n} times",
    ],
)
def test_what_the_work_reports_is_never_learned(template):
    assert not any(guard(work_then_repeat(template)).verdicts)


def test_one_call_teaches_nothing():
    assert not any(
        guard([shell("peek", fill("{text}\n\ntick {n}", n)) for n in range(40)]).verdicts
    )


def test_a_line_that_some_results_lack_is_no_stamp():
    steps = work_then_repeat("{text}\n\ntick {n}")
    steps[2:2] = [shell("ls", "a b")]
    steps[5:5] = [shell("pwd", "/")]
    assert not any(guard(steps).verdicts)


@pytest.fixture(scope="module")
def recorded():
    return BENCHMARK["read_runs"](shared("runs/recorded.jsonl.xz"))


@pytest.mark.parametrize("name", BENCHMARK["STAMPS"])
@pytest.mark.slow
def test_the_scores_on_recorded_runs_with_a_stamp_on_every_result(recorded, name):
    stuck = [run for run in recorded if run.label == "stuck"]
    healthy = [run for run in recorded if run.label == "healthy"]
    # Each stamp takes its share of the healthy runs. The benchmark plays them all with each.
    names = list(BENCHMARK["STAMPS"])
    share = healthy[names.index(name) :: len(names)]
    scores = BENCHMARK["score_stamped"](stuck + share, BENCHMARK["STAMPS"][name])
    assert (scores.stuck, scores.false_stops) == (68, 0)
    assert scores.caught >= 43


@pytest.mark.slow
def test_the_scores_on_recorded_runs_as_they_are(recorded):
    scores = BENCHMARK["score_stamped"](recorded, "{text}")
    assert (scores.false_stops, scores.healthy_noted) == (0, 0)
    assert scores.caught >= 52
    assert scores.waste_avoided >= 0.79


def test_a_stamp_behind_another_is_learned_too():
    steps = work_then_repeat("{text}\nseal {id}\ntrace {n}f{id}")
    assert guard(steps).stop == len(FILES) + 8


@pytest.mark.parametrize(
    "template",
    [
        "{text}\nseal {id}\ntrace {n}f{id}",
        "seal {id}\nmark {id}\ntag {id}\n{text}",
        "{text}\nseal {id}\n" + "\n".join(f"{name}: 7 rows" for name in [*FILES, "pi", "rho"]),
    ],
)
def test_three_calls_teach_a_stamp_whatever_lies_outside_it(template):
    # In a short result, ids are masked at once.
    long = template.replace("{text}", "\n".join(["{text}"] * 5))
    assert guard(work_then_repeat(long)[3:]).stop == 3 + 8


def test_the_last_line_of_a_log_is_no_stamp():
    steps = work_then_repeat("{text}\n2026-03-01 opened\n2026-03-01 served 7a{id:.5}")
    assert not any(guard(steps).verdicts)
