"""An account is one budget over one period.

It is a session's, or an hour's, day's or month's for everyone, a client or one of a client's users.
To add a period, add a row to PERIODS. To add a scope, add it to `shared_accounts`.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo

from msgspec import Struct

from llmguard_proxy.config.models import Cap, Settings
from llmguard_proxy.domain import Reason, digest, picodollars

FIRST_DAY = date(1970, 1, 1).toordinal()


class Amount(Struct, frozen=True):
    """What is spent or held."""

    tokens: int = 0
    cost: int = 0
    calls: int = 0

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(
            self.tokens + other.tokens * times,
            self.cost + other.cost * times,
            self.calls + other.calls * times,
        )


class Caps(Struct, frozen=True):
    tokens: int | None = None
    cost: int | None = None
    calls: int | None = None


NO_CAPS = Caps()


class Period(Struct, frozen=True):
    name: str  # of its section in the settings
    reason: Reason
    prefix: str  # of its keys in the store
    number: Callable[[datetime], int]  # of the period that a local time falls in
    kept: timedelta  # how long its counters outlive their last charge
    so_far: str  # completes "$5 used …"
    end: str  # completes "wait for …"


def hour_start(moment: datetime) -> int:
    """Give the start of a local hour, in seconds since 1970. A repeated hour has its own."""
    return int(moment.replace(minute=0, second=0, microsecond=0).timestamp())


def hour_at(now: float, zone: tzinfo) -> int:
    return hour_start(datetime.fromtimestamp(now, zone))


def _day(moment: datetime) -> int:
    return moment.toordinal() - FIRST_DAY


def _month(moment: datetime) -> int:
    return moment.year * 100 + moment.month


HOUR = Period(
    "hourly", "hourly_budget", "h", hour_start, timedelta(hours=2), "this hour", "the next hour"
)
DAY = Period("daily", "daily_budget", "d", _day, timedelta(2), "today ({zone})", "midnight")
MONTH = Period(
    "monthly", "monthly_budget", "m", _month, timedelta(32), "this month ({zone})", "the next month"
)
# The longest first, since waiting for a shorter one to end would not help.
PERIODS = (MONTH, DAY, HOUR)
SHARED_REASONS = tuple(period.reason for period in PERIODS)

# An account that is never charged. Only holds fill it, so it makes calls wait and stops none.
IN_FLIGHT = Period("", "call_limit", "f", lambda moment: 0, timedelta(), "", "")


class Account(Struct, frozen=True):
    """A session's account has no period, and is kept in its record. The others are shared."""

    caps: Caps = NO_CAPS
    period: Period | None = None
    client: str = ""  # empty for everyone together
    user: str | None = None  # of that client; empty for its calls that name none
    zone: tzinfo = UTC

    def key(self, now: float, part: str) -> str:
        """Name a record of a shared account for that period, such as "told"."""
        return f"{self._period_key(now)}:{part}{self._owner()}"

    def counter_keys(self, now: float) -> tuple[str, str]:
        """Name the counters of a shared account's tokens and cost in that period."""
        period, owner = self._period_key(now), self._owner()
        return f"{period}:tokens{owner}", f"{period}:cost{owner}"

    @property
    def leases_key(self) -> str:
        assert self.period
        return f"{self.period.prefix}:leases{self._owner()}"

    @property
    def section(self) -> str:
        """Name the settings that hold a shared account's caps."""
        assert self.period
        client = f"clients.{self.client}." if self.client else ""
        return f"{client}{'' if self.user is None else 'each_user.'}{self.period.name}"

    def _period_key(self, now: float) -> str:
        assert self.period
        return f"{self.period.prefix}:{self.period.number(datetime.fromtimestamp(now, self.zone))}"

    def _owner(self) -> str:
        return f":{self.client}" if self.user is None else f"-{digest(self.user)}:{self.client}"


class Hold(Struct, frozen=True):
    amount: Amount
    keys: tuple[str, ...]  # of the records that have the leases of its accounts


def shared_accounts(client: str, user: str, settings: Settings) -> tuple[Account, ...]:
    """List those that a call counts towards.

    Everyone's and the client's count with no cap too, since one may be set later. A user's do not:
    there may be any number of users.
    """
    own, zone = settings.clients.get(client), settings.zone
    accounts = [Account(_caps(getattr(settings, p.name)), p, zone=zone) for p in PERIODS]
    for period in PERIODS if client else ():
        accounts.append(Account(_caps(getattr(own, period.name, None)), period, client, zone=zone))
        if own and (caps := _caps(getattr(own.each_user, period.name, None))) != NO_CAPS:
            accounts.append(Account(caps, period, client, user, zone))
    if own and own.max_calls:
        accounts.append(Account(Caps(calls=own.max_calls), IN_FLIGHT, client))
    return tuple(accounts)


def _caps(cap: Cap | None) -> Caps:
    if cap is None:
        return NO_CAPS
    return Caps(cap.tokens, None if cap.cost_usd is None else picodollars(cap.cost_usd))
