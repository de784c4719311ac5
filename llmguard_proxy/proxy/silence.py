"""A time limit on a peer's silence, which a pause of our own process does not trip."""

import asyncio
import time

# A process that was paused runs its overdue timers before it reads its sockets. So when the time
# is up, the wait goes on this much longer, to take in whatever has already arrived.
GRACE_SECONDS = 0.1


class SilenceLimit:
    """Limits each wait of one task: `with limit:` raises TimeoutError if its clock runs out.

    A stream waits twice for each event, so a wait sets no timer of its own. It only notes the
    time, and one timer looks at that when the limit could have been reached.
    """

    def __init__(self, seconds: float | None) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._seconds = task, seconds
        self._timer: asyncio.TimerHandle | None = None
        self._since: float | None = None  # None while the clock stands still
        self._waiting = self._expired = False

    def __enter__(self) -> None:
        self._waiting = True

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        self._waiting, self._since = False, None
        if self._expired:
            self._expired = False
            if not self._task.uncancel() and kind is asyncio.CancelledError:
                raise TimeoutError from None

    def restart(self) -> None:
        """Start the clock, or start it again. Outside a wait this does nothing."""
        if self._waiting and self._seconds:
            self._since = time.monotonic()
            if self._timer is None:
                self._timer = self._task.get_loop().call_later(self._seconds, self._check)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check(self, had_grace: bool = False) -> None:
        self._timer, loop = None, self._task.get_loop()
        if self._since is None or self._expired or not self._seconds:
            return
        if (left := self._since + self._seconds - time.monotonic()) > 0:
            self._timer = loop.call_later(left, self._check)
        elif not had_grace:
            self._timer = loop.call_later(GRACE_SECONDS, self._check, True)
        else:
            self._expired = True
            self._task.cancel()
