"""Applies the settings again when their file is saved, or on SIGHUP.

The file's bytes are polled. That treats every way of saving alike: in place, by rename, by
Kubernetes' swap of a symlink, or on a mount that sends no events.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from llmguard_proxy.config.load import find_file
from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import Json, UserError
from llmguard_proxy.events import Announced, Faulted, Noticed, Reloaded, Report

NEEDS_RESTART = (
    ("listen", "host"),
    ("listen", "port"),
    ("store", "url"),
    ("traces", "endpoint"),
    ("traces", "headers"),
)
POLL_SECONDS = 0.2
# Half a file is often valid, with defaults for the rest. So wait until it stops changing.
RESTING_POLLS = 4


async def watch(
    file: Path | None,
    load: Callable[[], Settings],
    current: Settings,
    apply: Callable[[Settings], None],
    report: Report,
) -> None:
    """Apply each save until cancelled. With no file, wait for one in the usual places."""
    due = asyncio.Event()
    handled = _content(file)
    if handled and _is_stale(current, load):  # saved again while the proxy was starting
        due.set()
    with _on_hangup(due.set):
        while True:
            await asyncio.sleep(POLL_SECONDS)
            file = find_file(file)
            if _content(file) == handled and not due.is_set():
                continue
            due.clear()
            handled = await _stable_content(file)
            try:
                loaded = load()
                _refuse_emptied(file, handled)
                if _content(file) == handled:  # If not, the next poll handles the newer save.
                    current = _adopt(loaded, current, apply, report)
            except UserError as error:
                _refuse(error, report)
            except Exception as error:
                report(Faulted("reload", error))


def _refuse(error: UserError, report: Report) -> None:
    report(Reloaded(f"Kept the old settings: {error}", "error", refused=True))
    way_on = "Correct the file and save it. Until then no change in it applies, even a revoked key."
    report(Noticed(kind="settings.refused", finding=str(error), way_on=way_on, at=time.time()))


def _is_stale(current: Settings, load: Callable[[], Settings]) -> bool:
    with suppress(UserError):
        return load() != current
    return True


def _refuse_emptied(file: Path | None, content: bytes | None) -> None:
    """Refuse an empty file, which is more often a stalled save than a wish for the defaults."""
    if file and all(line.lstrip()[:1] in b"#" for line in (content or b"").splitlines()):
        raise UserError(f"{file} is empty; to return to the defaults, use `config init --force`.")


def _content(file: Path | None) -> bytes | None:
    with suppress(OSError):
        if file and file.is_file():  # reading a pipe again could block
            return file.read_bytes()
    return None


async def _stable_content(file: Path | None) -> bytes | None:
    content, polls = _content(file), 0
    while polls < RESTING_POLLS:
        await asyncio.sleep(POLL_SECONDS)
        previous, content = content, _content(file)
        polls = polls + 1 if content == previous else 0
    return content


def _adopt(
    loaded: Settings, current: Settings, apply: Callable[[Settings], None], report: Report
) -> Settings:
    for section, name in NEEDS_RESTART:
        in_force = getattr(getattr(current, section), name)
        if getattr(getattr(loaded, section), name) != in_force:
            report(Announced(f"{section}.{name} needs a restart to change.", "warning"))
            kept = getattr(loaded, section).model_copy(update={name: in_force})
            loaded = loaded.model_copy(update={section: kept})
    if changed := list(_changes(current.model_dump(), loaded.model_dump())):
        apply(loaded)
        report(Reloaded(f"Applied new settings: {', '.join(changed)}."))
    elif any(upstream.ca_file for upstream in loaded.upstreams.values()):
        apply(loaded)  # The certificates may have changed, though their file's name has not.
        report(Reloaded("The settings are unchanged; each ca_file is read again."))
    else:
        report(Reloaded("Read the settings again; there is nothing to apply."))
    return loaded


def _changes(old: Json, new: Json, above: str = "") -> Iterator[str]:
    """Name the keys whose values differ. An entry that came or went is named once, as a whole."""
    for name in old | new:
        if name not in old or name not in new:
            yield f"{above}{name} ({'added' if name in new else 'removed'})"
        elif isinstance(old[name], dict) and isinstance(new[name], dict):
            yield from _changes(old[name], new[name], f"{above}{name}.")
        elif old[name] != new[name]:
            yield above + name


@contextmanager
def _on_hangup(callback: Callable[[], None]) -> Iterator[None]:
    if not hasattr(signal, "SIGHUP"):  # Windows
        yield
        return
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, callback)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGHUP)
