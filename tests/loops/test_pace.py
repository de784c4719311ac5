"""A slow repeat may be a poll whatever its words, so it gets notes long before a stop."""

import pytest

from tests.support.loops import Call, edit, guard, shell

POLL = shell("aws rds describe-db-instances", "backing-up")
LOCKED = shell("terraform apply", "Error: Error acquiring the state lock", failed=True)


def paced(call, pauses):
    left = iter(pauses)
    return guard([call] * len(pauses), seconds=lambda _: next(left))


@pytest.mark.parametrize("lap", [[POLL], [POLL, shell("dig +short a.example", "")]])
def test_a_slow_repeat_is_stopped_at_the_limit_for_waits(lap):
    run = guard(lap * 61, seconds=10)
    assert (run.notes[0], run.stop, run.verdict.detector) == (5, 59 + len(lap), "endless_wait")
    assert run.verdict.setting.startswith("loops.wait_stop_at")


def test_most_steps_must_be_slow():
    assert paced(POLL, [15, 15, 1, 15] * 5).stop is None
    assert paced(POLL, [15, 1, 1, 1] * 5).stop == 8
    assert paced(POLL, [9] * 9).stop == 8


@pytest.mark.parametrize("pauses", [[1, 2, 4, 8, 16, 32, 60, 60, 60], range(5, 60, 5)])
def test_a_retry_that_backs_off_is_a_wait(pauses):
    assert paced(LOCKED, pauses).stop is None


def test_a_slow_failure_that_does_not_back_off_is_none():
    assert paced(LOCKED, [25, 21, 30, 24, 35, 22, 28, 31]).stop == 8


@pytest.mark.parametrize("call", [edit(1), Call("send_mail", {"to": "a"}, "sent")])
def test_a_call_that_acts_is_no_poll(call):
    assert guard([call] * 9, seconds=30).stop == 8


def test_the_pace_brings_no_stop_of_its_own():
    suites = [shell(f"make test-{n}", f"suite {n} passed") for n in range(70)]
    assert guard(suites * 2, seconds=30).stop is None
    assert guard([POLL] * 70, seconds=30, stop_at=None, breaker_at=None).stop is None


def test_the_settings_hold():
    assert guard([POLL] * 9, seconds=30, allow_progress=False).stop == 8
    assert guard([POLL] * 70, seconds=30, wait_stop_at=None).stop is None
    quiet = guard([POLL] * 20, seconds=30, warn_at=None, wait_stop_at=20)
    assert (quiet.notes, quiet.stop) == ([], 20)
