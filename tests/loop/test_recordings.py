"""Replies that other projects recorded from the service. The recordings are not in this repository."""

import json
import re
from base64 import b64decode
from collections import defaultdict

import pytest

from converse_loop import Loop, add_assistant_message, add_user_message, chat, run_tools
from converse_loop.events import TextDelta, TurnEnd
from converse_loop.testing import raw
from tests.helpers import SHARED, user

from .support import Bedrock, find, of_type

FILES = sorted((SHARED / "recordings").glob("*.json"))
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="the third-party recordings are not beside this checkout"))


@pytest.fixture(scope="module")
def service():
    """A local Bedrock, a client for the loop, and one that sends whatever is in `body` in place of its own."""
    bedrock, body = Bedrock(), {}
    verbatim = bedrock.client()
    verbatim.meta.events.register("before-call", lambda params, **_: params.update(body))
    return bedrock, bedrock.client(), verbatim, body


def facts(parts):
    """What a list of parts says, by kind."""

    def under(kind):
        return [part[kind] for part in parts if kind in part]

    said = [part if "text" in part else part.get("citationsContent", {}).get("content") for part in parts]
    return {
        "text": "".join(find(said, "text")),
        "thought": "".join(find(under("reasoningContent"), "text")),
        "signatures": find(under("reasoningContent"), "signature"),
        "redacted": find(under("reasoningContent"), "redactedContent"),
        "citations": [citation for cited in under("citationsContent") for citation in cited["citations"]],
        "calls": under("toolUse"),
        "served": [block for result in under("toolResult") for block in result["content"]],
    }


def streamed_facts(events):
    """The same, straight from the events as botocore parses them."""
    deltas, inputs = defaultdict(list), defaultdict(str)
    for body in find(events, "contentBlockDelta"):
        ((kind, value),) = body["delta"].items()
        deltas[kind].append(value)
        inputs[body["contentBlockIndex"]] += value["input"] if kind == "toolUse" else ""
    return {
        "text": "".join(deltas["text"]),
        "thought": "".join(find(deltas["reasoningContent"], "text")),
        "signatures": find(deltas["reasoningContent"], "signature"),
        "redacted": find(deltas["reasoningContent"], "redactedContent"),
        "citations": deltas["citation"],
        "calls": [
            body["start"]["toolUse"] | {"input": json.loads(inputs[body["contentBlockIndex"]] or "{}")}
            for body in find(events, "contentBlockStart")
            if "toolUse" in body["start"]
        ],
        "served": [block for blocks in deltas["toolResult"] for block in blocks],
    }


def with_thinking_apart(facts):
    """Nova 1 writes its reasoning into the text, and Kimi leaves a tag before its answer."""
    facts = facts | {"text": facts["text"].removeprefix(" <think> ")}
    section = re.match(r"\s*<thinking>(.*?)</thinking>\s*", facts["text"], re.S)
    return facts | {"thought": section[1], "text": facts["text"][section.end() :]} if section else facts


def read_whole(model, client, response):
    answer = chat([user("Hi")], model=model, client=client)
    content = response["output"]["message"]["content"]
    assert facts(answer["parts"]) == with_thinking_apart(facts(content))
    assert answer["parts"] == content or "<think" in content[0]["text"]
    assert (answer["stop_reason"], answer["usage"]) == (response["stopReason"], response["usage"])
    assert answer["text"].replace("\n", "") == facts(answer["parts"])["text"].replace("\n", "")
    return answer["parts"]


def read_stream(model, client, response):
    parsed, events = list(response["stream"]), []
    with Loop(model, client=client, max_tokens=1000).stream("Hi") as stream:
        while not of_type(events[-1:], TurnEnd):
            events.append(next(stream))
    parts, expected = stream.result.messages[1]["content"], with_thinking_apart(streamed_facts(parsed))
    assert facts(parts) == expected
    assert "".join(delta.text for delta in of_type(events, TextDelta)) == expected["text"]
    assert [events[-1].stop_reason] == find(parsed, "stopReason")
    assert [events[-1].usage] == [metadata["usage"] for metadata in find(parsed, "metadata")]
    return parts


@pytest.mark.parametrize("path", FILES or [ABSENT], ids=lambda path: path and path.stem)
def test_every_recorded_reply_is_read_right_and_can_be_continued(service, path):
    bedrock, client, verbatim, body = service
    for exchange in json.loads(path.read_bytes())["exchanges"]:
        if exchange["status"] != 200:
            continue
        model, streamed = exchange["model_id"], "response_b64" in exchange
        bedrock.respond(
            raw(b64decode(exchange["response_b64"]) if streamed else json.dumps(exchange["response"]).encode())
        )
        body["body"] = json.dumps(exchange["request"]).encode()
        response = (verbatim.converse_stream if streamed else verbatim.converse)(modelId=model)
        request = bedrock.requests[-1]
        parts = (read_stream if streamed else read_whole)(model, client, response)

        messages = list(request.get("messages", ()))
        add_assistant_message(messages, parts)
        add_user_message(messages, run_tools(parts) or "Go on.")
        bedrock.respond("Continued.")
        fields = {name: request.get(name) for name in ("system", "toolConfig", "additionalModelRequestFields")}
        assert chat(messages, model=model, client=client, **fields)["text"] == "Continued."
        assert bedrock.take_refusals() == []
        if "claude" in model:
            assert facts(bedrock.sent()[-2]["content"])["signatures"] == facts(parts)["signatures"]
