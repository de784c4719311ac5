import pytest

from tests.support.loops import Call, Exchange, guard, read, shell

SLEEP = shell("sleep 10", "")


@pytest.mark.parametrize(
    "wait",
    [
        shell("sleep 30 && cat state", "41"),
        shell("Start-Sleep -Seconds 5", ""),
        shell("kubectl wait --for=condition=Ready pod/a", "error: timed out"),
        Call("waitForJob", {"job": 1}, "nothing"),
        Call("BashOutput", {"id": "a"}, ""),
        Call("write_stdin", {"session_id": 7, "chars": ""}, "Output:"),
        Call("exec", 'await tools.write_stdin({session_id: 7, chars: ""})', "Output:"),
        Call("process", {"action": "poll"}, "nothing"),
        Call("job", {"id": 1}, '{"status": "IN_PROGRESS"}'),
        Call("job", {"id": 1}, "state: running"),
        Call("job", {"id": 1}, "NAME  READY  STATUS\nweb   0/1    ContainerCreating   0"),
        Call("job", {"id": 1}, "ETA 40s"),
        Call("job", {"id": 1}, '{"StackStatus": "CREATE_IN_PROGRESS"}'),
        Call("job", {"id": 1}, '{"name": "op", "done": false}'),
        Call("job", {"id": 1}, f'{{"a": "{"x" * 900}", "state": "MIGRATING", "b": "{"y" * 900}"}}'),
        Call("job", {"id": 1}, "HTTP 202 Accepted"),
        Call("job", {"id": 1}, "Your export is being prepared"),
        Call("job", {"id": 1}, "45% complete"),
        Call("job", {"id": 1}, "任务进行中"),
        Call("job", {"id": 1}, "Auftrag wird verarbeitet"),
        Call("job", {"id": 1}, "Estado: en proceso"),
        Call("python", {"code": "time.sleep(PAUSE)"}, ""),
        Exchange("```sh\nsleep 5; cat state\n```", "41"),
    ],
)
def test_a_deliberate_wait_is_allowed_up_to_its_own_limit(wait):
    run = guard([wait] * 61)
    assert (run.notes[0], run.stop, run.verdict.detector) == (45, 60, "endless_wait")
    assert run.verdict.setting.startswith("loops.wait_stop_at")


@pytest.mark.parametrize(
    "call",
    [
        shell("pytest", "Running tests\n1 failed, 0 pending"),
        shell("docker ps", "The daemon is not running."),
        Call("git_status", {}, "clean"),
        Call("job", {"id": 1}, '{"status": "failing"}'),
        Call("read", {"path": "a.py"}, "done = False\nstate = mapping"),
        Call("send_mail", {"to": "a"}, '{"status": "queued"}'),
        Call("TodoWrite", {"todos": []}, "1. [in_progress] fix it"),
        Call("write", {"text": "await job()"}, "saved"),
        Call("str_replace", {"new": "time.sleep(5)"}, "saved"),
    ],
)
def test_what_only_sounds_like_a_wait(call):
    assert guard([call] * 10).stop == 8


def test_real_pauses_count_once_a_minute():
    run = guard([SLEEP] * 250, seconds=15)
    assert run.stop == 240
    assert run.notes == list(range(180, 240, 4))  # one note a minute, too
    assert guard([SLEEP] * 61, seconds=600).stop == 60
    assert guard([SLEEP] * 61, seconds=1.9).stop == 60


@pytest.mark.parametrize("checks", [[read("a")], [shell("ci", "queued")], [*map(read, range(9))]])
def test_quick_checks_between_pauses_are_part_of_the_wait(checks):
    lap = [SLEEP, *checks]
    run = guard(lap * 130, seconds=lambda step: 30 if step is SLEEP else 0.1)
    assert 119 <= run.stop / len(lap) <= 121


def test_one_pause_does_not_excuse_the_repeats_after_it():
    assert guard([read("a"), SLEEP, SLEEP, *[read("a")] * 9], seconds=5).stop == 10


def test_news_starts_the_wait_again():
    polls = [shell("sleep 5; cat state", f"{n // 40}%") for n in range(200)]
    assert not any(guard(polls).verdicts)


def test_no_limit_on_waits():
    assert not any(guard([SLEEP] * 200, wait_stop_at=None).verdicts)
