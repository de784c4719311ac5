"""The benchmark and the soak still run, and still notice what they exist to notice."""

import subprocess
import sys

import pytest

from benchmarks import rounds, subjects
from benchmarks.agent import Wrong
from benchmarks.soak.checks import Sample, levels
from benchmarks.workloads import MAIN, WORKLOADS
from tests.support import ROOT, program


def run(*words):
    return subprocess.run([sys.executable, "-m", *words], cwd=ROOT, capture_output=True, text=True)


SMALL = ["--rounds", "1", "--connections", "1", "--scale", "0.01"]


def test_the_benchmark_prints_its_targets():
    program("redis-server")
    done = run("benchmarks", *SMALL, "--probes", "start", "stall")
    assert done.returncode == 0, done.stderr
    judged = [f"CPU over the floor's: `{name}`" for name in MAIN]
    on_redis = ["CPU on Redis with three caps, over none: `long`", "Two replicas: `long`"]
    for line in [*judged, *on_redis, "Start to ready"]:
        assert f"| {line} | " in done.stdout


def test_the_benchmark_plays_every_workload():
    program("redis-server")
    done = run("benchmarks", *SMALL, "--all", "--subjects", "floor", "proxy", "redis", "--probes")
    assert done.returncode == 0, done.stderr
    for name in WORKLOADS:
        assert f"| `{name}` | " in done.stdout
        assert f"| One replica: `{name}` | " in done.stdout


def test_the_soak_finds_the_ledger_equal_to_the_bill():
    done = run("benchmarks.soak", "--minutes", "0.1", "--sessions", "200")
    checks = {line.split(" | ")[0]: line for line in done.stdout.splitlines()}
    for what in ("Sessions that went wrong", "Whole calls", "Their output tokens", "Tasks at rest"):
        assert checks.get(f"| {what}", "").endswith("| met |"), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("workload", "loops", "complaint"),
    [
        ("short", {"enabled": False}, "did not stop a loop"),
        ("long-reply", {"reply_repeat_chars": None}, "did not cut a runaway"),
    ],
)
async def test_a_proxy_with_a_guard_off_gets_no_figure(tmp_path, workload, loops, complaint):
    load = rounds.Load(WORKLOADS[workload], requests=4, connections=1)
    async with (
        subjects.mock(tmp_path) as mock,
        subjects.proxy(mock.url, tmp_path, {"loops": loops}) as proxy,
    ):
        await rounds.warm_up(proxy, load.workload.style)
        with pytest.raises(Wrong, match=complaint):
            await rounds.play(load, proxy, mock, guarded=True)


@pytest.mark.parametrize("growth", [0, 1])
def test_the_soak_tells_a_leak_from_a_level(growth):
    samples = [Sample(70 + growth * n / 10, 20 + growth * n, 7 + growth * n) for n in range(200)]
    assert {check.holds for check in levels(samples[0], samples, samples[-1])} == {not growth}
