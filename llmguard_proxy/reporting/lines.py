"""An event as a log record, and a record as a line: JSON for machines, or colour for people."""

import json
from datetime import UTC, datetime
from traceback import walk_tb

from msgspec.structs import asdict

from llmguard_proxy.domain import PICO, Json, Verdict
from llmguard_proxy.events import (
    Acted,
    Announced,
    CallEnded,
    Event,
    Faulted,
    Noticed,
    Retried,
    StoreFailed,
    StoreHealed,
)
from llmguard_proxy.reporting.text import NAME_CHARS, dollars, plain, usd_or_none

DIM, GREEN, YELLOW, RED = "2", "32", "33", "31"
LEVEL_COLOURS = {"info": GREEN, "warning": YELLOW, "error": RED}
MESSAGE_CHARS = 2000

ENCODER = json.JSONEncoder(separators=(",", ":"), default=datetime.isoformat, check_circular=False)


def to_record(event: Event, at: float) -> Json:
    time = datetime.fromtimestamp(at, UTC)
    match event:
        case CallEnded():
            return _call(event, time)
        case Retried():
            return _head(time, "warning", "retry") | _retry(event)
        case Noticed():
            return _head(time, "warning", "notice") | _notice(event)
        case Acted():
            return _head(time, "info", "operator") | _action(event)
        case StoreFailed(cause):
            return _head(time, "error", "store_failed") | {"message": f"The store failed: {cause}"}
        case StoreHealed(written):
            message = f"The store is back. Calls of the outage now written to it: {written}."
            return _head(time, "info", "store_healed") | {"message": message}
        case Faulted():
            return _head(time, "error", "fault") | _fault(event)
        case Announced(text, level):
            return _head(time, level, "status") | {"message": text}


def _head(time: datetime, level: str, event: str) -> Json:
    return {"time": time, "level": level, "event": event}


def _call(call: CallEnded, time: datetime) -> Json:
    routine = call.outcome in ("answered", "hung_up") and call.guard in ("ok", "unlimited")
    record = _head(time, "info" if routine and not call.unmetered else "warning", "call") | {
        "session": call.session[:NAME_CHARS],
        "thread": call.thread[:NAME_CHARS],
        "client": call.client,
        "dialect": call.dialect,
        "upstream": call.upstream[:NAME_CHARS],
        "model": call.model[:NAME_CHARS],
        "step": call.step,
        "status": call.status,
        "outcome": call.outcome,
        "guard": call.guard,
        "tokens": asdict(usage) | {"total": usage.total} if (usage := call.usage) else None,
        "cost_usd": usd_or_none(call.cost),
        "estimated": call.estimated,
        "unread": call.unread,
        "unmetered": call.unmetered,
        "retries": call.retries,
        "upstream_ms": _milliseconds(call.upstream_seconds),
        "first_byte_ms": _milliseconds(call.first_byte_seconds),
        "own_ms": _milliseconds(call.own_seconds),
        "trace_id": call.trace.id if call.trace else None,
        "request_id": call.request_id[:NAME_CHARS] or None,
    }
    if call.verdict:
        record |= _verdict(call.verdict)
    if call.error:
        record["error"] = call.error
    if call.path:
        record["path"] = call.path
    return record


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else int(seconds * 100_000) / 100


def _verdict(verdict: Verdict) -> Json:
    return {
        "reason": verdict.reason,
        "detector": verdict.detector,
        "finding": verdict.finding,
        "setting": verdict.setting,
    }


def _retry(retry: Retried) -> Json:
    count = retry.attempt if retry.of is None else f"{retry.attempt} of {retry.of}"
    return {
        "session": retry.session[:NAME_CHARS],
        "message": f"Retry {count} in {retry.delay:.1f} s ({retry.upstream}: {retry.cause}).",
        "upstream": retry.upstream,
        "attempt": retry.attempt,
        "of": retry.of,
        "cause": retry.cause,
        "delay_seconds": round(retry.delay, 3),
    }


def _notice(notice: Noticed) -> Json:
    return {
        "session": notice.session[:NAME_CHARS],
        "message": f"{notice.finding} {notice.way_on}".strip(),
        "kind": notice.kind,
        "reason": notice.reason,
        **({"user": notice.user[:NAME_CHARS]} if notice.user else {}),
    }


def _action(action: Acted) -> Json:
    return {
        "session": action.session[:NAME_CHARS],
        "client": action.client,
        "by": action.by or None,
        "message": f"{action.text} By {action.by}." if action.by else action.text,
    }


def _fault(fault: Faulted) -> Json:
    """Describe a bug by its type and frames. Its text is left out: it may quote a prompt or key."""
    kind = type(fault.error).__name__
    return {
        "message": f"A bug in the proxy: {kind} in {fault.where}. Please report it.",
        "where": fault.where,
        "error": kind,
        "frames": [
            f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
            for frame, line in walk_tb(fault.error.__traceback__)
        ],
    }


def as_json(record: Json) -> str:
    """Encode a record in ASCII, so that no control code in it reaches a terminal."""
    return ENCODER.encode(record)


def as_text(record: Json, *, colour: bool) -> str:
    def paint(code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if colour else text

    is_call = record["event"] == "call"
    label = _call_label(record) if is_call else record["event"].replace("_", " ")
    code = RED if label == "stopped" else LEVEL_COLOURS[record["level"]]
    parts = [record.get("session"), *(_call_parts(record) if is_call else [record["message"]])]
    line = [
        paint(DIM, record["time"].astimezone().strftime("%H:%M:%S")),
        paint(code, label.ljust(10)),
        *(plain(part, MESSAGE_CHARS) for part in parts if part),
    ]
    frames = [paint(DIM, f"    {plain(frame)}") for frame in record.get("frames", ())]
    return "\n".join(["  ".join(line), *frames])


def _call_label(call: Json) -> str:
    label: str = call["guard"] if call["outcome"] == "answered" else call["outcome"]
    return label.replace("_", " ")


def _call_parts(call: Json) -> list[str | None]:
    """List the parts of a call's line, with None for those that do not apply."""
    tokens, cost, upstream_ms = call["tokens"], call["cost_usd"], call["upstream_ms"]
    about = "about " if call["estimated"] else ""
    return [
        f"step {call['step']}" if call["step"] else None,
        call["model"] or call["upstream"],
        str(call["status"]),
        f"{about}{tokens['input']:,} in, {tokens['output']:,} out" if tokens else None,
        dollars(round(cost * PICO)) if cost else None,
        None if upstream_ms is None else f"{upstream_ms / 1000:.2f} s",
        "body not understood, so not guarded" if call["unread"] else None,
        f"no usage read from {call['unmetered']}, so not charged" if call["unmetered"] else None,
        call.get("error"),
        call.get("path"),
        f"client {call['client']}" if call["client"] and "path" in call else None,
        call.get("finding"),
        f"Setting: {call['setting']}" if call.get("setting") else None,
        f"request {call['request_id']}" if call["request_id"] else None,
        f"trace {call['trace_id']}" if call["trace_id"] else None,
    ]
