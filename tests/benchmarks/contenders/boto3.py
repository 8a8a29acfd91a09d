"""The loop that people write by hand, with no validation, retries of its own or caching."""

import boto3

from ..workload import MODEL, SYSTEM, TOOLS
from . import Peer, pool_config

FUNCTIONS = {function.__name__: function for function in TOOLS}
JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}


def spec(function):
    properties = {
        name: {"type": JSON_TYPES[kind]} for name, kind in function.__annotations__.items() if name != "return"
    }
    schema = {"type": "object", "properties": properties, "required": ["order_id"]}
    return {"toolSpec": {"name": function.__name__, "description": function.__doc__, "inputSchema": {"json": schema}}}


def result(call):
    content = [{"text": FUNCTIONS[call["name"]](**call["input"])}]
    return {"toolResult": {"toolUseId": call["toolUseId"], "content": content}}


class Contender(Peer):
    def __init__(self, connections=None):
        self.client = boto3.client("bedrock-runtime", config=pool_config(connections))
        self.request = {"modelId": MODEL, "system": [{"text": SYSTEM}], "toolConfig": {"tools": list(map(spec, TOOLS))}}

    def run(self, prompt):
        messages = [{"role": "user", "content": [{"text": prompt}]}]
        while True:
            response = self.client.converse(messages=messages, **self.request)
            messages.append(response["output"]["message"])
            parts = messages[-1]["content"]
            if response["stopReason"] != "tool_use":
                return parts[0]["text"]
            messages.append({"role": "user", "content": [result(p["toolUse"]) for p in parts if "toolUse" in p]})

    async def arun(self, prompt):
        import asyncio

        return await asyncio.to_thread(self.run, prompt)

    def stream(self, prompt):
        """Text only: the streaming case makes no calls."""
        messages = [{"role": "user", "content": [{"text": prompt}]}]
        events = self.client.converse_stream(messages=messages, **self.request)["stream"]
        return [event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event]
