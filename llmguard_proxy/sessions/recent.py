"""A thread's records as its last call left them, which saves its next call a read.

They may be stale. That is safe, since admitting ends in a commit that expects the session's.
"""

from collections import OrderedDict

from llmguard_proxy.sessions.draft import Loaded
from llmguard_proxy.sessions.records import session_key, thread_key
from llmguard_proxy.sessions.ticket import Ticket

MAX_THREADS = 2048


class RecentRecords:
    def __init__(self) -> None:
        self._by_thread: OrderedDict[str, tuple[int, Loaded]] = OrderedDict()

    def keep(self, ticket: Ticket) -> None:
        if position := ticket.position:
            if loaded := ticket.draft.hand_over(session_key(ticket.place.session), position.key):
                self._by_thread[position.key] = position.turns, loaded
            if len(self._by_thread) > MAX_THREADS:
                self._by_thread.popitem(last=False)

    def lend(self, ticket: Ticket) -> None:
        """Only to the very next step: one that was missed went to another replica."""
        place, conversation = ticket.place, ticket.ask.conversation
        if conversation and ticket.ask.kind == "step":
            turns, loaded = self._by_thread.pop(thread_key(place.session, place.thread), (0, None))
            if loaded and turns == (
                place.reply.turns if place.reply else len(conversation.turns) - 1
            ):
                ticket.draft.take_over(loaded)
