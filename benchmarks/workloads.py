"""The workloads, and how much of each a connection plays in a round."""

from msgspec import Struct
from msgspec.structs import replace

from benchmarks.agent import Style

# The request that carries the fifth repeat gets a note.
REPEATS_FOR_A_NOTE = 5
MIN_REQUESTS = 4  # a whole short session


class Workload(Struct, frozen=True):
    steps: int  # of a whole session
    requests: int  # that a connection sends in a round
    style: Style = Style()
    litellm_requests: int = 0  # it is too slow for as many; 0 leaves it out

    def plan(self, requests: int, connection: int, connections: int) -> list[range]:
        """For each of a connection's sessions, the steps that are measured.

        Where there are too few requests for whole sessions, each connection plays another
        stretch of one, so that the mean history is as long as in a whole session.
        """
        if requests >= self.steps:
            return [range(self.steps)] * (requests // self.steps)
        first = round((connection + 0.5) / connections * self.steps - requests / 2)
        first = max(0, min(first, self.steps - requests))
        return [range(first, first + requests)]


def _variant(base: Workload, **style: object) -> Workload:
    """A quarter of the requests keeps the whole run to minutes."""
    requests = max(base.requests // 4, MIN_REQUESTS)
    return Workload(base.steps, requests, replace(base.style, **style))


SHORT = Workload(4, 200, litellm_requests=12)
LONG = Workload(200, 200, litellm_requests=8)
STREAM = Workload(4, 48, Style(streamed=True), litellm_requests=4)

MAIN = {
    "short": SHORT,
    "long": LONG,
    "long-note": _variant(LONG, stuck_for=REPEATS_FOR_A_NOTE),
    "very-long": Workload(2000, 10, litellm_requests=2),
    "stream": STREAM,
    "long-reply": Workload(4, 4, Style(streamed=True, reply="long")),
    "paced": Workload(4, 4, Style(streamed=True, gap=0.002), litellm_requests=2),
}
WORKLOADS = {
    **MAIN,
    "short-unnamed": _variant(SHORT, named=False),
    "long-unnamed": _variant(LONG, named=False),
    "stream-no-usage": _variant(STREAM, asks_usage=False),
    **{
        f"{name}-{api}": _variant(MAIN[name], api=api)
        for api in ("messages", "responses")
        for name in ("short", "long", "stream", "long-reply")
    },
}
