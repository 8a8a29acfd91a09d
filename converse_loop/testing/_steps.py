"""What a script is made of. Every helper builds or amends one `LocalAnswer`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from ._request import Json, Request

INVALID_SEQUENCE = (
    "Model produced invalid sequence as part of ToolUse. Please refer to the model tool use troubleshooting guide."
)
UNUSABLE = "LocalModelUnusable"
"""The code for a model's server that can answer no request until the user has mended something."""
_MESSAGES = {
    "ThrottlingException": "Too many requests, please wait before trying again.",
    "ModelErrorException": INVALID_SEQUENCE,
    "UnrecognizedClientException": "The security token included in the request is invalid.",
}


class Piece(NamedTuple):
    """A delta of a streamed block. The first piece of a block has its start, for the few kinds that have one."""

    block: int
    start: Json | None
    delta: Json


class Live(NamedTuple):
    """A streamed reply that is still being made: its pieces as they come, and last the whole answer or an error."""

    items: Iterator["Piece | LocalAnswer"]
    close: Callable[[], None]


@dataclass(frozen=True)
class LocalAnswer:
    """How one request is answered. `parts` is None where no model content is sent."""

    parts: Sequence[Json] | None = None
    stop_reason: str | None = None
    usage: Mapping[str, Any] | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    error: tuple[str, str] | None = None
    raw: tuple[int, Mapping[str, str], bytes] | None = None
    wait: float = 0.0
    between: float = 0.0
    cut: bool = False
    drop: bool = False
    live: Live | None = None


Part: TypeAlias = str | Json
Step: TypeAlias = Part | Sequence[Part] | LocalAnswer | Callable[[Request], "Step"]


def call(name: str, input: Any = None, /, *, id: str | None = None, **arguments: Any) -> Json:
    """A toolUse part. It gets a fresh id each time it is served, unless `id` is given.

    Give the arguments as keywords or as `input`. A string `input` is sent as it is, to script broken JSON.
    """
    if input is None or arguments:
        input = {**(input or {}), **arguments}
    return {"toolUse": {"toolUseId": id, "name": name, "input": input}}


def reasoning(text: str, *, signature: str | None = None) -> Json:
    """A reasoningContent part. With no `signature`, a Claude model signs it and checks it when it is sent back."""
    return {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}


def reply(
    *parts: Part, stop_reason: str | None = None, usage: Mapping[str, Any] | None = None, **response_fields: Any
) -> LocalAnswer:
    """A whole reply. The stop reason follows the content, and usage is computed, unless they are given."""
    for part in parts:
        if not isinstance(part, str | dict):
            raise TypeError(f"A part of a reply is a string or a dict such as call(...), not {part!r}.")
    return LocalAnswer([{"text": p} if isinstance(p, str) else p for p in parts], stop_reason, usage, response_fields)


def error(code: str, message: str | None = None, *, after: Step | None = None) -> Step:
    """A service error, such as "ThrottlingException".

    With `after`, a stream sends that step's content and then an exception event. Converse gets the plain error.
    """
    code = code[:1].upper() + code[1:]
    failure = (code, _MESSAGES.get(code, f"A scripted {code}.") if message is None else message)
    return LocalAnswer(error=failure) if after is None else _amend(after, error=failure)


def delay(seconds: float, step: Step, *, between: float = 0.0) -> Step:
    """Wait `seconds` before answering with `step`, and `between` seconds between the events of a stream."""
    return _amend(step, wait=seconds, between=between)


def drop() -> LocalAnswer:
    """Close the connection without answering."""
    return LocalAnswer(drop=True)


def cut(step: Step) -> Step:
    """End a stream cleanly before its messageStop. Converse gets half of the body."""
    return _amend(step, cut=True)


def raw(body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> LocalAnswer:
    """Send these bytes as they are."""
    return LocalAnswer(raw=(status, headers or {}, body))


def fault(message: str) -> LocalAnswer:
    """A mistake in the test itself. Its code is not one of Bedrock's, so that no client retries it or adapts to it."""
    return LocalAnswer(error=("LocalBedrockError", message))


def resolve(step: Step, request: Request) -> LocalAnswer:
    """The answer that `step` gives to `request`."""
    while callable(step):
        step = step(request)
    return _answer(step)


def _answer(step: Part | Sequence[Part] | LocalAnswer) -> LocalAnswer:
    if isinstance(step, LocalAnswer):
        return step
    return reply(step) if isinstance(step, str) or not isinstance(step, Sequence) else reply(*step)


def _amend(step: Step, **changes: Any) -> Step:
    if callable(step):
        return lambda request: replace(resolve(step, request), **changes)
    return replace(_answer(step), **changes)
