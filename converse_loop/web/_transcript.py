"""A stored conversation as its owner may see it, message by message: for the page, and for AG-UI's snapshots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _access
from .._messages.json import parsed
from .._messages.media import MEDIA
from .._messages.parts import Part, citations_in, part_text, parts_of, reasoning_text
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
    """Each as `CallerView.call` gives it. A child's calls follow the one that it answers."""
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

    @property
    def calls(self) -> list[Mapping[str, Any]]:
        return [call for message in self.messages if isinstance(message, ShownReply) for call in message.calls]


class ShownQuestion(NamedTuple):
    text: str | None
    choices: list[str]
    rest: Any
    """Whatever else the tool gave."""


def question_in(data: Any) -> ShownQuestion:
    """A deferred call's `data` is the question, or a dict with a "question" and perhaps "choices"."""
    if not isinstance(data, dict):
        return ShownQuestion(data, [], None) if isinstance(data, str) else ShownQuestion(None, [], data)
    rest = dict(data)
    text = rest.pop("question") if isinstance(rest.get("question"), str) else None
    has_choices = isinstance(rest.get("choices"), list) and all(isinstance(each, str) for each in rest["choices"])
    choices = rest.pop("choices") if has_choices else []
    return ShownQuestion(text, choices, rest or None)


def own_transcript(service: Service, caller: Caller, session: str) -> Transcript | None:
    """None if the caller has no such session. This blocks."""
    _access.check_arguments(None, {"session": session})
    loop = service.owners.loop_for(caller)
    if (stored := _access.history(loop, session, caller.id or _access.ANONYMOUS)) is None:
        return None
    view = service.view(loop, caller)
    reply = view.reply(stored.result, session)
    messages = list(_messages(stored, view, _access.traits(loop).answer_tool))
    if reply["text"] and stored.is_cut_off:
        messages.append(ShownReply("cut-off", len(stored.messages), reply["text"]))
    return Transcript(messages, reply, stored.fixed_to, stored.revision)


def _messages(
    stored: _access.StoredHistory, view: CallerView, answer_tool: str | None
) -> Iterator[ShownPrompt | ShownReply]:
    """A loop has an `answer_tool` if its answers are typed. They come through that tool, or as JSON text."""
    for position, each in enumerate(stored.messages):
        parts = view.parts(each.message)
        if each.is_prompt:
            texts = [text for text in map(part_text, parts) if text and not text.startswith(CONTEXT)]
            files = [part[kind].get("name") or kind.title() for part in parts for kind in MEDIA if kind in part]
            yield ShownPrompt(each.id, position, "\n".join(texts), files, each.label)
        elif each.message["role"] == "assistant":
            text = "".join(map(part_text, parts))
            calls = [view.call(made) for made in with_inner(each.calls) if made.call.name != answer_tool]
            answers = (made.asked for made in each.calls if made.call.name == answer_tool and made.outcome == "ok")
            output = next(answers, parsed(text) if answer_tool else None)
            yield ShownReply(
                each.id, position, text, calls, _reasoning(parts), output, _sources(parts_of(each.message))
            )


def with_inner(calls: Iterable[_access.StoredCall]) -> Iterator[_access.StoredCall]:
    for call in calls:
        yield call
        yield from with_inner(call.inner)


def _reasoning(parts: list[Part]) -> str:
    return "\n".join(filter(None, map(reasoning_text, parts)))


def _sources(parts: list[Part]) -> list[str]:
    return list(dict.fromkeys(filter(None, (each.get("title") or each.get("source") for each in citations_in(parts)))))
