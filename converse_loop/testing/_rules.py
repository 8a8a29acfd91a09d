"""The refusals that the service model does not express. Each rule yields messages, and the first one is sent.

The wording is the service's wherever a public report or recording gives it, and in the same manner elsewhere.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ._families import Family
from ._prompt import Prompt
from ._request import Json, Request, members

_MODEL = "The model returned the following errors: "
_NO_CACHING = "You invoked an unsupported model or your request did not allow prompt caching."
_NOT_AN_OBJECT = "The format of the value at {} is invalid. Provide a json object for the field and try again."
_BLANK = "The text field in the ContentBlock object at {} is blank. Add text to the text field, and try again."
_EXTRANEOUS = (
    _MODEL
    + "Malformed input request: {}: extraneous key [{}] is not permitted, please reformat your input and try again."
)
_UNSUPPORTED = "This model doesn't support the {0} field. Remove {0} and try again."
_UNSUPPORTED_BLOCK = (
    "This model doesn't support the {} content block that you provided. Update the content block and try again."
)
_NOT_STRICT = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems", "contains"}


def refusal(request: Request, prompt: Prompt, context_window: int | None) -> tuple[str, str] | None:
    """The code and message that Bedrock refuses this request with, if it does."""
    rules = (_model, _turns, _pairs, _tool_blocks, _tool_config, _structured, _settings, _media, _cache_points)
    messages = itertools.chain(
        *(rule(request, prompt.family) for rule in rules),
        _reasoning(request, prompt),
        _overflow(prompt, context_window),
    )
    if message := next(messages, None):
        return "AccessDeniedException" if message == _NO_CACHING else "ValidationException", message
    return None


def _model(request: Request, family: Family) -> Iterator[str]:
    model = request["modelId"]
    if family.profile_only and model.startswith("anthropic."):
        yield (
            f"Invocation of model ID {model} with on-demand throughput isn\u2019t supported. "
            "Retry your request with the ID or ARN of an inference profile that contains this model."
        )
    if ":prompt/" in model:
        for name in ("system", "toolConfig", "inferenceConfig", "additionalModelRequestFields"):
            if name in request:
                yield f"The {name} field can't be used with a prompt. Remove {name} and try again."


def _turns(request: Request, family: Family) -> Iterator[str]:
    messages = request.get("messages", [])
    roles = [message["role"] for message in messages]
    if (roles[0] != "user" and family.user_first) if roles else ":prompt/" not in request["modelId"]:
        yield (
            "A conversation must start with a user message. "
            "Try again with a conversation that starts with a user message."
        )
    if "system" in roles and not family.system_role:
        yield "This model doesn't support the system role in messages. Use the system field and try again."
    for n, message in enumerate(messages):
        if not message["content"]:
            yield (
                f"The content field in the Message object at messages.{n} is empty. "
                "Add a ContentBlock object to the content field and try again."
            )
    for path, block in _blocks(request):
        if block.get("text") == "":
            yield _BLANK.format(path)
    if family.claude:
        # A blank block is accepted beside one that has text.
        for name, blocks in [("system", request.get("system", [])), *(("messages", m["content"]) for m in messages)]:
            cited = [part for block in members(blocks, "citationsContent") for part in block.get("content", ())]
            if "".join(members(blocks + cited, "text")).isspace():
                yield f"{_MODEL}{name}: text content blocks must contain non-whitespace text"
    if roles[-1:] == ["assistant"] and not family.prefill:
        yield (
            f"{_MODEL}This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )


def _pairs(request: Request, family: Family) -> Iterator[str]:
    """Calls and their results."""
    messages = request.get("messages", [])
    if "toolConfig" not in request and any("toolUse" in b or "toolResult" in b for _, b in _blocks(request)):
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    waiting: list[str] = []
    end: Json = {"role": "user", "content": []}
    for n, message in enumerate([*messages, end]):
        content, at = message["content"], f"messages.{n}.content"
        uses, results = ([block["toolUseId"] for block in members(content, kind)] for kind in ("toolUse", "toolResult"))
        for kind, ids in (("toolUse", uses), ("toolResult", results)):
            if repeated := _repeated(ids):
                yield f"The {kind} blocks at {at} contain duplicate Ids: {', '.join(repeated)}"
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
                f"{_MODEL}messages.{n}: Did not find {len(waiting)} `tool_result` block(s) at the beginning of this "
                "message. Messages following `tool_use` blocks must begin with a matching number of "
                "`tool_result` blocks."
            )
        waiting = [id for id in uses if id not in served]
    if family.results_alone:
        # The service merges neighbouring messages of one role.
        for _, turn in itertools.groupby(messages, lambda message: message["role"]):
            if len({"toolResult" in block for message in turn for block in _without_points(message["content"])}) > 1:
                yield "Conversation blocks and tool result blocks cannot be provided in the same turn."


def _tool_blocks(request: Request, family: Family) -> Iterator[str]:
    for path, block in _blocks(request):
        if "toolUse" in block:
            arguments = block["toolUse"].get("input")
            if arguments is None:
                yield f"The value at {path}.toolUse.input is empty."
            if not isinstance(arguments, dict) or any("" in node for node in _objects(arguments)):
                yield _NOT_AN_OBJECT.format(f"{path}.toolUse.input")
        if "json" in block and (
            not isinstance(block["json"], dict) or any("" in n or "__type" in n for n in _objects(block["json"]))
        ):
            yield _NOT_AN_OBJECT.format(f"{path}.json")
        if result := block.get("toolResult"):
            if not result["content"] and result.get("status") == "error":
                yield f"The content field at {path}.toolResult cannot be empty when status value is error."
            if not result["content"] and not family.empty_results:
                yield f"The content field at {path}.toolResult cannot be empty."
            if "status" in result and not family.status:
                yield _UNSUPPORTED.format("status")


def _tool_config(request: Request, family: Family) -> Iterator[str]:
    names = set()
    for n, tool in enumerate(request._tools):
        if spec := tool.get("toolSpec"):
            schema, at = spec["inputSchema"].get("json"), f"toolConfig.tools.{n}"
            if not isinstance(schema, dict) or schema.get("type") != "object":
                yield f"The value at {at}.toolSpec.inputSchema.json.type must be one of the following: object."
            if schema.get("properties", {}) is None:
                yield f"The schema at {at}.toolSpec.inputSchema is invalid. $.properties: null found, object expected"
            if family.claude and schema.keys() & {"oneOf", "allOf", "anyOf"}:
                yield f"{_MODEL}tools.{n}: input_schema does not support oneOf, allOf, or anyOf at the top level"
            if family.nova == 1 and (keys := schema.keys() & {"$defs", "definitions"}):
                yield _EXTRANEOUS.format(f"#/toolConfig/tools/{n}/toolSpec/inputSchema/json", min(keys))
            if spec["name"] in names:
                yield f"The tool {spec['name']} is already defined at {at}."
            names.add(spec["name"])
    if request.stream and names and not family.streams_tools:
        yield "This model doesn't support tool use in streaming mode."
    for kind, choice in request.get("toolConfig", {}).get("toolChoice", {}).items():
        if "tool_choice" in _extras(request):
            yield "The additional field tool_choice conflicts with the existing field toolConfig.toolChoice."
        if kind == "auto":
            continue
        if kind not in family.forced and family.claude:
            yield f'{_MODEL}tool_choice: type "tool" and "any" are not supported for this model.'
        if kind not in family.forced:
            yield _UNSUPPORTED.format(f"toolConfig.toolChoice.{kind}")
        if _thinking(request) and not family.forced_while_thinking:
            yield f"{_MODEL}Thinking may not be enabled when tool_choice forces tool use."
        if kind == "tool" and choice["name"] not in names:
            yield f"The tool {choice['name']} at toolConfig.toolChoice.tool is not defined in toolConfig.tools."


def _structured(request: Request, family: Family) -> Iterator[str]:
    """Strict tools and native structured output, which take a subset of JSON Schema."""
    specs = members(request._tools, "toolSpec")
    schemas = [("strict", spec["inputSchema"]["json"]) for spec in specs if spec.get("strict")]
    if output := request.get("outputConfig", {}).get("textFormat"):
        try:
            schemas.append(("outputConfig", json.loads(output["structure"]["jsonSchema"]["schema"])))
        except ValueError:
            yield "The schema at outputConfig.textFormat.structure.jsonSchema is not valid JSON."
    objects = [node for _, schema in schemas for node in _subschemas(schema) if node.get("properties")]
    optional = sum(name not in node.get("required", ()) for node in objects for name in node["properties"])
    parameters = [value for node in objects for value in node["properties"].values() if isinstance(value, dict)]
    unions = sum("anyOf" in value or isinstance(value.get("type"), list) for value in parameters)
    for kind, count, limit in (
        ("strict tools", sum(field == "strict" for field, _ in schemas), 20),
        ("optional parameters", optional, 24),
        ("parameters with union types", unions, 16),
    ):
        if family.claude and count > limit:
            yield f"{_MODEL}Too many {kind} ({count}). The limit is {limit}."
    for field, schema in schemas:
        if field not in family.structured:
            yield _UNSUPPORTED.format(field)
        for node in _subschemas(schema):
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                yield f"{_MODEL}For 'object' type, 'additionalProperties' must be explicitly set to false"
            for keyword in sorted(node.keys() & _NOT_STRICT):
                yield f"{_MODEL}The schema property '{keyword}' is not supported"
            if node.get("minItems", 0) not in (0, 1):
                yield f"{_MODEL}For 'array' type, 'minItems' values other than 0 or 1 are not supported"
            if re.search(r"\(\?<?[=!]|\\[1-9]", str(node.get("pattern"))):
                yield f"{_MODEL}Lookaround and backreferences are not supported in 'pattern'"


def _settings(request: Request, family: Family) -> Iterator[str]:
    config = request.get("inferenceConfig", {})
    if (limit := family.max_tokens) and config.get("maxTokens", 0) > limit:
        yield (
            f"The maximum tokens you requested exceeds the model limit of {limit}. "
            f"Try again with a maximum tokens value that is lower than {limit}."
        )
    if config.get("stopSequences") and not family.stop_sequences:
        yield _UNSUPPORTED.format("stopSequences")
    if family.sampling == "one" and "temperature" in config and "topP" in config:
        yield f"{_MODEL}`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    for field, name, default in (("temperature", "temperature", 1.0), ("topP", "top_p", 0.99)):
        if field in config and (
            family.sampling == "none" or (family.sampling == "defaults" and config[field] != default)
        ):
            yield f"{_MODEL}`{name}` is deprecated for this model." if family.claude else _UNSUPPORTED.format(field)
    if (kind := _thinking_config(request).get("type")) in family.refused_thinking:
        yield f'{_MODEL}"thinking.type.{kind}" is not supported for this model.'
    if kind == "disabled" and (effort := request.get("outputConfig", {}).get("effort")) in ("xhigh", "max"):
        yield f"{_MODEL}An effort of '{effort}' is not supported when thinking is disabled."
    if family.claude and _thinking(request):
        if config.get("temperature", 1) != 1:
            yield f"{_MODEL}`temperature` may only be set to 1 when thinking is enabled."
        if config.get("topP", 1) < 0.95:
            yield f"{_MODEL}`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."


def _media(request: Request, family: Family) -> Iterator[str]:
    for n, message in enumerate(request.get("messages", ())):
        for kind, limit in (("image", 20), ("document", 5)):
            count = len(members(message["content"], kind))
            if count and message["role"] != "user":
                yield f"The {kind} block at messages.{n}.content is only allowed in a user message."
            if count > limit:
                yield f"The number of {kind} blocks at messages.{n}.content exceeds the limit of {limit}."
        if members(message["content"], "document") and not members(message["content"], "text"):
            yield "A text block must be included when using documents. Add a text block and retry your request."
    names = []
    for path, block in _blocks(request):
        for kind in block.keys() & {"image", "document", "video"}:
            source, in_result = block[kind]["source"], "toolResult" in path
            size = len(source.get("bytes", b""))
            if (kind == "video" and family.claude) or (in_result and kind not in family.result_media):
                yield _UNSUPPORTED_BLOCK.format(kind)
            if "s3Location" in source and family.claude and kind == "image":
                yield _UNSUPPORTED.format("s3Uri")
            if "s3Location" in source and family.claude and not in_result:
                yield f"{_MODEL}{path}.{kind}.source.type: Field required"
            if "s3Location" in source and family.nova == 2 and in_result and kind != "image":
                yield _EXTRANEOUS.format("#/" + "/".join(path.split(".")[:4]), "toolResult")
            if kind == "image" and (encoded := -(-size // 3) * 4) > 5 * 2**20:
                yield f"{_MODEL}{path}.image.source.base64: image exceeds 5 MB maximum: {encoded} bytes > 5242880 bytes"
            if kind == "document" and size > 4.5 * 2**20:
                yield f"The document at {path} exceeds the maximum size of 4.5 MB."
            if kind == "document":
                names.append(block[kind]["name"])
    if any(re.search(r"[^\w\s()\[\]-]|\s\s", name, re.ASCII) for name in names):
        yield (
            "The document file name can only contain alphanumeric characters, whitespace characters, hyphens, "
            "parentheses, and square brackets. The name can't contain more than one consecutive whitespace character. "
            "Check that the file name conforms to these restrictions and retry your request."
        )
    if _repeated(names):
        yield "Messages can't contain duplicate document names. Rename the document and retry your request."


def _cache_points(request: Request, family: Family) -> Iterator[str]:
    sections = [("toolConfig/tools", request._tools), ("system", request.get("system", []))]
    sections += [(f"messages/{n}/content", m["content"]) for n, m in enumerate(request.get("messages", ()))]
    lifetimes = []
    for section, blocks in sections:
        for m, block in enumerate(blocks):
            if "cachePoint" not in block:
                continue
            before = blocks[m - 1] if m else {}
            if family.cache == "never":
                yield _NO_CACHING
            if family.cache == "system" and section != "system":
                yield _UNSUPPORTED.format("cachePoint")
            if family.cache == "after text" and "text" not in before:
                yield _EXTRANEOUS.format(f"#/{section}/{m}", "cachePoint")
            if family.cache != "anywhere" and "ttl" in block["cachePoint"]:
                yield "Extended TTL prompt caching is only supported for Anthropic models"
            if "reasoningContent" in before:
                yield "Cache point cannot be inserted after reasoning block."
            if family.claude and before.get("document", {}).get("format", "pdf") != "pdf":
                yield f"{_MODEL}A cache point cannot directly follow a document that is not a PDF."
            lifetimes.append(block["cachePoint"].get("ttl", "5m"))
    if len(lifetimes) > 4:
        yield f"{_MODEL}A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}."
    if ("5m", "1h") in itertools.pairwise(lifetimes):
        yield f"{_MODEL}a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"


def _reasoning(request: Request, prompt: Prompt) -> Iterator[str]:
    family, messages, thinking = prompt.family, request.get("messages", []), _thinking_config(request)
    binds = family.reasoning == "bound" and not any(
        node.get("prefix_mismatch_behavior") == "drop_block" for node in _objects(thinking)
    )
    for n, message in enumerate(messages):
        for m, block in enumerate(message["content"]):
            if "reasoningContent" not in block:
                continue
            thought, at = block["reasoningContent"].get("reasoningText"), f"{_MODEL}messages.{n}.content.{m}"
            if message["role"] == "user" or (thought and family.reasoning == "never"):
                yield "User messages cannot contain reasoning content. Remove the reasoning content and try again."
            if not thought or family.reasoning == "any":
                continue
            signature, invalid = thought.get("signature"), f"{at}: Invalid `signature` in `thinking` block"
            if signature is None and family.claude:
                yield f"{at}.thinking.signature: Field required"
            if signature == "" or (family.claude and prompt.altered(thought["text"], signature)):
                yield invalid
            if binds and (changed := prompt.rebound(signature, n)):
                yield (
                    f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                    f'`thinking.block_binding.prefix_mismatch_behavior` to "drop_block". The {changed} differs.'
                )
    # Adaptive thinking may skip a turn, and within a run of tool calls one reply that thinks is enough.
    if family.claude and thinking.get("type") == "enabled":
        n = len(messages)
        while n >= 2 and members(messages[n - 1]["content"], "toolResult"):
            n -= 2
        if not any("reasoningContent" in reply["content"][0] for reply in messages[n::2]) and messages[n:]:
            found = "tool_use" if "toolUse" in messages[n]["content"][0] else "text"
            yield (
                f"{_MODEL}messages.{n}.content.0.type: Expected 'thinking' or 'redacted_thinking', but found "
                f"'{found}'. When 'thinking' is enabled, a final 'assistant' message must start with a thinking block."
            )


def _overflow(prompt: Prompt, window: int | None) -> Iterator[str]:
    if window is None or prompt.tokens <= window:
        return
    if prompt.family.claude:
        yield f"{_MODEL}prompt is too long: {prompt.tokens} tokens > {window} maximum"
    if prompt.family.nova:
        yield (
            f"{_MODEL}Input Tokens Exceeded: Number of input tokens exceeds maximum length. "
            "Please update the input to try again."
        )
    yield "Input is too long for requested model."


def _blocks(request: Request) -> Iterator[tuple[str, Json]]:
    """Every block of every message, those inside tool results included, with its path."""
    for n, message in enumerate(request.get("messages", ())):
        for m, block in enumerate(message["content"]):
            yield f"messages.{n}.content.{m}", block
            for k, inner in enumerate(block.get("toolResult", {}).get("content", ())):
                yield f"messages.{n}.content.{m}.toolResult.content.{k}", inner


def _objects(value: Any) -> Iterator[Json]:
    """Every JSON object in `value`, at any depth."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _subschemas(schema: Any) -> Iterator[Json]:
    """Unlike `_objects`, this does not take a property named "minimum" for the keyword."""
    if isinstance(schema, list):
        for item in schema:
            yield from _subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif keyword in ("items", "prefixItems", "anyOf", "allOf", "oneOf"):
                yield from _subschemas(value)


def _without_points(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if "cachePoint" not in block]


def _repeated(values: Iterable[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]


def _extras(request: Request) -> Json:
    extras = request.get("additionalModelRequestFields")
    return extras if isinstance(extras, dict) else {}


def _thinking_config(request: Request) -> Json:
    thinking = _extras(request).get("thinking")
    return thinking if isinstance(thinking, dict) else {}


def _thinking(request: Request) -> bool:
    return _thinking_config(request).get("type") in ("enabled", "adaptive") or "reasoning_config" in _extras(request)
