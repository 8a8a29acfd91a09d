"""The order and content of messages, and of calls and their results."""

import itertools
from collections.abc import Iterator

from .._families import FamilyRules
from .._prompt import Prompt
from .._request import Json, Request, members
from .common import MODEL, UNSUPPORTED, blocks_of, objects_in, repeated

_NOT_AN_OBJECT = "The format of the value at {} is invalid. Provide a json object for the field and try again."


def _roles(request: Request, family: FamilyRules) -> Iterator[str]:
    roles = [message["role"] for message in request.get("messages", ())]
    if (roles[0] != "user" and family.user_first) if roles else ":prompt/" not in request["modelId"]:
        yield (
            "A conversation must start with a user message. "
            "Try again with a conversation that starts with a user message."
        )
    if "system" in roles and not family.system_role:
        yield "This model doesn't support the system role in messages. Use the system field and try again."
    if request.get("system") and not family.system:
        yield (
            "This model doesn't support system messages. "
            "Try again without a system message or use a model that supports system messages."
        )
    if roles[-1:] == ["assistant"] and not family.prefill:
        yield (
            f"{MODEL}This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )


def _blanks(request: Request, family: FamilyRules) -> Iterator[str]:
    messages = request.get("messages", [])
    for n, message in enumerate(messages):
        if not message["content"]:
            yield (
                f"The content field in the Message object at messages.{n} is empty. "
                "Add a ContentBlock object to the content field and try again."
            )
    for path, block in blocks_of(request):
        if block.get("text") == "":
            yield (
                f"The text field in the ContentBlock object at {path} is blank. "
                "Add text to the text field, and try again."
            )
    if family.claude:
        # A blank block is accepted beside one that has text.
        for name, blocks in [("system", request.get("system", [])), *(("messages", m["content"]) for m in messages)]:
            cited = [part for block in members(blocks, "citationsContent") for part in block.get("content", ())]
            if "".join(members(blocks + cited, "text")).isspace():
                yield f"{MODEL}{name}: text content blocks must contain non-whitespace text"


def _pairs(request: Request, family: FamilyRules) -> Iterator[str]:
    if "toolConfig" not in request and any("toolUse" in b or "toolResult" in b for _, b in blocks_of(request)):
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    waiting: list[str] = []
    end: Json = {"role": "user", "content": []}
    for n, message in enumerate([*request.get("messages", ()), end]):
        content, at = message["content"], f"messages.{n}.content"
        uses, results = ([block["toolUseId"] for block in members(content, kind)] for kind in ("toolUse", "toolResult"))
        for kind, ids in (("toolUse", uses), ("toolResult", results)):
            if twice := repeated(ids):
                yield f"The {kind} blocks at {at} contain duplicate Ids: {', '.join(twice)}"
        # A tool that runs on the server has its call and its result in the same assistant message.
        served = {use["toolUseId"] for use in members(content, "toolUse") if use.get("type") == "server_tool_use"}
        if message["role"] == "assistant":
            served |= set(uses) & set(results)
        answers = set(results) - served
        if len(answers) > len(waiting):
            yield f"The number of toolResult blocks at {at} exceeds the number of toolUse blocks of previous turn."
        if missing := [id for id in waiting if id not in answers or message["role"] != "user"]:
            yield f"Expected toolResult blocks at {at} for the following Ids: {', '.join(missing)}"
        if family.claude and any("toolResult" not in block for block in _without_points(content)[: len(waiting)]):
            yield (
                f"{MODEL}messages.{n}: Did not find {len(waiting)} `tool_result` block(s) at the beginning of this "
                "message. Messages following `tool_use` blocks must begin with a matching number of "
                "`tool_result` blocks."
            )
        waiting = [id for id in uses if id not in served]


def _results_alone(request: Request, family: FamilyRules) -> Iterator[str]:
    if not family.results_alone:
        return
    # The service merges neighbouring messages of one role.
    for _, turn in itertools.groupby(request.get("messages", ()), lambda message: message["role"]):
        if len({"toolResult" in block for message in turn for block in _without_points(message["content"])}) > 1:
            yield "Conversation blocks and tool result blocks cannot be provided in the same turn."


def _calls(request: Request, family: FamilyRules) -> Iterator[str]:
    for path, block in blocks_of(request):
        if "toolUse" not in block:
            continue
        id, arguments = block["toolUse"]["toolUseId"], block["toolUse"].get("input")
        if arguments is None:
            yield f"The value at {path}.toolUse.input is empty."
        if not isinstance(arguments, dict) or any("" in node for node in objects_in(arguments)):
            yield _NOT_AN_OBJECT.format(f"{path}.toolUse.input")
        # Recorded traffic shows that Bedrock's own, longer ids pass.
        if family.nine_character_ids and len(id) < 9:
            yield f"{MODEL}Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."


def _results(request: Request, family: FamilyRules) -> Iterator[str]:
    for path, block in blocks_of(request):
        if "json" in block and (
            not isinstance(block["json"], dict) or any("" in n or "__type" in n for n in objects_in(block["json"]))
        ):
            yield _NOT_AN_OBJECT.format(f"{path}.json")
        if result := block.get("toolResult"):
            if not result["content"] and result.get("status") == "error":
                yield f"The content field at {path}.toolResult cannot be empty when status value is error."
            if not result["content"] and not family.empty_results:
                yield f"The content field at {path}.toolResult cannot be empty."
            if "status" in result and not family.status:
                yield UNSUPPORTED.format("status")


def overflow(prompt: Prompt, window: int | None) -> Iterator[str]:
    if window is None or prompt.tokens <= window:
        return
    if prompt.family.claude:
        yield f"{MODEL}prompt is too long: {prompt.tokens} tokens > {window} maximum"
    if prompt.family.nova:
        yield (
            f"{MODEL}Input Tokens Exceeded: Number of input tokens exceeds maximum length. "
            "Please update the input to try again."
        )
    yield "Input is too long for requested model."


def _without_points(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if "cachePoint" not in block]


RULES = (_roles, _blanks, _pairs, _results_alone, _calls, _results)
