"""Finds where a call belongs: by the answer that it builds on, by its name, or by its history."""

from functools import partial
from typing import Protocol

from msgspec.structs import replace

from llmguard_proxy.domain import Conversation, Kind
from llmguard_proxy.sessions.identity import joins, owners, recognise
from llmguard_proxy.sessions.identity.caller import Caller
from llmguard_proxy.sessions.identity.recognise import Place
from llmguard_proxy.sessions.state.transaction import Database


class Call(Protocol):
    """The part of `CallInfo` that tells where a call belongs."""

    @property
    def caller(self) -> Caller: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def polled(self) -> str: ...
    @property
    def history(self) -> str: ...
    @property
    def builds_on(self) -> tuple[str, ...]: ...


async def locate(
    db: Database, call: Call, conversation: Conversation | None, place: Place, *, has_parent: bool
) -> Place:
    """Correct the first guess at a call's place with what the store knows.

    A named session with no known parent stays unconfirmed: admitting reads its record anyway.
    """
    caller = call.caller
    # A request whose history is not read may still name the answer that it goes on from.
    named = conversation.previous if conversation else next(iter(call.builds_on), None)
    previous = call.polled or named
    if caller.client and (call.history or call.builds_on):
        await db.transact(partial(owners.check, caller, call.history, call.builds_on))
    for id in {*call.builds_on} - {previous} if caller.client else ():  # to check their owner
        await recognise.find_reply(db.begin(), caller, id)
    if previous and (reply := await recognise.find_reply(db.begin(), caller, previous)):
        place = replace(place, reply=reply)
        if call.polled or not caller.is_named:  # a background job is charged where it began
            return replace(place, session=reply.session, confirmed=True)
    if has_parent:
        place = await db.transact(partial(recognise.join_parent, place=place, caller=caller))
    if has_parent or not caller.is_named:
        place = replace(place, confirmed=True)
    if previous or not (conversation and call.kind == "step"):
        return place
    return await joins.join(db, place, caller, conversation)
