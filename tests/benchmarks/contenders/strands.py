import asyncio
import copy

from strands import Agent, tool
from strands.models import BedrockModel

from ..workload import MODEL, SYSTEM, TOOLS
from . import Peer, pool_config


class Contender(Peer):
    def __init__(self, connections=None):
        self.model = BedrockModel(model_id=MODEL, boto_client_config=pool_config(connections))
        self.tools = [tool(function) for function in TOOLS]

    def agent(self):
        """An Agent holds one conversation. The model, with its client, and the tools are shared."""
        return Agent(model=self.model, tools=self.tools, system_prompt=SYSTEM, callback_handler=None)

    def run(self, prompt):
        return self.agent()(prompt).message["content"][0]["text"]

    async def arun(self, prompt):
        return (await self.agent().invoke_async(prompt)).message["content"][0]["text"]

    def stream(self, prompt):
        async def pieces():
            return [event["data"] async for event in self.agent().stream_async(prompt) if "data" in event]

        return asyncio.run(pieces())

    def with_a_child(self):
        def research(prompt: str) -> str:
            """Research an order."""
            return self.run(prompt)

        parent = copy.copy(self)
        parent.tools = [tool(research)]
        return parent.run
