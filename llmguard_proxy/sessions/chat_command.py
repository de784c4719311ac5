"""`/unlimited [on|off]`, typed by the agent's user and answered by the proxy."""

from llmguard_proxy.config.models import Settings
from llmguard_proxy.domain import SIGNATURE, Conversation
from llmguard_proxy.sessions.caller import may_go_unlimited
from llmguard_proxy.sessions.records import Session
from llmguard_proxy.sessions.rules import rules_for

COMMAND = "/unlimited"
CHOICES = {"": None, "on": True, "off": False}


def read(conversation: Conversation) -> str | None:
    """What follows the command, if that is the newest user message."""
    words = conversation.turns[-1].last_said.split(maxsplit=1)
    return "".join(words[1:]).strip().lower() if words[:1] == [COMMAND] else None


def obey(argument: str, session: Session, settings: Settings, *, is_new: bool) -> str:
    """Gives the answer. A request that is sent again only reports, so a command acts once."""
    if argument not in CHOICES:
        return f"{SIGNATURE} Usage: {COMMAND} shows the state; {COMMAND} on or off changes it."
    wanted = CHOICES[argument]
    if is_new and wanted is not None and (may_go_unlimited(session.client, settings) or not wanted):
        session.unlimited_by_caller = wanted
    unlimited = rules_for(session, settings).unlimited
    state = f"{SIGNATURE} Unlimited mode is {'on' if unlimited else 'off'} for this session."
    return state if wanted in (None, unlimited) else f"{state} It cannot be changed from here."
