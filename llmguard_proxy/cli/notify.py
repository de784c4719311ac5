"""`notify test`: send a sample notice to each sink, and say what became of it."""

import argparse
import asyncio
import time
from pathlib import Path

from llmguard_proxy.config.load import find_file, load, parse_set
from llmguard_proxy.config.models import Notify
from llmguard_proxy.domain import UserError
from llmguard_proxy.events import Noticed
from llmguard_proxy.reporting.delivery import DeliveryError, Sink
from llmguard_proxy.reporting.notices import send, sinks_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "Send one sample to each sink that is set, with no retry."
    test = actions.add_parser("test", help=summary, description=summary)
    test.add_argument("--config", type=Path, metavar="FILE", help="the settings file")
    test.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override one setting"
    )


def run(args: argparse.Namespace) -> int:
    notify = load(find_file(args.config), [parse_set(text) for text in args.set]).notify
    if not (sinks := sinks_of(notify)):
        raise UserError(
            "There is nowhere to send it: set notify.slack.webhook_url, "
            "notify.slack.bot_token with notify.slack.channel, or notify.webhook.url."
        )
    sent = [_try_sample(sink, notify) for sink in sinks]
    return 0 if all(sent) else 1


def _try_sample(sink: Sink, notify: Notify) -> bool:
    try:
        asyncio.run(send(sink, _sample(), notify, store=None))
    except DeliveryError as error:
        print(f"{sink}: not sent, because {error}.")
        return False
    print(f"{sink}: sent.")
    return True


def _sample() -> Noticed:
    return Noticed(
        kind="stopped",
        reason="token_budget",
        session="notify-test",
        finding="This is a sample from `llmguard-proxy notify test`; no real session was stopped.",
        way_on="A real notice says here how to let the work go on.",
        tokens=15_200,
        token_limit=15_000,
        calls=12,
        at=time.time(),
    )
