"""The stops that this process has seen. They hold while the store is down and cannot be asked."""

from math import inf

from llmguard_proxy.domain import Verdict, unpriced_model
from llmguard_proxy.guards.accounts import SHARED_REASONS
from llmguard_proxy.sessions import Admission, CallInfo
from llmguard_proxy.sessions.policy.decision import OF_A_RUN, client_stop

MAX_KNOWN = 10_000

Key = tuple[object, ...]


class KnownStops:
    def __init__(self) -> None:
        self._known: dict[Key, Verdict] = {}  # the oldest first

    def learn(self, call: CallInfo, admission: Admission, now: float) -> None:
        """Remember the stop that a model call met, or forget those that it has passed."""
        decision = admission.decision
        if decision.action == "forward" and not self._known:
            return
        keys = _keys(call, admission, now)
        if decision.action == "forward":
            for key in keys.values():
                self._known.pop(key, None)
        elif (verdict := decision.verdict) and _scope(verdict) in keys:  # a period may have ended
            self._add(keys[_scope(verdict)], verdict)

    def set_for_session(self, session: str, client: str, verdict: Verdict | None) -> None:
        """Take in what an operator has done."""
        for key in [key for key in self._known if key[:2] == (client, session)]:
            del self._known[key]
        if verdict and _scope(verdict) == "session":
            self._add((client, session), verdict)

    def set_for_client(self, client: str, *, stopped: bool) -> None:
        for key in [key for key in self._known if key == (client,) or key[:2] == (client, None)]:
            del self._known[key]
        if stopped:
            self._add((client,), client_stop(client))

    def find(self, call: CallInfo, admission: Admission, now: float) -> Verdict | None:
        found = (self._known.get(key) for key in _keys(call, admission, now).values())
        return next(
            (verdict for verdict in found if verdict and now < (verdict.until or inf)), None
        )

    def _add(self, key: Key, verdict: Verdict) -> None:
        self._known[key] = verdict
        if len(self._known) > MAX_KNOWN:
            del self._known[next(iter(self._known))]


def _scope(verdict: Verdict) -> str:
    """Say which calls a stop holds for."""
    if unpriced_model(verdict.setting) or verdict.reason == "subagent_limit":
        return "request"
    if verdict.reason in OF_A_RUN:  # a new message lifts it, unless it holds for a time
        return "thread" if verdict.until else "request"
    if verdict.reason in SHARED_REASONS:
        return verdict.account
    if verdict.reason == "operator" and verdict.setting:
        return "client"
    return "session"


def _keys(call: CallInfo, admission: Admission, now: float) -> dict[str, Key]:
    client, place = call.caller.client, admission.place
    keys: dict[str, Key] = {
        "client": (client,),
        "session": (client, place.session),
        "thread": (client, place.session, place.thread),
        "request": (client, place.session if call.caller.is_named else "", call.fingerprint),
    }
    for account in admission.rules.capped:
        name = account.key(now, "stop")
        keys[name] = account.client, None, name
    return keys
