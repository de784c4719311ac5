"""Session logs in the shapes that Claude Code 2.1 and Codex 0.177 write."""

from datetime import UTC, datetime

import pytest


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def claude_line(kind, content, at=0, answer=None, **more):
    message = {"role": kind, "content": content, **({"id": answer} if answer else {})}
    return {"type": kind, "message": message, "timestamp": stamp(at), "sessionId": "s", **more}


def claude(commands, pause=0, **more):
    yield {"type": "queue-operation", "operation": "enqueue", "sessionId": "s"}
    yield claude_line("user", "go", **more)
    for n, batch in enumerate(commands):
        if batch is None:
            yield {"type": "system", "subtype": "compact_boundary", "sessionId": "s"}
            yield claude_line("user", "A summary.", isCompactSummary=True)
            continue
        yield claude_line("assistant", [{"type": "thinking"}], n * pause, f"m{n}", **more)
        for command in batch.split("&"):
            id = f"{n}{command}"
            call = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}
            result = {"type": "tool_result", "tool_use_id": id, "content": "hello"}
            yield claude_line("assistant", [call], n * pause, f"m{n}", **more)
            yield claude_line("user", [result], (n + 1) * pause, **more)


def codex(commands, pause=0):
    def line(payload, at=0, kind="response_item"):
        return {"timestamp": stamp(at), "type": kind, "payload": payload}

    yield line({"id": "s"}, kind="session_meta")
    yield line(
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "go"}]}
    )
    for n, batch in enumerate(commands):
        if batch is None:
            yield line({"message": "A summary."}, kind="compacted")
            continue
        calls = {f"{n}{command}": command for command in batch.split("&")}
        yield line({"type": "reasoning", "summary": []}, n * pause)
        for id, command in calls.items():
            call = {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": command}
            yield line(call, n * pause)
        yield line({"type": "token_count"}, kind="event_msg")
        for id in calls:
            text = f"Wall time 0.{n} seconds\nOutput:\nhello"
            output = {"type": "custom_tool_call_output", "call_id": id, "output": text}
            yield line(output, (n + 1) * pause)


@pytest.fixture(params=[claude, codex])
def log(request):
    return request.param


def test_a_loop_of_parallel_batches(replay, log):
    report = replay(log(["ls&pwd"] * 9))
    [run] = report["runs"]
    assert (run["turns"], run["warned_at"], run["stopped_at"]) == (10, 5, 8)
    assert (len(run["timeline"][1]["tools"]), report["problems"]) == (2, [])


def test_waits_are_judged_by_the_times_in_the_log(replay, log):
    for pause, stop in (0, 60), (30, 120):
        assert replay(log(["sleep 30"] * 121, pause))["runs"][0]["stopped_at"] == stop


def test_compaction_frees_one_rereading(replay, log):
    [run] = replay(log(["ls", None, "ls", "ls"]))["runs"]
    assert [turn["repeat"] for turn in run["timeline"]] == [False, False, False, True]


@pytest.mark.parametrize("mark", ["isCompactSummary", "isSynthetic"], ids=["a log", "a stream"])
def test_a_summary_is_no_message_between_compactions(replay, mark):
    lines = list(claude(["ls"]))
    for n in range(8):
        lines.append({"type": "system", "subtype": "compact_boundary", "sessionId": "s"})
        lines.append(claude_line("user", f"Summary {n}.", **{mark: True}))
    assert replay(lines)["runs"][0]["stopped_at"] == 1


def test_a_subagent_is_a_run_of_its_own(replay):
    lines = [*claude(["ls"] * 4), *claude(["ls"] * 8, isSidechain=True, agentId="a1")]
    assert [run["stopped_at"] for run in replay(lines)["runs"]] == [None, 8]


def test_lines_that_a_resume_wrote_again_count_once(replay):
    lines = [{**line, "uuid": str(n)} for n, line in enumerate(claude(["ls"] * 4))]
    assert replay(lines * 2)["runs"][0]["turns"] == 5
