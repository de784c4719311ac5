"""Reads and changes Responses requests."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from llmguard_proxy.dialects.compaction import asks_for_summary
from llmguard_proxy.dialects.content import (
    demands_format,
    demands_tool,
    texts_of,
)
from llmguard_proxy.dialects.interface import UnknownShape
from llmguard_proxy.dialects.lazy import opened
from llmguard_proxy.dialects.responses.items import (
    Author,
    authors_of,
    full_name,
    gather,
    kind_of,
    kinds_of,
)
from llmguard_proxy.dialects.turns import (
    Turns,
    find_bounds,
    last_in,
    leading_system_texts,
    noted_spans,
)
from llmguard_proxy.dialects.wire import as_dict, as_dicts, as_text, canonical, parse
from llmguard_proxy.domain import Conversation, Json


def read(body: Json, path: str, headers: Mapping[str, str]) -> Conversation:
    previous = conversation_id(body) or as_text(body.get("previous_response_id"))
    may_be_empty = body.get("input") is None and (previous or body.get("prompt"))
    if not isinstance(body.get("input"), str | list) and not may_be_empty:
        raise UnknownShape("`input` is neither text nor a list")
    items = input_items(body)
    kinds = kinds_of(items)
    turns = Turns(items, _find_bounds(authors_of(kinds)), gather, continues=bool(previous))
    updates = _configuration_updates(items, kinds)
    changes_tools = "additional_tools" in kinds or any(update.get("tools") for update in updates)
    has_other_tools = previous or body.get("prompt") or changes_tools
    return Conversation(
        model=as_text(body.get("model")),
        turns=turns,
        system=lambda: "\n".join(_system_texts(body, items)),
        tool_names=_all_tool_names(body, items),
        tools=None if has_other_tools else _listed_tools(as_dicts(body.get("tools"))),
        streamed=body.get("stream") is True,
        structured=lambda: (
            demands_format(_output_format([body, *updates]))
            or demands_tool(body.get("tool_choice"))
        ),
        compaction=_declares_compaction(path, headers, kinds)
        or asks_for_summary(turns[-1].last_said),
        previous=previous or None,
        kept=bool(previous) or body.get("store") is not False,
        trailing=turns.trailing(lambda item: kind_of(item) == "assistant"),
        appends=bool(conversation_id(body)),
    )


def _configuration_updates(items: list[Any], kinds: list[str]) -> list[Json]:
    if "configuration_update" not in kinds:
        return []
    return [opened(items[at]) for at, kind in enumerate(kinds) if kind == "configuration_update"]


def _output_format(settings: list[Json]) -> object:
    """Give the format that was set last, by the request or by an update in its history."""
    formats = (as_dict(one.get("text")).get("format") for one in reversed(settings))
    return next(filter(None, formats), None)


def conversation_id(body: Json) -> str:
    conversation = body.get("conversation")
    return as_text(conversation) or as_text(as_dict(conversation).get("id"))


def input_items(body: Json) -> list[Any]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return given if isinstance(given, list) else []


def _find_bounds(authors: list[Author | None]) -> list[int]:
    # An unknown item neither starts a turn nor ends an answer.
    last = False
    return find_bounds([last := author == "model" if author else last for author in authors])


def _listed_tools(tools: list[Json]) -> frozenset[str] | None:
    names = set()
    for entry in tools:
        members = as_dicts(entry.get("tools")) if entry.get("type") == "namespace" else []
        for tool in members or [entry]:
            if tool.get("type") not in ("function", "custom") or tool.get("defer_loading"):
                return None
            names.add(full_name(entry.get("name") if members else "", tool.get("name")))
    return frozenset(names) or None


def _system_texts(body: Json, items: list[Any]) -> Iterator[str]:
    yield from texts_of(body.get("instructions"))
    if variables := as_dict(body.get("prompt")).get("variables"):
        yield canonical(variables)
    yield from leading_system_texts(items)


def _all_tool_names(body: Json, items: list[Any]) -> list[str]:
    holders = [body, *(opened(item) for item in items[:1] if kind_of(item) == "additional_tools")]
    return list(chain.from_iterable(map(_tool_names, holders)))


def _tool_names(holder: Json) -> Iterator[str]:
    for tool in as_dicts(holder.get("tools")):
        yield as_text(tool.get("name") or tool.get("type"))


def _declares_compaction(path: str, headers: Mapping[str, str], kinds: list[str]) -> bool:
    if path.partition("?")[0].rstrip("/").endswith("/responses/compact"):
        return True
    metadata = headers.get("x-codex-turn-metadata", "")
    if "compaction" in metadata and as_dict(parse(metadata)).get("request_kind") == "compaction":
        return True
    return kinds[-1:] == ["compaction_trigger"]


def add_notes(body: Json, notes: Mapping[int, str]) -> None:
    """Insert each note after the client's last item, never right after a reasoning item."""
    items = input_items(body)
    authors = authors_of(kinds_of(items))
    for span, note in noted_spans(_find_bounds(authors), notes):
        at = last_in(span, authors, ("client",))
        if at is None:
            at = last_in(span, authors, ("system",))
        content = [{"type": "input_text", "text": note}]
        message = {"type": "message", "role": "user", "content": content}
        items.insert(span.start if at is None else at + 1, message)
        body["input"] = items
