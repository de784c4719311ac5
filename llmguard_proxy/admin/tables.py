"""The admin API's answers for a terminal. Every cell is `Text`, so no name is read as markup."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from rich.console import Group
from rich.table import Table
from rich.text import Text

from llmguard_proxy.domain import Json, picodollars
from llmguard_proxy.reporting.text import dollars, plain, spent

# Room for the longest id with every character escaped: it is copied into the next command.
WHOLE = 4000
RECENT_ENTRIES = 20
# The columns that are aligned to the right.
FIGURES = (
    "Tokens",
    "Tokens so far",
    "Cost",
    "Calls",
    "Step",
    "Run steps",
    "Unpriced calls",
    "Over limit",
)
ENDINGS = {"broken": "the answer broke off", "hung_up": "the client left", "cut": "cut short"}
GUARD_STYLES = {"warned": "yellow", "over-limit": "yellow", "stopped": "red"}


def session_list(sessions: Sequence[Json]) -> Table:
    named = any(session.get("name") for session in sessions)  # an older proxy sends no name
    rows = (
        [
            text(session["id"], "bold"),
            _state(session),
            Text(f"{session['tokens_used']:,}"),
            Text(_cost(session)),
            Text(f"{session['calls']:,}"),
            Text(_local(session["seen_at"], "%m-%d %H:%M")),
            *[text(session.get("name"))] * named,
        ]
        for session in sessions
    )
    columns = ["Session", "State", "Tokens", "Cost", "Calls", "Last seen", *["Name"] * named]
    return _table(columns, rows)


def client_list(clients: Sequence[Json]) -> Table:
    rows = (
        [
            text(client["client"], "bold"),
            text(client["team"]),
            _client_state(client),
            *(_period(client[name]) for name in ("hourly", "daily", "monthly")),
            Text(str(client["keys"])),
        ]
        for client in clients
    )
    return _table(["Client", "Team", "State", "This hour", "Today", "This month", "Keys"], rows)


def _client_state(client: Json) -> Text:
    if client["stopped"]:
        return Text("stopped", "red")
    spent = ", ".join(client["spent"])
    return text(f"at its cap: {spent}", "red") if spent else Text("active", "green")


def _period(period: Json) -> Text:
    """Show a period's dollars, and its tokens too where they are capped."""
    tokens, cost = period["limits"]["tokens"], period["limits"]["cost_usd"]
    shown = _usd(period["cost_usd"]) + (f" of {_usd(cost)}" if cost else "")
    return Text(shown + (f", {_share(period['tokens_used'], tokens)} tokens" if tokens else ""))


def session_page(session: Json) -> Group:
    threads = _table(["Thread", "Run steps", "Calls", "Tokens"], map(_thread, session["threads"]))
    entries = map(_entry, session["timeline"][-RECENT_ENTRIES:])
    timeline = _table(["Time", "Thread", "Step", "Tokens so far", "What happened"], entries)
    return Group(_facts(session), "", threads, "", timeline)


def spend_list(by: Sequence[str], rows: Sequence[Json]) -> Table:
    """Show the rows and their total. A column that would be all zeros is left out."""
    always = {"Calls": "calls", "Tokens": "tokens", "Cost": "cost_usd"}
    rare = {"Unpriced calls": "unpriced_calls", "Over limit": "over_limit_cost_usd"}
    shown = always | {title: name for title, name in rare.items() if any(r[name] for r in rows)}

    def figures(of: Sequence[Json]) -> list[Text]:
        sums = {name: sum(row[name] for row in of) for name in shown.values()}
        return [Text(_usd(n) if name.endswith("_usd") else f"{n:,}") for name, n in sums.items()]

    lines = [[*(text(row[field] or "-") for field in by), *figures([row])] for row in rows]
    if by:
        lines.append([Text("Total", "bold"), *[Text()] * (len(by) - 1), *figures(rows)])
    return _table([*map(str.capitalize, by), *shown], lines)


