"""Healthy work and loops that differ only in a detail of the result."""

import json

import pytest

from tests.support.loops import Call, guard, shell

PAGES = [first + second for first in "abcde" for second in "vwxyz"]


@pytest.mark.parametrize(
    ("error", "stop"),
    [
        ("HTTP/1.1 403 Forbidden", 16),
        ('{"error": "no access to this bucket", "code": 403}', 16),
        ("Error: AccessDenied", 16),
        ("HTTP/1.1 401 Unauthorized", 8),
    ],
)
def test_a_barred_resource_may_be_an_answer_but_a_barred_caller_is_not(error, stop):
    assert guard([Call("fetch", {"url": page}, error) for page in PAGES]).stop == stop


def test_one_barred_resource_is_stopped_as_soon_as_any_repeat():
    assert guard([Call("fetch", {"url": "a"}, "403 Forbidden")] * 9).stop == 8


@pytest.mark.parametrize(
    ("result", "stop"),
    [
        ("NAME STATUS AGE\nstaging Terminating 4m", 60),
        ("ID STATE NODE\n7 DRAINING n4\n8 UP n5", 60),
        ("NAME STATUS AGE\nbilling Active 4m", 8),
        ("NAME STATUS AGE\nweb Failing 4m", 8),
        ("NAME READY STATUS\ncache 0/2 Init:1/3", 60),
        ("JOBID USER STAT QUEUE\n31 kim PEND long", 60),
        ("redis [health: starting]", 60),
        ("7 specs, 2 failures, 3 pending specs", 8),
        ("NAME CITY\nLi Beijing", 8),
        ("31 examples, 2 failures, 4 pending", 8),
        ("  9 passing (2s)\n  1 pending\n  2 failing", 8),
        ("1 failing, 4 successful, 2 pending", 60),
        ("4 passing and 2 pending checks", 60),
        (json.dumps({"city": "Dalian", "state": "LIAONING"}), 8),
        ("city: casper\nstate: wyoming", 8),
        (json.dumps({"city": "Dalian", "state": "PROCESSING"}), 60),
        (json.dumps({"job": 7, "city": "Dalian", "state": "GEOCODING"}), 60),
    ],
)
def test_only_unfinished_work_is_a_wait(result, stop):
    assert guard([shell("show", result)] * 61).stop == stop


@pytest.mark.parametrize(
    ("footer", "stop"),
    [
        ("<context size: {}00 tokens>", 8),
        ("Tokens in context: {}00", 8),
        ("generated {}00 tokens of context", None),
        ("[{}00 tokens]", None),
        ("You have {} steps remaining.", 8),
    ],
)
def test_the_size_of_the_context_is_the_harnesss(footer, stop):
    assert guard([shell("ls", f"a\n{footer.format(n)}") for n in range(1, 12)]).stop == stop


@pytest.mark.parametrize(
    ("result", "stop"),
    [
        ("Watered.\nYou have tended the plant {} times", None),
        ("Watered.\nYou have made this call {} times", 8),
        ("Watered.\n\nThere have been {} calls with identical input", 8),
    ],
)
def test_a_count_of_deeds_is_news_but_a_count_of_repeats_is_not(result, stop):
    assert guard([Call("water", {}, result.format(n)) for n in range(2, 12)]).stop == stop


def test_an_argument_quoted_after_a_label_in_brackets_is_seen_through():
    calls = [Call("ask", {"q": f"a {page}"}, f"Error: offline (text: a {page})") for page in PAGES]
    assert guard(calls).stop == 16


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("cat <<'END' >> notes.md\none\ntwo\nEND\nwc notes.md", 8),
        ("cd docs && tee -a notes.md <<END\none\ntwo\nEND\nwc notes.md", 8),
        ("cat > next.sql <<END\ndelete from a limit 9\nEND\npsql -f next.sql", None),
        ("cat part >> whole\nwc whole", None),
    ],
)
def test_lines_appended_through_a_shell_are_an_edit(command, stop):
    assert guard([shell(command, f"{n} {9 * n}") for n in range(12)]).stop == stop
