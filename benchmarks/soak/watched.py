"""`serve`, with a count of its tasks appended to a file: `python -m … FILE FLAGS…`."""

import argparse
import asyncio
from pathlib import Path
from typing import TextIO

from llmguard_proxy.cli import flags
from llmguard_proxy.cli.server import serve

COUNT_SECONDS = 0.25


async def serve_and_count(args: argparse.Namespace, counts: TextIO) -> None:
    serving = asyncio.create_task(serve(args))
    while not serving.done():
        print(len(asyncio.all_tasks()), file=counts, flush=True)
        await asyncio.wait([serving], timeout=COUNT_SECONDS)
    await serving


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("counts", type=Path)
    flags.add_serve_flags(parser)
    args = parser.parse_args()
    with args.counts.open("w") as counts:
        flags.run_loop(serve_and_count(args, counts))
