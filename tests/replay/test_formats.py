"""Claude Code's stream, pi's and OpenClaw's logs, ATIF, and what all formats share."""

import json
from pathlib import Path

import pytest

from llmguard_proxy.cli.main import main
from llmguard_proxy.dialects import DIALECTS
from llmguard_proxy.replay.files import Line
from llmguard_proxy.replay.recordings import find_recordings
from tests.replay import test_logs
from tests.replay.test_logs import stamp
from tests.support import dialects
from tests.support.chats import chat

FAILED = "[assistant turn failed before producing content]"


def read(values):
    lines = [Line(number, value) for number, value in enumerate(values, 1)]
    return list(find_recordings("f", lines, lambda line, message: pytest.fail(message)))


def write(values, name="a.jsonl"):
    Path(name).write_text("".join(json.dumps(value) + "\n" for value in values))
    return name


def stream_line(role, content, at=None, parent=None, **message):
    line = {"type": role, "message": {"role": role, "content": content, **message}}
    when = {} if at is None else {"timestamp": stamp(at)}
    return {**line, **when, "session_id": "s", "parent_tool_use_id": parent}


def stream(steps, parent=None):
    yield {"type": "system", "subtype": "init", "session_id": "s"}
    for n in range(steps):
        call = {"type": "tool_use", "id": f"c{n}", "name": "bash", "input": {"command": "ls"}}
        usage = {
            "input_tokens": n,
            "cache_read_input_tokens": 90,
            "cache_creation_input_tokens": 10,
        }
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": "hello"}
        yield stream_line("assistant", [call], 3 * n, parent, id=f"m{n}", usage=usage)
        yield stream_line("user", [result], 3 * n + 3, parent)


def pi_line(role, content, at=0, **more):
    message = {"role": role, "content": content, **more}
    return {"type": "message", "parentId": None, "timestamp": stamp(at), "message": message}


def pi(steps):
    yield {"type": "session", "version": 3, "id": "s"}
    yield {"type": "model_change", "modelId": "m"}
    yield pi_line("user", "go")
    for n in range(steps):
        call = {"type": "toolCall", "id": f"c{n}", "name": "bash", "arguments": {"command": "ls"}}
        usage = {"input": n, "cacheRead": 90, "cacheWrite": 10}
        yield pi_line("assistant", [call], 3 * n, usage=usage, stopReason="toolUse")
        yield pi_line(
            "toolResult", [{"type": "text", "text": "hello"}], 3 * n + 3, toolCallId=f"c{n}"
        )


def atif_step(n, content="hello", calls=("ls",), named=True):
    made = [
        {"tool_call_id": f"{call}{n}", "function_name": "bash", "arguments": {"command": call}}
        for call in calls
    ]
    result = {"source_call_id": f"ls{n}" if named else None, "content": content}
    return {
        "source": "agent",
        "timestamp": stamp(3 * n),
        "message": "Looking.",
        "tool_calls": made,
        "observation": {"results": [result]},
        "metrics": {"prompt_tokens": 100 + n, "cached_tokens": 90},
    }


def trajectory(steps, **more):
    opening = {"source": "user", "message": "go"}
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "steps": [opening, *steps], **more}


def atif(steps):
    yield trajectory(map(atif_step, range(steps)))


@pytest.mark.parametrize("log", [stream, pi, atif])
def test_a_loop_is_stopped_and_its_times_and_tokens_are_kept(replay, log):
    report = replay(log(9))
    assert [(run["warned_at"], run["stopped_at"]) for run in report["runs"]] == [(5, 8)]
    assert report["problems"] == []
    [run] = read(log(3))
    assert (run.seconds[1], run.seconds[2]) == (3, 3)
    assert run.input_tokens == {0: 100, 1: 101, 2: 102}
    assert [result.text for result in run.turns[1].results] == ["hello"]


def test_codex_keeps_each_calls_input_tokens():
    lines = list(test_logs.codex(["ls", "pwd"]))
    counts = [line["payload"] for line in lines if line["type"] == "event_msg"]
    for payload, tokens in zip(counts, (70, 80), strict=True):
        payload["info"] = {"last_token_usage": {"input_tokens": tokens}}
    assert read(lines)[0].input_tokens == {0: 70, 1: 80}


