"""Record a conversation with the service once, and replay it through the local Bedrock."""

import contextlib
import copy
import difflib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from .._bedrock.request.editor import PLACEHOLDER
from .._bedrock.request.parts import without
from .._run.recall import is_recall
from .._run.summary import ASKS
from .._tools.find.specs import is_for_search
from ._bedrock import LocalBedrock
from ._prompt import Prompt
from ._request import Json, Request, members
from ._steps import LocalAnswer, fault, reply
from ._wire import dumps

_Pattern: TypeAlias = str | re.Pattern[str]

_VERSION = 1
_ACCOUNT_IN_ARN = re.compile(r"(arn:aws[\w-]*:[\w-]+:[\w-]*:)\d{12}")
_NO_ACCOUNT = "000000000000"


@contextlib.contextmanager
def record(path: str | os.PathLike[str], client: Any = None) -> Iterator[Any]:
    """Yield a bedrock-runtime client whose requests and replies are written to `path` when the block ends.

    `client` is wrapped and never altered; the default is boto3's. No header or credential is written, and account
    ids in ARNs and error messages become zeros. A block that raises before any exchange leaves the file as it was.
    """
    if client is None:
        import boto3

        client = boto3.client("bedrock-runtime", region_name=os.environ.get("AWS_REGION") or None)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)  # fail now, not after the requests are paid for
    recorder, finished = _RecordingClient(client), False
    try:
        yield recorder
        finished = True
    finally:
        if finished or recorder.exchanges:
            text = _readable({"version": _VERSION, "exchanges": _portable(recorder.exchanges)})
            path.write_bytes(text.encode(errors="backslashreplace"))  # a lone surrogate becomes its JSON escape


def replay(path: str | os.PathLike[str], *, ignore: _Pattern | Iterable[_Pattern] = ()) -> LocalBedrock:
    """A `LocalBedrock` that gives each recorded reply once, to a request equal to the recorded one, in any order.

    What the loop adds by itself is not compared: cache points, earlier reasoning, `recall` and how it asks for a
    summary. Nor are the tools of a loop that searches them, or any text that a regular expression in `ignore` matches.
    Any other request fails with a diff. A file that is no recording, or is from a newer release, is a `ValueError`.
    """
    patterns = [re.compile(each) for each in ([ignore] if isinstance(ignore, str | re.Pattern) else ignore)]
    try:
        recording = json.loads(Path(path).read_bytes())
        if recording["version"] <= _VERSION:
            if not isinstance(recording["exchanges"], list):
                raise TypeError("its exchanges are not a list")
            return _Replay(path, recording["exchanges"], patterns)
    except (ValueError, KeyError, TypeError, AttributeError) as damage:
        reason = f"it lacks the field {damage}" if isinstance(damage, KeyError) else damage
        raise ValueError(f"Can't replay {path}: {reason}. Record it again with record().") from damage
    raise ValueError(
        f"Can't replay {path}: a newer release recorded it, as version {recording['version']}, and this one reads "
        f"version {_VERSION}. Please upgrade converse-loop."
    )


class _Replay(LocalBedrock):
    def __init__(self, path: str | os.PathLike[str], exchanges: list[Json], ignore: list[re.Pattern[str]]) -> None:
        super().__init__(self._recorded)
        self._path, self._ignore = path, ignore
        self._unused = [(_compared(each["request"], ignore), _answer(each)) for each in exchanges]

    def _check(self, request: Request, prompt: Prompt) -> None:
        """What the service said of a request outranks our rules."""

    def _recorded(self, request: Request) -> LocalAnswer:
        sent = _compared(request, self._ignore)
        # A recording that is older than tool search lists the tools that this request leaves out.
        left_out = "toolConfig" if any(map(is_for_search, members(request.tools, "toolSpec"))) else ""
        with self._lock:
            for n, (recorded, _) in enumerate(self._unused):
                if without(recorded, left_out) == without(sent, left_out):
                    return self._unused.pop(n)[1]
            expected = self._unused[0][0] if self._unused else None
        problem = "matches none of those left" if expected else "comes after the last one"
        sides = (_readable(side, sort_keys=True).splitlines(keepends=True) if side else [] for side in (expected, sent))
        diff = "".join(difflib.unified_diff(next(sides), next(sides), "recorded", "sent"))
        return fault(f"This request {problem} in {self._path}. If that is intended, record it again.\n{diff}")


def _compared(request: Json, ignore: list[re.Pattern[str]]) -> Any:
    """The request without what has no bearing on the model's answer, or what the caller chose to ignore."""
    if any(
        ASKS in block.get("text", "") for message in request.get("messages", ())[-1:] for block in message["content"]
    ):
        return {"modelId": _portable(request["modelId"]), "asks": "for a summary"}  # Its form depends on the clock.
    request = _portable(request)
    request.get("additionalModelRequestFields", {}).get("thinking", {}).pop("display", None)
    sections = [request.get("system", []), request.get("toolConfig", {}).get("tools", [])]
    for blocks in sections + [message["content"] for message in request.get("messages", ())]:
        blocks[:] = filter(_is_compared, blocks)
    return _masked(request, ignore)


def _is_compared(block: Json) -> bool:
    """Where the loop puts cache points, its own tools and earlier reasoning depends on the clock and the release."""
    spec = block.get("toolSpec", {})
    return not ("cachePoint" in block or "reasoningContent" in block or is_recall(spec) or spec == PLACEHOLDER)


