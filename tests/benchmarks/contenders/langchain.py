import copy

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_aws import ChatBedrockConverse

from ..workload import MODEL, SYSTEM, TOOLS
from . import Peer, pool_config


def question(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


class Contender(Peer):
    def __init__(self, connections=None):
        model = ChatBedrockConverse(model=MODEL, config=pool_config(connections))
        self.agent = create_agent(model, [tool(function) for function in TOOLS], system_prompt=SYSTEM)

    def run(self, prompt):
        return self.agent.invoke(question(prompt))["messages"][-1].text

    async def arun(self, prompt):
        return (await self.agent.ainvoke(question(prompt)))["messages"][-1].text

    def stream(self, prompt):
        chunks = self.agent.stream(question(prompt), stream_mode="messages")
        return [text for chunk, _ in chunks if (text := chunk.text)]

    def with_a_child(self):
        def research(prompt: str) -> str:
            """Research an order."""
            return self.run(prompt)

        parent = copy.copy(self)
        parent.agent = create_agent(ChatBedrockConverse(model=MODEL), [tool(research)], system_prompt=SYSTEM)
        return parent.run