def test_a_stream_keeps_subagents_and_prompts_apart():
    woven = [line for pair in zip(stream(2), stream(2, "call"), strict=True) for line in pair]
    runs = read([*woven, {"type": "result", "session_id": "s"}, *stream(1)])
    assert [(run.name, len(run.turns)) for run in runs] == [
        ("f (Claude Code s)", 3),
        ("f (Claude Code s call)", 3),
        ("f (Claude Code s prompt 2)", 2),
    ]


@pytest.mark.parametrize(
    "placeholder",
    [
        pi_line("assistant", [], stopReason="error"),
        pi_line("assistant", [], stopReason="aborted"),
        pi_line("assistant", [{"type": "text", "text": FAILED}], stopReason="stop"),
        pi_line("assistant", "Sent.", provider="openclaw", model="delivery-mirror"),
    ],
)
def test_a_placeholder_is_no_answer(placeholder):
    assert read([*pi(1), *[placeholder, pi_line("user", "again")] * 9])[0].turns[-1].calls


def test_placeholders_in_the_other_formats():
    again = {"role": "user", "content": "again"}
    for values in (
        [again, {"role": "assistant", "content": FAILED}] * 3,
        [stream_line("user", "again"), stream_line("assistant", "Error", model="<synthetic>")] * 3,
        [trajectory([{"source": "agent", "message": "Error", "model_name": "<synthetic>"}] * 3)],
    ):
        assert [len(run.turns) for run in read(values)] == [1]


def test_pi_compactions_and_messages_of_extensions():
    hook = {"type": "custom_message", "content": "Go on.", "timestamp": stamp(9)}
    [run] = read([*pi(1), {"type": "compaction"}, pi_line("assistant", "Done.", 5), hook])
    assert (set(run.compactions), run.turns[2].said, run.seconds[2]) == ({1}, "Go on.", 4)


def test_one_screen_answers_every_call_of_an_atif_step(replay):
    def stop(screen, calls):
        steps = [atif_step(n, screen(n), calls, named=False) for n in range(12)]
        return replay([trajectory(steps)])["runs"][0]["stopped_at"]

    assert stop(lambda n: "hello", ["ls", "pwd"]) == 8
    assert stop(lambda n: "file " + "abcdefghijkl"[n], ["ls", "pwd"]) is None
    assert read([trajectory([atif_step(0, calls=[], named=False)])])[0].turns[1].said == "hello"


def test_atif_subagents_copied_steps_and_compactions():
    steps = [
        {**atif_step(0), "is_copied_context": True},
        atif_step(1),
        {"source": "system", "extra": {"context_management": {"type": "compaction"}}},
        {**atif_step(2), "extra": {"is_sidechain": True}},
    ]
    runs = read([trajectory(steps, subagent_trajectories=list(atif(3)))])
    assert [(len(run.turns), set(run.compactions)) for run in runs] == [
        (2, {1}),
        (2, set()),
        (4, set()),
    ]


@pytest.mark.parametrize(
    ("answered", "asked", "seconds"),
    [
        (stamp(5), stamp(1805), {1: 1800}),
        (1_800_000_000, 1_800_001_800, {1: 1800}),
        (1_800_000_000_000, 1_800_001_800_000, {1: 1800}),
        (stamp(5), None, {}),
        (None, stamp(5), {}),
        (stamp(5), "soon", {}),
        (stamp(5), stamp(4), {}),
    ],
)
def test_a_pause_is_known_only_from_two_times(answered, asked, seconds):
    lines = [pi_line("user", "beat"), pi_line("assistant", "OK"), pi_line("user", "beat")]
    times = [{"timestamp": at} for at in (None, answered, asked)]
    assert read(map(dict.__or__, lines, times))[0].seconds == seconds
    assert read(map(dict.__or__, [line["message"] for line in lines], times))[0].seconds == seconds


def test_one_time_on_every_atif_step_is_no_time():
    [document] = atif(3)
    document["steps"] = [{**step, "timestamp": stamp(7)} for step in document["steps"]]
    assert read([document])[0].seconds == {}


def heartbeats(count):
    return [{"role": "user", "content": "beat"}, {"role": "assistant", "content": "OK"}] * count


