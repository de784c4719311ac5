"""`serve`: run the proxy until a signal asks it to drain."""

import argparse

from llmguard_proxy.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_serve_flags(parser)


def run(args: argparse.Namespace) -> int:
    from llmguard_proxy.cli.server import serve

    flags.run_loop(serve(args))
    return 0
