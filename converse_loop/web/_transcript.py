"""A stored conversation as its owner may see it, message by message: for the page, and for AG-UI's snapshots."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _access
from .._messages.media import MEDIA
from .._messages.parts import Part, is_call, part_text, parts_of
from .._serving.caller import Caller
from .._serving.service import Service
from .._serving.view import CallerView

OPEN = ("running", "pending", "unstarted", "deferred")
"""What stands in the place of an outcome while a call has none."""
CONTEXT = "[What the user's page shows]"
"""How the part of a prompt starts that the user's page added."""


class ShownPrompt(NamedTuple):
    id: str
    position: int
    text: str
    files: list[str]
    label: Mapping[str, Any]
    """What the way in stored beside it."""


class ShownReply(NamedTuple):
    id: str
    position: int
    text: str
    calls: Sequence[Mapping[str, Any]] = ()
    """Each has an `id`, a `name` and an `outcome`, and its `input` and `content` if those may be seen."""
    reasoning: str = ""
    output: Any = None
    sources: Sequence[str] = ()


class Transcript(NamedTuple):
    messages: Sequence[ShownPrompt | ShownReply]
    reply: Mapping[str, Any]
    """The latest, as the HTTP interface gives it."""
    fixed_to: int = 0
    """The position before which nothing can be taken back."""
    revision: int = 0
    """How often something has been taken back."""


def own_transcript(service: Service, caller: Caller, session: str) -> Transcript | None:
    """None if the caller has no such session. This blocks."""
    _access.check_arguments(None, {"session": session})
    loop = service.owners.loop_for(caller)
    if (stored := _access.history(loop, session, caller.id or _access.ANONYMOUS)) is None:
        return None
    view = service.view(loop, caller)
    reply = view.reply(stored.result, session)
    messages = list(_messages(stored, view, reply, _access.traits(loop).answer_tool))
    if reply["text"] and stored.is_cut_off:
        messages.append(ShownReply("cut-off", len(stored.messages), reply["text"]))
    return Transcript(messages, reply, stored.fixed_to, stored.revision)


def _messages(
    stored: _access.StoredHistory, view: CallerView, reply: Mapping[str, Any], answer_tool: str | None
) -> Iterator[ShownPrompt | ShownReply]:
    pending = {call["id"]: call["input"] for call in reply["pending"]}
    seen = [view.parts(each.message) for each in stored.messages]
    for position, (each, parts) in enumerate(zip(stored.messages, seen, strict=True)):
        if each.is_prompt:
            texts = [text for text in map(part_text, parts) if text and not text.startswith(CONTEXT)]
            files = [part[kind].get("name") or kind.title() for part in parts for kind in MEDIA if kind in part]
            yield ShownPrompt(each.id, position, "\n".join(texts), files, each.label)
        elif each.message["role"] == "assistant":
            following = seen[position + 1] if position + 1 < len(seen) else []
            results = {result["toolUseId"]: result for part in following if (result := part.get("toolResult"))}
            kinds = [part for part in parts_of(each.message) if "toolUse" in part]  # Bedrock's own tools have no ids.
            shown = [part["toolUse"] for part in parts if "toolUse" in part]
            uses = [use for use, whole in zip(shown, kinds, strict=True) if is_call(whole)]
            calls, output = [], None
            for use, (call_id, outcome) in zip(uses, each.calls, strict=True):
                if use["name"] == answer_tool:
                    output = use.get("input") if outcome == "ok" else None
                    continue
                call = {"id": call_id, "name": use["name"], "outcome": outcome}
                if "input" in use or call_id in pending:
                    call["input"] = pending.get(call_id, use.get("input"))
                if outcome not in OPEN and "content" in (result := results.get(use["toolUseId"], {})):
                    call["content"] = result["content"]
                calls.append(call)
            text = "".join(map(part_text, parts))
            yield ShownReply(
                each.id, position, text, calls, _reasoning(parts), output, _sources(parts_of(each.message))
            )


def _reasoning(parts: list[Part]) -> str:
    texts = (part.get("reasoningContent", {}).get("reasoningText", {}).get("text") for part in parts)
    return "\n".join(filter(None, texts))


def _sources(parts: list[Part]) -> list[str]:
    cited = (citation for part in parts for citation in part.get("citationsContent", {}).get("citations", ()))
    return list(dict.fromkeys(filter(None, (each.get("title") or each.get("source") for each in cited))))
