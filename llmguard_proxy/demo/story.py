"""The demo as the terminal shows it."""

import time

from msgspec import Struct
from rich import box
from rich.console import Console
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from llmguard_proxy.demo.agent import MODEL, Step
from llmguard_proxy.demo.scenes import CUT_OFF, Scene
from llmguard_proxy.domain import PICO
from llmguard_proxy.events import Retried

WIDTH = 100
QUIET_STEPS_SHOWN = 5  # in a row; the rest of an uneventful stretch is one line
LINE_SECONDS = 0.06  # on a terminal, so that the eye can follow
STYLES = {"you": "bold cyan", "note": "yellow", "retry": "blue", "stop": "red", "done": "green"}


class Outcome(Struct):
    ending: str
    calls: int
    tokens: int
    cost: int | None  # picodollars


class Story:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._width = min(console.width, WIDTH)
        self._rows: list[tuple[str, Outcome, Outcome]] = []
        self._number = 0  # of the run's latest step
        self._quiet: list[str] = []  # the commands of uneventful steps in a row
        self._tokens = 0

    def begin(self, proxy: str, provider: str) -> None:
        self._print(Text.assemble(("llmguard-proxy demo", "bold"), "  offline, with no key"))
        self._print(Text(f"agent -> proxy {proxy} -> mock {provider}", "dim"))

    def begin_scene(self, scene: Scene) -> None:
        self._print("")
        self._print(Rule(Text(scene.title, "bold"), align="left", style="dim"))
        self._print(Text(scene.premise))
        for name, value in scene.headers.items():
            self._print(Text(f"{name}: {value}", "dim"))
        self._print("")

    def user(self, prompt: str) -> None:
        self._number = 0
        self._line("you", prompt)

    def retry(self, event: Retried) -> None:
        wait = f"waiting {event.delay:.2f} s"
        self._line(
            "retry", f"{event.attempt} of {event.of}: the provider said {event.cause}, {wait}"
        )

    def step(self, step: Step, note: str, tokens: int) -> None:
        """`note` is what the model was told with this request; `tokens` is the scene's so far."""
        if note or not step.command:
            self._end_quiet()
        self._number, self._tokens = self._number + 1, tokens
        if note:
            self._line("note", note)
        if step.command:
            self._quiet.append(step.command)
            if len(self._quiet) <= QUIET_STEPS_SHOWN:
                self._line(str(self._number), f"$ {step.command}", tokens)
        elif step.headers["X-Agent-Guard"] == "stopped":
            self._line("stop", step.text)
        else:
            self._line("done" if step.status == 200 else "error", step.text, tokens)

    def end_scene(self, scene: Scene, guarded: Outcome, unguarded: Outcome) -> None:
        self._end_quiet()
        self._rows.append((scene.title, guarded, unguarded))
        self._print("")
        self._print(Text.assemble(("  with the proxy  ", "bold"), _account(guarded)))
        self._print(Text.assemble(("  without it      ", "bold"), _account(unguarded)))

    def end(self) -> None:
        self._print("")
        if len(self._rows) > 1:
            self._print(self._summary())
            self._print("")
        self._print(
            Text(
                f"The demo cuts off an agent that is still going after {CUT_OFF} calls. Tokens are "
                f"the mock's bill, and dollars are {MODEL}'s list price with no prompt cache.",
                "dim",
            )
        )
        self._print(
            Text.assemble("\nSee the console:  ", ("llmguard-proxy demo --console", "cyan"))
        )
        self._print(Text.assemble("Guard your agent: ", ("llmguard-proxy run -- COMMAND", "cyan")))

    def _summary(self) -> Table:
        table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for side in ("Guarded", "Unguarded"):
            table.add_column(side)
            table.add_column("tokens", justify="right")
            table.add_column("cost", justify="right")
        for title, *sides in self._rows:
            cells = [(_ending(s), f"{s.tokens:,}", _dollars(s.cost)) for s in sides]
            table.add_row(title, *cells[0], *cells[1])
        return table

    def _end_quiet(self) -> None:
        hidden, self._quiet = self._quiet[QUIET_STEPS_SHOWN:], []
        if len(hidden) == 1:
            self._line(str(self._number), f"$ {hidden[0]}", self._tokens)
        elif hidden:
            self._line("...", f"and so on, to step {self._number}", self._tokens)

    def _line(self, label: str, text: str, tokens: int | None = None) -> None:
        style = STYLES.get(label, "")
        line = Table.grid(padding=(0, 2), expand=True)
        line.add_column(width=7, justify="right", style=f"bold {style}" if style else "dim")
        line.add_column(ratio=1, style=style)
        spent = []
        if tokens is not None:
            line.add_column(justify="right", style="dim")
            spent.append(f"{tokens:,} tokens")
        line.add_row(label, Text(text), *spent)
        self._print(line)
        if self._console.is_terminal:
            time.sleep(LINE_SECONDS)

    def _print(self, thing: Text | Table | Rule | str) -> None:
        self._console.print(thing, width=self._width, highlight=False)


def _ending(outcome: Outcome) -> Text:
    return Text(outcome.ending, "green" if outcome.ending in ("stopped", "finished") else "red")


def _account(outcome: Outcome) -> Text:
    calls = f"{outcome.calls} call{'' if outcome.calls == 1 else 's'}"
    return Text.assemble(
        _ending(outcome), f": {calls}, {outcome.tokens:,} tokens, {_dollars(outcome.cost)}"
    )


def _dollars(cost: int | None) -> str:
    return "no price" if cost is None else f"${cost / PICO:.4f}"