def _masked(value: Any, patterns: list[re.Pattern[str]]) -> Any:
    if isinstance(value, dict):
        return {name: _masked(item, patterns) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, patterns) for item in value]
    if isinstance(value, str):
        for pattern in patterns:
            value = pattern.sub("<ignored>", value)
    return value


def _answer(exchange: Json) -> LocalAnswer:
    error = (str(exchange["error"]["code"]), str(exchange["error"]["message"])) if "error" in exchange else None
    if error and "reply" not in exchange:
        return LocalAnswer(error=error)
    fields = {**exchange["reply"]}
    content, stop_reason, usage = fields.pop("content"), fields.pop("stopReason"), fields.pop("usage", None)
    if not isinstance(content, list):
        raise TypeError(f"a reply's content is a list of blocks, not {content!r}")
    answer = reply(*content, stop_reason=stop_reason, usage=usage and {**usage}, **fields)
    return replace(answer, error=error, cut=stop_reason is None)


def _portable(value: Any) -> Any:
    """`value` as plain JSON, with no account id in its ARNs."""
    return json.loads(_ACCOUNT_IN_ARN.sub(rf"\g<1>{_NO_ACCOUNT}", dumps(value)))


def _readable(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, sort_keys=sort_keys) + "\n"


class _RecordingClient:
    """Stands in for a client. A request that gets no answer at all is not recorded."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.exchanges: list[Json] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def converse(self, **request: Any) -> Any:
        exchange, response = self._send(self._client.converse, "Converse", request)
        fields = {name: value for name, value in response.items() if name not in ("output", "ResponseMetadata")}
        content = response.get("output", {}).get("message", {}).get("content", [])
        exchange["reply"] = _portable({"content": content, "stopReason": None, **fields})
        return response

    def converse_stream(self, **request: Any) -> Any:
        exchange, response = self._send(self._client.converse_stream, "ConverseStream", request)
        return {**response, "stream": _RecordedStream(response["stream"], exchange)}

    def _send(self, method: Any, operation: str, request: Json) -> tuple[Json, Any]:
        from botocore.serialize import create_serializer

        # botocore's own serialiser gives the body as replay will receive it, whatever types the caller used.
        model = self._client.meta.service_model.operation_model(operation)
        body = create_serializer("rest-json").serialize_to_request(request, model)["body"]
        exchange = {"request": {"modelId": request["modelId"], **json.loads(body or "{}")}}
        response = None
        try:
            with _noting_errors(exchange):
                response = method(**request)
        finally:
            if response is not None or "error" in exchange:
                self.exchanges.append(exchange)
        return exchange, response


@contextlib.contextmanager
def _noting_errors(exchange: Json) -> Iterator[None]:
    from botocore.exceptions import ClientError

    try:
        yield
    except ClientError as failure:
        code, message = (failure.response["Error"].get(name) or "" for name in ("Code", "Message"))
        exchange["error"] = {
            "code": code[:1].upper() + code[1:],
            "message": re.sub(r"\b\d{12}\b", _NO_ACCOUNT, message),
        }
        raise


class _RecordedStream:
    """Passes events on, and builds the reply that Converse would have given, so that either operation can replay it."""

    def __init__(self, stream: Any, exchange: Json) -> None:
        self.close = stream.close
        self._stream, self._exchange = stream, exchange
        self._reply: Json = {"content": [], "stopReason": None}
        self._blocks: dict[int, Json] = {}
        exchange["reply"] = self._reply

    def __iter__(self) -> Iterator[Json]:
        with _noting_errors(self._exchange):
            for event in self._stream:
                for name, fields in copy.deepcopy(event).items():
                    if name in ("messageStop", "metadata"):
                        self._reply.update(fields)
                    elif piece := fields.get("start") or fields.get("delta"):
                        self._add(fields["contentBlockIndex"], piece)
                    elif use := self._blocks.get(fields.get("contentBlockIndex"), {}).get("toolUse"):
                        with contextlib.suppress(ValueError):  # broken JSON stays a string, and is replayed as it came
                            use["input"] = json.loads(use.get("input") or "{}")
                yield event

    def _add(self, index: int, piece: Json) -> None:
        """Add a block's start or delta to it."""
        if index not in self._blocks:
            self._reply["content"].append(self._blocks.setdefault(index, {}))
        block = self._blocks[index]
        match piece:
            case {"citation": citation}:
                cited = block.setdefault("citationsContent", {"content": [{"text": block.pop("text", "")}]})
                cited.setdefault("citations", []).append(citation)
            case {"text": _} if "citationsContent" in block:
                _merge(block["citationsContent"]["content"][0], piece)
            case {"reasoningContent": {"redactedContent": _}}:
                _merge(block, piece)
            case {"reasoningContent": thought}:
                _merge(block, {"reasoningContent": {"reasoningText": {"text": "", **thought}}})
            case {"toolResult": list(content)}:
                _merge(block, {"toolResult": {"content": content}})
            case _:
                _merge(block, piece)


def _merge(block: Json, piece: Json) -> None:
    for name, value in piece.items():
        if isinstance(value, dict):
            _merge(block.setdefault(name, {}), value)
        else:
            block[name] = block[name] + value if name in block else value
