import asyncio
import copy

import boto3
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from ..workload import MAX_TURNS, MODEL, SYSTEM, TOOLS
from . import Peer, pool_config

LIMITS = UsageLimits(request_limit=MAX_TURNS)


class Contender(Peer):
    def __init__(self, connections=None):
        client = boto3.client("bedrock-runtime", config=pool_config(connections)) if connections else None
        model = BedrockConverseModel(MODEL, provider=BedrockProvider(bedrock_client=client))
        self.agent = Agent(model, instructions=SYSTEM, tools=TOOLS)

    def run(self, prompt):
        return self.agent.run_sync(prompt, usage_limits=LIMITS).output

    async def arun(self, prompt):
        return (await self.agent.run(prompt, usage_limits=LIMITS)).output

    def stream(self, prompt):
        async def pieces():
            async with self.agent.run_stream(prompt, usage_limits=LIMITS) as run:
                return [piece async for piece in run.stream_text(delta=True, debounce_by=None)]

        return asyncio.run(pieces())

    def with_a_child(self):
        async def research(prompt: str) -> str:
            """Research an order."""
            return await self.arun(prompt)

        parent = copy.copy(self)
        parent.agent = Agent(self.agent.model, instructions=SYSTEM, tools=[research])
        return parent.run
