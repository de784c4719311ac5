"""`--end-on-stop`: waits for a stop that no new message lifts, and for the agent to take it."""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct

from llmguard_proxy.app import App
from llmguard_proxy.cli.tally import Tally, is_lasting
from llmguard_proxy.guards import deadline
from llmguard_proxy.sessions.policy.decision import is_enforced
from llmguard_proxy.sessions.standing import Standing
from llmguard_proxy.sessions.state.records import Stop

# An operator may stop the session through another process, which only the store shows.
LOOK_SECONDS = 1.0
# How long an agent gets, after its final message, to print it and save its work. Codex first
# repeats a refused request for six seconds.
SETTLE_SECONDS = 8.0
# How long an agent gets to make its next call and write a summary. With the time that its
# processes then get to exit, this stays under a minute.
PATIENCE_SECONDS = 40.0


class Ending(Struct, frozen=True):
    session: str
    stop: Stop
    resumes: int  # how often the session had been resumed when it was stopped


class Watch:
    def __init__(self, app: App, tally: Tally) -> None:
        self._app, self._tally = app, tally
        self.ending: Ending | None = None

    async def until_over(self) -> None:
        """Return when the command should be ended. A stop that is lifted in time is forgotten."""
        while True:
            await self._pause()
            await self.look()
            if self.ending and await self._outlasts_last_message():
                return

    async def look(self) -> None:
        """Bring `ending` up to date."""
        standings = await self._tally.standings(self._app)
        if not any(self._loop_stop_holds(standing) for standing in standings):
            self.ending = next(filter(None, map(self._ending_of, standings)), None)

    async def _outlasts_last_message(self) -> bool:
        """Let the agent take its final message, and say whether the job is still stopped then."""
        began = time.monotonic()
        told_at = None
        while self.ending and self._tally.saw_model_call:
            now = time.monotonic()
            if told_at is None and self.ending.session in self._tally.turned_away:
                told_at = now
            settled = told_at is not None and now - told_at >= SETTLE_SECONDS
            if (settled and self._app.proxy.idle.is_set()) or now - began >= PATIENCE_SECONDS:
                break
            await self._pause()
            await self.look()
        return self.ending is not None

    async def _pause(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tally.stopped.wait(), LOOK_SECONDS)
        self._tally.stopped.clear()

    def _loop_stop_holds(self, standing: Standing) -> bool:
        """Say whether our loop stop awaits a resume, even if a script's next round cleared it."""
        ending, session = self.ending, standing.session
        if ending is None or ending.stop.reason != "loop":
            return False
        return (ending.session, ending.resumes) == (session.id, session.resumes)

    def _ending_of(self, standing: Standing) -> Ending | None:
        stop = self._lasting_stop(standing) or _time_up(standing, time.time())
        return Ending(standing.session.id, stop, standing.session.resumes) if stop else None

    def _lasting_stop(self, standing: Standing) -> Stop | None:
        stop, call = standing.stop, self._tally.turned_away.get(standing.session.id)
        if stop and is_lasting(stop):
            return stop
        if not (call and (verdict := call.verdict)):
            return None
        if call.dialect == "other":  # such as embeddings, whose stop no session records
            return Stop(verdict.reason, verdict.finding, time.time(), setting=verdict.setting)
        # A subagent's loop stop is not the session's, and its parent goes on.
        return stop if stop and stop.reason == verdict.reason else None


def _time_up(standing: Standing, now: float) -> Stop | None:
    """Find a time limit that has passed, though no call has met it yet."""
    for limit in standing.rules.deadlines:
        if (verdict := deadline.judge(limit, now)) and is_enforced(verdict, standing.rules):
            return Stop(verdict.reason, verdict.finding, now, setting=verdict.setting)
    return None
