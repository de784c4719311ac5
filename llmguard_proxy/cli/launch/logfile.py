"""The proxy's log under `run`. It goes to a file, since the screen is the agent's."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from llmguard_proxy.config.places import state_folder
from llmguard_proxy.domain import UserError
from llmguard_proxy.reporting.logs import Log

DAY = 24 * 60 * 60


def log_file(session: str) -> Path:
    return state_folder() / "runs" / f"{session}.log"


@contextmanager
def open_log(file: Path, keep_days: float | None) -> Iterator[Log]:
    try:
        file.parent.mkdir(exist_ok=True)
        stream = file.open("a", encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write the log {file}: {error.strerror}.") from None
    if keep_days is not None:
        _remove_older(file.parent, time.time() - keep_days * DAY)
    # With no handler, what libraries log or warn of would go to stderr.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    with stream:
        log = Log(stream)
        try:
            yield log
        finally:
            log.flush()


def _remove_older(folder: Path, moment: float) -> None:
    """Remove the logs that were last written before this moment."""
    for file in folder.glob("*.log"):
        with suppress(OSError):  # another `run` may have removed it
            if file.stat().st_mtime < moment:
                file.unlink()
