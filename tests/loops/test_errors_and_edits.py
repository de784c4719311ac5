"""Errors and edits that repeat behind a changing surface, and healthy work that is like them."""

import json

import pytest

from tests.support.loops import Call, Exchange, edit, guard, read, shell, weave

WORDS = [
    a + b for a in ("re", "un", "de", "pre", "mis") for b in ("do", "tie", "cap", "fit", "pin")
]
BLOCK = "try:\n    go()\nfinally:\n    stop()"


@pytest.mark.parametrize(
    "template",
    [
        "Error: 'path' is required. Arguments: {json}",
        "Error: 1 validation error\npath: missing [input_value={arguments}, input_type=dict]",
        "Error: the sandbox is down, so `make {word}` was not run",
        "Error: bad input {json}",
        "1 validation error for exec\npath: missing [input_value={arguments}]",
        "Error invoking exec with kwargs {arguments}: no path",
        "Error: path is required\nYou sent: run=make {word}",
    ],
)
def test_an_error_that_quotes_its_arguments_is_one_error(template):
    def call(word):
        arguments = {"run": f"make {word}"}
        error = template.format(json=json.dumps(arguments), arguments=arguments, word=word)
        return Call("exec", arguments, error)

    run = guard(map(call, WORDS), seconds=3)
    assert (run.notes[0], run.stop, run.verdict.detector) == (5, 16, "same_error")


@pytest.mark.parametrize(
    "template",
    [
        "Error: could not resolve host '{word}'",
        "Error: 'Acme {word}' was not found",
        '{{"error": "the {word} field is too long"}}',
    ],
)
def test_an_error_about_each_item_is_news(template):
    calls = [
        Call("check", {"host": w, "firm": f"Acme {w}"}, template.format(word=w)) for w in WORDS
    ]
    assert not any(guard(calls).verdicts)


def test_an_error_that_keeps_coming_back_between_other_calls_gets_notes():
    refused = [Call("upload", {"part": n}, "Error: the bucket is read-only") for n in range(25)]
    run = guard(weave(refused, map(read, WORDS)))
    assert (run.notes[:2], run.stop) == ([15, 17], None)
    assert run.verdicts[14].detector == "recurring_error"


def test_a_command_that_fails_alike_between_other_commands_gets_notes():
    repro = [shell("python repro.py", "ImportError: cannot import name 'load'")] * 25
    run = guard(weave(repro, [shell(f"cat {word}.py", word) for word in WORDS]))
    assert (run.verdicts[run.notes[0] - 1].detector, run.stop) == ("recurring_error", None)

    fixes = [shell(f"sed -i s/load/{word}/ a.py", "") for word in WORDS]
    assert not any(guard(weave(repro, fixes)).verdicts)


@pytest.mark.parametrize(
    "error",
    [
        '{"message": "Bad credentials", "status": "401"}',
        "HTTP/1.1 503",
        "Parse error on line 2: expecting a bracket",
        "MCP error -32000: Connection closed",
        "connect ECONNREFUSED 127.0.0.1:6379",
        "unsupported call: search",
        "Error: Build failed with exit code 1",
        "Request failed with status code 500",
    ],
)
def test_new_calls_that_meet_one_error_are_stopped(error):
    assert guard([Call("search", {"for": word}, error) for word in WORDS]).stop == 8


@pytest.mark.parametrize("flagged", [False, True])
@pytest.mark.parametrize(
    "no",
    [
        "<error>Exit code 1</error>",
        "Error: Exit code 1",
        "Command failed with exit code 1",
        "<returncode>1</returncode>\n<output>\n</output>",
    ],
)
def test_status_1_with_nothing_to_say_is_an_answer(no, flagged):
    assert not any(guard([shell(f"grep -r {w}", no, failed=flagged) for w in WORDS]).verdicts)


@pytest.mark.parametrize(
    "answer",
    [
        "Fixed error in the row",
        "Max error at 0.0, within tolerance",
        "Status: 500 rows imported",
        '{"area code": "425"}',
        '{"status": 422}',
        "HTTP/2 401",
        "const RETRY = ['ECONNRESET']",
    ],
)
def test_these_equal_answers_are_no_errors(answer):
    assert guard([Call("mend", {"row": word}, answer) for word in WORDS]).stop is None


def test_a_build_that_fails_alike_after_each_new_edit_gets_no_note():
    build = Call("build", {}, "Error: the linker gave up")
    assert not any(guard(weave(map(edit, WORDS), [build] * 25)).verdicts)


@pytest.mark.parametrize(
    "call",
    [
        lambda result: Call("edit_file", {"line": 7, "text": BLOCK}, result),
        lambda result: shell(f"edit 7:7\n{BLOCK}\nend_of_edit", result),
        lambda result: Exchange(
            f"I will fix it.\n```\nedit 7:7\n{BLOCK}\nend_of_edit\n```", result
        ),
    ],
)
def test_one_edit_sent_again_while_the_file_grows(call):
    assert guard([call(f"a.py now has {90 + 3 * n} lines") for n in range(9)]).stop == 8


@pytest.mark.parametrize(
    "step",
    [
        lambda n: [shell("sed -i 1d queue\n./work $(head -1 queue)", f"row {n} is in")],
        lambda n: [shell("python - <<E\nwork()\nE", f"{n} fixed")],
        lambda n: [Call("replace", {"old": BLOCK, "new": ""}, f"Replaced; {40 - n} matches left")],
        lambda n: [Call("write_file", {"text": BLOCK}, "saved"), edit(n), shell("bench", "slow")],
    ],
)
def test_calls_of_several_lines_that_get_somewhere(step):
    assert not any(guard([call for n in range(40) for call in step(n)]).verdicts)


def test_an_edit_made_and_undone_round_a_new_deployment_gets_notes():
    ships = [shell("ship", f"release {n} is live") for n in range(20)]
    checks = [shell("probe", "FAILED: 1 test failed")] * 20
    run = guard(weave([edit(n % 2) for n in range(20)], ships, checks))
    assert (run.notes[0], run.stop, run.verdict.detector) == (30, None, "undone_edits")
    assert not any(guard(weave(map(edit, range(20)), ships, checks)).verdicts)


def test_every_item_of_a_list_may_be_visited_once_more():
    one_pass = weave(map(read, range(12)), [read("list")] * 12)
    assert guard([read("list"), *one_pass * 2]).stop is None
    assert guard([read("list"), *one_pass * 3]).stop <= 1 + 48 + 3


@pytest.mark.parametrize("opening", ["400 Bad Request", "Timed out", "Forbidden", "panic"])
def test_a_long_unflagged_error_that_opens_with_its_arguments_is_seen_through(opening):
    def call(word):
        title = f"a {word} title"
        return Call("create", {"title": title}, f'{opening}: "{title}"\n' + "See the manual. " * 30)

    assert guard(map(call, WORDS)).stop == 16
