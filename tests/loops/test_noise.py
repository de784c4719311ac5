"""In each template, {n} is a number that changes and {h} a random hexadecimal id."""

import uuid
from hashlib import md5

import pytest

from tests.support.loops import Call, guard

NOISE = [
    "2026-03-01T{n}:{n}:{n}.{n}1Z nothing to do",
    "Checked at {n}:{n} today",
    "1 failed in {n}.{n}s",
    "took {n} ms, then {n} seconds, then 1m{n}.2s, {n} minutes ago",
    '{{"pid": 3{n}, "durationMs": {n}, "elapsed": 0.{n}, "took": {n}, "ts": 17123456{n}}}',
    '{{"created_at": 17123456{n}, "timestamp": "17123456{n}.01", "total_ms": {n}}}',
    "Killed PID 3{n}",
    "<Thing object at 0x7f{h}>",
    "connection from 127.0.0.1:540{n} closed",
    "wrote /tmp/tmpab3dk1{n}/out",
    "/bin/bash: line 4{n}: zip: command not found",
    "x-request-id: {h}\ntrace_id={u}",
    '{{"ok": true, "message_id": "{h}"}}',
    '{{"status": "sent", "id": "{u}"}}',
    "Error: upstream broke (ref {h}), attempt {n}",
    "Command running in background with ID: b{n}x7k2",
    "Chunk ID: {h}\nWall time: 0.00{n} seconds\nProcess exited with code 0\nOutput:\nhi\n",
    'Wall time 0.{n} seconds\n{{"chunk_id":"{h}","wall_time_seconds":{n}e-6,"output":"hi"}}',
    "hi\n\n<system-reminder>\n<total_tokens>149{n} tokens left</total_tokens>\n</system-reminder>",
    "hi\nYou have {n} steps remaining.",
    "hi\n\n[Step {n}/50]",
    "hi\n(turn {n} of 50)",
    "请求ID：{h}，耗时 {n} 毫秒，{n}时{n}分{n}秒",
    "Nachricht gesendet, Beleg {h}",
    "消息已发送，回执{h}",
    '{{"ok": true, "id": "{u}"}}',
    "Message sent. SID: SM{h}",
    "Started process 31{n}",
    "hi\n[tool call {n}]",
    "hi\nToken usage: {n}00/200000; 19{n} remaining",
    "Готово за {n} мс",
    "Fertig nach {n} Sekunden",
    "Listo en {n} segundos",
    "完了（{n}秒）\n\n残り {n} トークン",
    "Process Group PGID: 31{n}",
    "bash: line 1: 31{n} Segmentation fault",
    "(node:31{n}) Warning",
    "sshd[31{n}]: closed",
    "read tcp 10.0.0.2:540{n}->10.0.0.9:5432: reset",
    "A log can be found in: _logs/2026-03-01T10_{n}_11_1{n}Z-debug-0.log",
    '{{"jsonrpc": "2.0", "id": {n}, "result": null}}',
    '{{"ok": true, "id": "msg_01XyZabcQrstu{n}s"}}',
    '{{"result": "none", "tokens_remaining": 9{n}}}',
    "Fertig nach {n},5 Sekunden",
    "Tamamlandı, {n},5 saniye",
    "已发送，回执编号 202603{n}",
    "hi (call #{n})",
    "hi [9{n} tokens left]",
    "hi\n\nNoch {n} Schritte übrig",
    "hi\n\n[Schritt {n}/50]",
    "hi\n\nYou have {n} turns left to complete the task.",
    "hi\n\n[context: {n}.2k/128k ({n}%)]",
    '{{"accepted": true, "at": 17800000{n}}}',
    '{{"date": 17800000{n}000}}',
    "hi\nx-ratelimit-remaining: 49{n}",
    "hi\n{n},000 / 200K tokens used ({n}%)\nCost\n$0.{n}",
]
NEWS = [
    "{n}% in 3s",
    "{n} failed, 40 passed in 3.1s",
    "jobs {n} 0.3s",
    "{n} items remaining",
    "{n} tokens left",
    "training\nstep {n}/50",
    "migrating\n{n} steps remaining",
    '{{"items": {n}, "results": {n}}}',
    '{{"rows": [{{"id": "{u}"}}], "request": "ok"}}',
    '{{"cursor": "{h}", "request_id": "{h}"}}',
    '{{"next_cursor": "2026-03-01T10:00:{n}Z"}}',
    "backfilled 2026-03-{n}T00:00:00",
    '{{"job_id": {n}, "state": "done"}}',
    "[main {h}] commit made",
    "processed {u}",
    "going to process 1{n} more files",
    "got value {h}",
    '{{"id": "{u}"}}',
    "report\n{n} rows, 900 tokens used",
    "{u}",
    "0x00005555555551{n} in main ()",
    "error at a.py:{n}:{n}",
    "processed line {n}: fine",
    "{n} samples, {n} sent",
    "已处理 {n} 条",
    '{{"synced_until": "2026-03-01T10:00:{n}Z"}}',
    '{{"status": "ok", "value": "{u}", "unit": "none"}}',
    "Building (step {n}/50)",
    "copying ({n} files remaining)",
    "sync\nrows left: {n}, calls used: 3",
    "Traduit\n\n{n} fichiers restants",
    "[1] 31{n}",
    '{{"bytes": 17800000{n}}}',
    '{{"deleted": true, "created": 17000864{n}}}',
    "Ingested cam/2026-06-01T14-{n}-00.jpg",
    "sync\n\nRecords remaining for later calls: 8{n}",
    "sync\n\n{n} tasks left for this turn",
    "build\n\ntransferring context: {n}kB",
]


def results(template):
    for n in range(10, 23):
        digest = md5(bytes(n)).digest()
        yield Call("run", {}, template.format(n=n, h=digest.hex()[:14], u=uuid.UUID(bytes=digest)))


@pytest.mark.parametrize("template", NOISE)
def test_noise_hides_no_loop(template):
    assert guard(results(template), wait_stop_at=8).stop == 8


@pytest.mark.parametrize("template", NEWS)
def test_news_is_never_taken_for_noise(template):
    assert not any(guard(results(template), wait_stop_at=8).verdicts)


def test_arguments_are_never_masked():
    calls = [Call("remind", {"at": f"10:00:{n}", "request_id": n}, "ok") for n in range(10, 30)]
    assert not any(guard(calls).verdicts)


def test_a_huge_result_is_masked_at_its_ends_and_compared_in_between():
    def huge(took, middle):
        return Call("run", {}, f"{took}ms {'a ' * 40_000}{middle}{' b' * 40_000} {took}ms")

    assert guard([huge(7**n, "same") for n in range(8)]).stop == 8
    assert not any(guard([huge(5, n) for n in range(8)]).verdicts)


def test_text_cut_in_mid_emoji():
    assert guard([Call("run\ud83d", '{"a": "\ud83d"}', "half \ud83d")] * 8).stop == 8