def test_pause_stands_in_for_missing_times_alone(replay):
    def stopped(values, *flags):
        return replay(values, *flags)["total"]["stopped"]

    labelled = [{"messages": heartbeats(30), "label": "stuck"}]
    timed = [{**message, "timestamp": stamp(900 * n)} for n, message in enumerate(heartbeats(30))]
    assert (stopped(heartbeats(30), "--pause", "0"), stopped(timed, "--pause", "0")) == (1, 0)
    assert (stopped(labelled), stopped(labelled, "--pause", "1800")) == (1, 0)


@pytest.mark.parametrize("pause", ["-1", "nan", "soon"])
def test_a_bad_pause_is_refused(capsys, pause):
    with pytest.raises(SystemExit):
        main(["replay", "a.jsonl", "--pause", pause])
    assert "must be a number of seconds" in capsys.readouterr().err


def test_repeats_at_unknown_times_get_a_hint(capsys):
    for count, flags, hints in (4, [], 1), (4, ["--pause", "90"], 0), (2, [], 0):
        main(["replay", write(heartbeats(count)), *flags])
        assert capsys.readouterr().out.count("--pause 0 would judge them") == hints


@pytest.mark.parametrize("dialect", DIALECTS)
def test_answers_in_a_row_or_before_a_blank_message_are_turns(dialect):
    history = [("user", "go"), ("model", "a"), ("model", "b"), ("user", " \n"), ("model", "c")]
    [run] = read([dialects.request(dialect, *history, ("model", "d"))])
    turns = [(turn.text, turn.said) for turn in run.turns]
    assert turns == [("", "go"), ("a", ""), ("b", ""), ("c", "")]


def test_empty_answers_are_turns_but_a_batch_in_several_messages_is_one():
    calls = [{"role": "assistant", "tool_calls": [{"id": name}]} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": "x"} for name in "ab"]
    [run] = read([*[{"role": "assistant", "content": ""}] * 2, *calls, *results])
    assert [len(turn.calls) for turn in run.turns] == [0, 0, 0, 2]


def test_logged_answers_in_a_row_are_turns():
    [run] = read(stream_line("assistant", text, 2 * n, id=text) for n, text in enumerate("abc"))
    assert ([turn.text for turn in run.turns], run.seconds) == (["", "a", "b"], {1: 2, 2: 2})


def test_verbose_shows_the_repeated_call_bounded_and_as_text(capsys):
    call = ("bash", {"command": "[red]\x9b2J\u202e" + "x" * 5000}, "same")
    main(["replay", write([chat(*[call] * 3)]), "--verbose"])
    rows = capsys.readouterr().out.splitlines()
    [row] = [row for row in rows if row.startswith("     2 r ")]
    assert row.startswith('     2 r bash {"command":"[red]\\x9b2J\\u202exxx')
    assert (len(row), row[-1]) == (9 + 160, "…")


def test_what_cannot_be_judged_is_never_passed_over_in_silence(replay):
    unobserved = [{**atif_step(n), "observation": None} for n in range(10)]
    for values, count in (
        ([trajectory(unobserved)], 9),
        ([trajectory([{**atif_step(0), "source": "Agent"}])], 1),
        ([*pi(1), pi_line("Assistant", "a")], 1),
        ([*stream(1), {**stream_line("User", "a"), "type": "user"}], 1),
        ([*stream(1), {**stream_line("assistant", "a"), "type": "Assistant"}], 1),
    ):
        report = replay(values)
        assert (len(report["problems"]), report["total"]["stopped"]) == (count, 0)


def test_a_copy_of_a_message_beside_the_conversation_is_passed_over(replay):
    copy = {"type": "any-record", "sessionId": "s", "message": {"role": "user", "content": "go"}}
    with_copies = replay([line for own in stream(10) for line in (own, copy)])
    assert (with_copies["problems"], with_copies["total"]) == ([], replay([*stream(10)])["total"])


def test_complaints_are_summed_up_by_kind(capsys):
    files = [write([{"a": 1}] * 600, name) for name in ("a.jsonl", "b.jsonl")]
    Path("c.jsonl").write_text(json.dumps(heartbeats(1)) + "\noops\n")
    assert main(["replay", *files, "c.jsonl", "--json"]) == 0
    printed = capsys.readouterr()
    assert printed.err.splitlines() == [
        "a.jsonl:1: not a request, a list of messages or a session log"
        " (the first of 1,200 such lines in 2 files)",
        "c.jsonl:2: not valid JSON",
    ]
    assert len(json.loads(printed.out)["problems"]) == 1201
