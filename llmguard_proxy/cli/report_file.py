"""`run --report`: the job's account as JSON. Its fields are promises: add, but never rename."""

import json
from pathlib import Path

from llmguard_proxy.admin.views import describe
from llmguard_proxy.cli.result import Result, way_on
from llmguard_proxy.cli.tally import Spend, hit_rate
from llmguard_proxy.cli.terminal import say
from llmguard_proxy.domain import Json, Usage, UserError
from llmguard_proxy.reporting.text import usd_or_none


def check_writable(report: Path) -> None:
    """Refuse a report file that cannot be written, before the agent starts its work."""
    try:
        existed = report.exists()
        report.open("a").close()
        if not existed:
            report.resolve().unlink()
    except OSError as error:
        raise UserError(f"cannot write {report}: {error.strerror}.") from None


def write_report(result: Result, file: Path) -> None:
    tally, main = result.tally, result.main
    usage = Usage()
    for spend in tally.models.values():
        usage = usage.plus(spend.usage)
    job = {
        "name": result.job.name,
        "project": result.job.project,
        "sessions": [standing.session.id for standing in result.standings],
        "seconds": round(result.at - result.job.began, 3),
        "exit_code": result.code,
        "command_ended": result.was_ended,
    }
    report = describe(main) | {
        "way_on": way_on(main.stop, main, result) if main.stop else None,
        "job": job,
        "steps": tally.steps.total(),
        "failed_calls": tally.failed,
        "refused_calls": tally.refusals(),
        "stops": result.stops,
        "cache_hit_rate": hit_rate(usage),
        "models": [_describe_model(*each) for each in tally.dearest_first()],
        "unmetered_calls": dict(tally.unmetered),
    }
    try:
        file.write_text(json.dumps(report, indent=2) + "\n")
    except OSError as error:
        say(f"cannot write {file}: {error.strerror}.")


def _describe_model(model: str, spend: Spend) -> Json:
    return {
        "model": model or None,
        "calls": spend.calls,
        "tokens": spend.usage.total,
        "cost_usd": usd_or_none(None if spend.unpriced_calls else spend.cost),
        "cost_estimated": spend.cost_estimated,
        "cache_hit_rate": hit_rate(spend.usage),
    }
