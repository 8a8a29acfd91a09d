"""Between AG-UI's messages and ours."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ag_ui import core as ui

from ..._messages.json import digest
from ..._messages.media import suffix_for
from ...errors import UsageError
from .._transcript import OPEN, ShownPrompt, ShownReply
from .reading import LEFT_OUT


def text_in(message: ui.UserMessage | ui.ToolMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n".join(part.text for part in message.content if isinstance(part, ui.TextPart))


def fields_of(message: ui.UserMessage) -> dict[str, Any]:
    """A message as the fields of a body of our own."""
    return {"prompt": text_in(message), "attachments": list(map(_attachment, _files_in(message)))}


def fingerprint(message: ui.UserMessage) -> str:
    return digest(text_in(message), [getattr(part.source, "value", None) for part in _files_in(message)])


def call_ids(messages: Iterable[ui.Message]) -> set[str]:
    replies = (message for message in messages if isinstance(message, ui.AssistantMessage))
    return {call.id for reply in replies for call in reply.tool_calls or ()}


def _files_in(message: ui.UserMessage) -> list[Any]:
    parts = () if isinstance(message.content, str) else message.content
    return [part for part in parts if not isinstance(part, ui.TextPart)]


def _attachment(part: Any) -> dict[str, str]:
    if not isinstance(part.source, ui.DataSource):
        raise UsageError("Send a file's own bytes, in a source of the type 'data'. Nothing is fetched from elsewhere.")
    if part.source.value == LEFT_OUT:
        raise UsageError("The files of the new messages are too large together. Send fewer at once.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if not isinstance(name, str):
        kind = part.source.mime_type.partition(";")[0]
        name = f"attachment{suffix_for(kind)}"
    return {"name": name, "data": part.source.value}


def to_send_back(message: ui.Message) -> ui.Message:
    """One of the client's own messages, for a snapshot. A file whose data was not kept is only mentioned."""
    if not isinstance(message, ui.UserMessage) or isinstance(message.content, str):
        return message
    is_kept = [getattr(getattr(part, "source", None), "value", None) != LEFT_OUT for part in message.content]
    parts = [part if kept else ui.TextPart(text="[File]") for part, kept in zip(message.content, is_kept, strict=True)]
    return message.model_copy(update={"content": parts})


def as_shown(prompt: ShownPrompt) -> str:
    """A stored message's files are named and not sent again."""
    return "\n".join(filter(None, [prompt.text, *(f"[{name}]" for name in prompt.files)]))


def from_history(stored: Sequence[ShownPrompt | ShownReply], users: Mapping[int, ui.Message]) -> Iterator[ui.Message]:
    """`users` has the message for each prompt, by its position."""
    for message in stored:
        if isinstance(message, ShownPrompt):
            yield users[message.position]
        elif message.text or message.calls or message.output is not None:
            text = (message.text or None) if message.output is None else json.dumps(message.output)
            calls = list(map(tool_call, message.calls)) or None
            yield ui.AssistantMessage(id=message.id, content=text, tool_calls=calls)
            yield from (tool_message(call) for call in message.calls if call["outcome"] not in OPEN)


def tool_call(call: Mapping[str, Any]) -> ui.ToolCall:
    """A front end's tool defers with its arguments as the data, so a client sees those even without details."""
    arguments = call.get("input", call["data"] if isinstance(call.get("data"), dict) else {})
    function = ui.FunctionCall(name=call["name"], arguments=json.dumps(arguments))
    return ui.ToolCall(id=call["id"], function=function)


def tool_message(ended: Mapping[str, Any]) -> ui.ToolMessage:
    content = "\n".join(map(_block_text, ended["content"])) if "content" in ended else ended["outcome"]
    return ui.ToolMessage(id=f"{ended['id']}-result", tool_call_id=ended["id"], content=content)


def _block_text(block: Mapping[str, Any]) -> str:
    if "json" in block:
        return json.dumps(block["json"])
    return str(block.get("text", f"[{next(iter(block))}]"))
