"""A stray word makes no wait, and every row of the word lists earns its place."""

import re

import pytest

from llmguard_proxy.guards.loops import fingerprints, margins, signs, waits
from llmguard_proxy.guards.loops.phrases import Phrases
from tests.support.loops import Call, guard, shell

ROWS = {
    f"{title}: {row.name}": (table, row)
    for module in (fingerprints, margins, signs, waits)
    for title, table in vars(module).items()
    if isinstance(table, Phrases)
    for row in table.rows
}


@pytest.mark.parametrize("name", ROWS)
def test_an_example_is_matched_by_its_own_row_alone(name):
    table, row = ROWS[name]
    assert [other for other in table.rows if re.search(other.pattern, row.example)] == [row]


@pytest.mark.parametrize("seconds", [None, 3])
@pytest.mark.parametrize(
    "call",
    [
        shell("go test", "--- FAIL: TestPending\nwaiting for lock\nFAIL"),
        shell("make", "Building...\nerror: a.c is missing"),
        shell("curl a", "Error: busy, please wait and try again later"),
        shell("deploy", "still uploading", failed=True),
        shell("ls", "pending.txt\nqueued_jobs\nsrc/waiting/a.py\ntest_running"),
        shell("cat a", "Meet in the waiting room"),
        Call("address", {}, '{"city": "Dalian", "state": "Liaoning"}'),
        Call("store", {}, '{"city": "Dalian", "state": "Liaoning", "status": "open"}'),
        shell('echo "Waiting for the tests"', "Waiting for the tests"),
        Call("send_mail", {}, '{"output": "queued"}'),
        Call("send_message", {}, "Message queued. The agent is still running."),
        shell("jest", "✕ shows a spinner while the job is still running\nTests: 1 failed"),
        Call("quote", {}, "Service temporarily unavailable. Please wait and try again later."),
        Call("quote", {}, "API rate limit reached. Please try again later."),
        Call("film", {}, '{"title": "Waiting for Godot"}'),
        Call("search", {"query": "sleep"}, "3 articles"),
        Call("results", {"poll_id": 4, "block_number": 9}, "yes: 3"),
        Call("addPoll", {}, "ok"),
        Call("get_watch_history", {}, "3 films"),
        Call("pause_campaign", {}, "ok"),
        Call("BashOutput", {"id": "a"}, "Shell a not found"),
        Call("poll_job", {"id": "a"}, '{"error": "permission denied"}'),
        Call("poll_job", {"id": "a"}, "Error: 404 Not Found"),
        Call("wait_agent", {"id": "a"}, "No such agent"),
        Call("write_stdin", {"chars": ""}, "write_stdin failed: Unknown process id 7"),
    ],
)
def test_these_are_no_waits(call, seconds):
    assert guard([call] * 9, seconds=seconds).stop == 8


@pytest.mark.parametrize(
    "call",
    [
        shell("sleep 5; curl a", "Error: job 7 not found"),
        shell("gh pr checks", "Exit code 8\nlint\tfail\t3s\nbuild\tpending\t0", failed=True),
        shell("kubectl rollout status", "Waiting for deployment to finish"),
        Call("job", {}, '{"status": "running", "last_error": "Error: one shard was retried"}'),
        Call("job", {}, '{"provisioningState": "Reconciling"}'),
        Call("job", {}, '{"state": "Migrating"}'),
        Call("job", {}, "State: Reconciling"),
        Call("job", {}, "Phase: Downloading"),
        Call("job", {}, "lint: error: a bad name\nThe build is still running."),
        Call("wait_for_job", {}, "Error: timed out after 30s", True),
        Call("wait_for_port", {}, "Error: connection refused"),
        Call("browser_wait_for", {"text": "Done"}, "Error: element not found"),
        Call("poll_inbox", {}, "No messages found"),
        Call("BashOutput", {"id": "a"}, "compiling a.c\nerror: one test failed"),
        shell("timeout /t 10 >nul & curl a", "Error: could not connect"),
        shell("sed -i s/a/b/ a.c; sleep 30; tail -1 log", "nothing"),
        shell("echo Job: $(job-state)", "Job: pending"),
        Call("send_keys", {"keys": ""}, "[the process is active, no new output]"),
        Call("send_input", {}, "Process still running"),
        Call("send_and_wait", {}, "nothing"),
        Call("computer", {"action": "wait", "duration": 2}, ""),
    ],
)
def test_these_are_waits(call):
    assert guard([call] * 61).stop == 60