def text(said: str | None, style: str = "") -> Text:
    return Text(plain(said or "", WHOLE), style)


def _facts(session: Json) -> Table:
    limits, tokens = session["limits"], session["tokens"]
    cost_limit = limits["session_cost_usd"]
    cause = session if session["reason"] else session.get("waiting_for") or session
    facts = {
        "Session": text(session["id"], "bold"),
        "Name": text(session.get("name")),
        "Project": text(session.get("project")),
        "State": _state(session),
        "Why": text(cause["finding"]),
        "What next": text(cause["way_on"]),
        "Tokens": Text(
            _share(session["tokens_used"], limits["session_tokens"])
            + " ({input:,} in, {cached_input:,} of them cached; {output:,} out)".format(**tokens)
        ),
        "Cost": Text(_cost(session) + (f" of {_usd(cost_limit)}" if cost_limit else "")),
        "Calls": Text(_share(session["calls"], limits["session_calls"])),
        "Stops": Text(str(session.get("stops") or "")),
        "Model": text(session["model"]),
        "Client": text(session["client"]),
        "Profile": text(session["profile"]),
        "Started": Text(_local(session["created_at"], "%Y-%m-%d %H:%M:%S")),
        "Last seen": Text(_local(session["seen_at"], "%Y-%m-%d %H:%M:%S")),
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts.items():
        if value:
            grid.add_row(name, value)
    return grid


def _state(session: Json) -> Text:
    reason, unpriced = session["reason"], session.get("unpriced_model") and "no price"
    state = text(f"stopped: {unpriced or reason}", "red") if reason else Text("active", "green")
    if not reason and (wait := session.get("waiting_for")):
        state = text(f"waiting: {unpriced or wait['reason'] or 'provider'}", "yellow")
    return state.append(" unlimited", "magenta") if session["unlimited"] else state


def _thread(thread: Json) -> list[Text]:
    figures = (Text(f"{thread[name]:,}") for name in ("run_steps", "calls", "tokens_used"))
    label = text(thread["label"] + (" (subagent)" if thread["subagent"] else ""))
    return [label.append(" stopped", "red") if thread.get("stopped") else label, *figures]


def _entry(entry: Json) -> list[Text]:
    happened: list[Any] = [
        ", ".join(entry["tools"]),
        entry["repeat"] and "repeat",
        entry["retries"] and f"retries: {entry['retries']}",
        (entry["status"] or 0) >= 400 and f"status {entry['status']}",
        entry["status"] == 202 and entry["reason"] and "waited for a person",
        entry["guard"] in GUARD_STYLES and entry["guard"],
        entry.get("ending") and ENDINGS[entry["ending"]],
        entry.get("times", 1) > 1 and f"{entry['times']:,} times",
        entry["text"],
        entry.get("by") and f"by {entry['by']}",
    ]
    return [
        Text(_local(entry["at"], "%H:%M:%S")),
        text(entry["thread"]),
        Text(str(entry["step"] or "")),
        Text(f"{entry['session_tokens_used']:,}"),
        text("; ".join(filter(None, happened)) or "answered", GUARD_STYLES.get(entry["guard"], "")),
    ]


def _table(columns: Sequence[str], rows: Iterable[Sequence[Text]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in columns:
        side: Literal["left", "right"] = "right" if name in FIGURES else "left"
        table.add_column(name, justify=side, overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _share(used: int, limit: int | None) -> str:
    return f"{used:,}" if limit is None else f"{used:,} of {limit:,}"


def _cost(session: Json) -> str:
    whole, estimated = session["cost_usd"], session.get("cost_estimated", False)
    priced = whole or session.get("priced_cost_usd", 0)  # an older proxy sends only the whole
    if whole is None and not priced:
        return "no price"
    return spent(picodollars(priced), partial=whole is None, estimated=estimated)


def _usd(amount: float) -> str:
    return dollars(picodollars(amount))


def _local(time: str, pattern: str) -> str:
    return datetime.fromisoformat(time).astimezone().strftime(pattern)
