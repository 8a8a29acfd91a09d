"""A Converse request as a request for a chat completion."""

import base64
import json
from collections.abc import Iterator

from .._request import Json, Request, members
from .faults import ForwardingFault

_SETTINGS = {"maxTokens": "max_tokens", "temperature": "temperature", "topP": "top_p", "stopSequences": "stop"}
_TEXT_DOCUMENTS = ("txt", "md", "csv", "html")
_NOT_CONTENT = {"cachePoint", "reasoningContent", "toolUse", "toolResult"}


def chat_request(request: Request, model: str) -> Json:
    body: Json = {"model": model, "stream": request.stream}
    if request.stream:
        body["stream_options"] = {"include_usage": True}
    body |= {_SETTINGS[name]: value for name, value in request.get("inferenceConfig", {}).items() if name in _SETTINGS}
    body |= _tools(request)
    system = _parts(request.get("system", []))
    if output := request.get("outputConfig", {}).get("textFormat"):
        schema = output["structure"]["jsonSchema"]["schema"]
        # A server enforces the schema without showing it to the model, and enforcing it leaves no way to call a tool.
        system.append(_text(f"Give your final answer as JSON alone, by this schema: {schema}"))
        if "tools" not in body:
            named = {"name": "answer", "schema": json.loads(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
    messages = [{"role": "system", "content": _content(system)}] if system else []
    return body | {"messages": messages + [each for turn in request.get("messages", ()) for each in _messages(turn)]}


def _tools(request: Request) -> Json:
    specs, choice = members(request.tools, "toolSpec"), request.get("toolConfig", {}).get("toolChoice", {})
    if request.get("additionalModelRequestFields", {}).get("tool_choice") == {"type": "none"}:  # Claude's own field.
        return {}
    if "tool" in choice:  # llama.cpp can't be told which tool to call, so the model is offered that one alone.
        specs = [spec for spec in specs if spec["name"] == choice["tool"]["name"]]
    functions = [
        {"name": spec["name"], "description": spec.get("description", ""), "parameters": spec["inputSchema"]["json"]}
        for spec in specs
    ]
    forced = {"tool_choice": "required"} if choice.keys() & {"any", "tool"} else {}
    return {"tools": [{"type": "function", "function": each} for each in functions], **forced} if functions else {}


def _messages(turn: Json) -> Iterator[Json]:
    """A turn's results come first, each as a message. Those hold only text, so their images go with the rest."""
    blocks, images = turn["content"], []
    for result in members(blocks, "toolResult"):
        parts = _parts(result["content"])
        images += [part for part in parts if "text" not in part]
        text = _content([part if "text" in part else _text("[An image, which follows.]") for part in parts])
        failed = "Error: " if result.get("status") == "error" else ""
        yield {"role": "tool", "tool_call_id": result["toolUseId"], "content": f"{failed}{text}"}
    parts = images + _parts(blocks)
    if calls := [_call(use) for use in members(blocks, "toolUse")]:
        yield {"role": turn["role"], "content": _content(parts), "tool_calls": calls}
    elif parts:
        yield {"role": turn["role"], "content": _content(parts)}


def _call(use: Json) -> Json:
    function = {"name": use["name"], "arguments": json.dumps(use["input"], ensure_ascii=False)}
    return {"id": use["toolUseId"], "type": "function", "function": function}


def _content(parts: list[Json]) -> str | list[Json]:
    """A string where that will do, because every chat template takes one."""
    return "\n\n".join(members(parts, "text")) if all("text" in part for part in parts) else parts


def _parts(blocks: list[Json]) -> list[Json]:
    return [_part(block) for block in blocks if not block.keys() & _NOT_CONTENT]


def _part(block: Json) -> Json:
    match block:
        case {"text": text} | {"guardContent": {"text": {"text": text}}}:
            return _text(text)
        case {"json": value}:
            return _text(json.dumps(value, ensure_ascii=False))
        case {"citationsContent": cited}:
            return _text("".join(members(cited.get("content", []), "text")))
        case {"searchResult": found}:
            return _text("\n".join([f"{found['title']} ({found['source']})", *members(found["content"], "text")]))
        case {"image": {"format": kind, "source": {"bytes": data}}}:
            url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
            return {"type": "image_url", "image_url": {"url": url}}
        case {"guardContent": {"image": _} as guarded}:
            return _part(guarded)
        case {"document": document} if (text := _document_text(document)) is not None:
            return _text(f"Document {document['name']!r}:\n{text}")
    raise ForwardingFault(
        "ValidationException",
        f"This model doesn't support the {next(iter(block))} content block that you provided. A local model takes "
        f"text, images and documents of text ({', '.join(_TEXT_DOCUMENTS)}), and none of them from S3.",
    )


def _document_text(document: Json) -> str | None:
    match document["source"]:
        case {"text": str(text)}:
            return text
        case {"content": content}:
            return "\n".join(members(content, "text"))
        case {"bytes": bytes(data)} if document.get("format") in _TEXT_DOCUMENTS:
            return data.decode(errors="replace")
    return None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
