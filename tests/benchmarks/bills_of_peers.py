"""The frameworks as contenders for `bills`. With `caching`, each has its own caching on, at its default lifetime."""

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, ToolSearchMiddleware
from langchain_aws import ChatBedrockConverse
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware
from langchain_core.messages import SystemMessage
from langchain_core.tools import StructuredTool
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import Tool as PydanticTool
from pydantic_ai import UsageLimits
from pydantic_ai.capabilities import Caching, ToolSearch
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider
from strands import Agent as StrandsAgent
from strands import tool
from strands.agent.conversation_manager import NullConversationManager, SummarizingConversationManager
from strands.models import BedrockModel, CacheConfig
from strands.tools.tools import PythonAgentTool

from converse_loop.testing import call

from .bills_replayed import Agent
from .workload import MODEL


def strands(client, conversation, caching):
    options = {"cache_config": CacheConfig()} if caching else {}
    model = BedrockModel(model_id=MODEL, streaming=False, **options)
    model.client = client
    return StrandsAgent(
        model=model,
        tools=[tool(function) for function in conversation.tools],
        system_prompt=conversation.system,
        callback_handler=None,
        # By default it forgets all but the last 40 messages, and would be holding another conversation.
        conversation_manager=NullConversationManager(),
    )


def pydantic_ai(client, conversation, caching):
    model = BedrockConverseModel(MODEL, provider=BedrockProvider(bedrock_client=client))
    settings = {"bedrock_cache_instructions": caching, "bedrock_cache_messages": caching}
    agent = PydanticAgent(model, instructions=conversation.system, tools=conversation.tools, model_settings=settings)
    history = []
    return lambda prompt: history.extend(agent.run_sync(prompt, message_history=history).new_messages())


def langchain(client, conversation, caching):
    middleware = [BedrockPromptCachingMiddleware()] if caching else []
    model = ChatBedrockConverse(model=MODEL, client=client)
    agent = create_agent(model, conversation.tools, system_prompt=conversation.system, middleware=middleware)
    history = []

    def ask(prompt):
        history[:] = agent.invoke({"messages": [*history, {"role": "user", "content": prompt}]})["messages"]

    return ask


# For `bills_replayed`. With `best`, each also has its tool search and its summaries on, where it has them.


def replayed_strands(client, workload, run_tool, best):
    """It has no tool search."""

    def answer(use, **_):
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": run_tool()}]}

    options = {"cache_config": CacheConfig()} if best else {}
    if best and workload.is_long:  # Its summaries come at a share of the window, which is set to match our budget.
        options["context_window_limit"] = 200_000
    model = BedrockModel(model_id=MODEL, streaming=False, **options)
    model.client = client
    tools = [PythonAgentTool(spec["name"], spec, answer) for spec in workload.tools]

    def begin(system):
        blocks, manager = [{"text": block} for block in system], NullConversationManager() if best else None
        if best and len(blocks) > 1:
            blocks.insert(1, {"cachePoint": {"type": "default"}})
        if best and workload.is_long:
            manager = SummarizingConversationManager(0.75, 4, proactive_compression={"compression_threshold": 0.5})
        return StrandsAgent(
            model=model, tools=tools, system_prompt=blocks or None, callback_handler=None, conversation_manager=manager
        )

    return Agent(begin)


def replayed_pydantic_ai(client, workload, run_tool, best):
    """It ships no summaries for Bedrock. Instructions that come from a function go after its cache point."""
    model = BedrockConverseModel(MODEL, provider=BedrockProvider(bedrock_client=client))
    searches = best and workload.is_searched
    tools = [
        PydanticTool.from_schema(run_tool, spec["name"], spec["description"], spec["inputSchema"]["json"])
        for spec in workload.tools
    ]
    capabilities = [*([Caching()] if best else []), *([ToolSearch(tools="all")] if searches else [])]

    def begin(system):
        instructions = [*system[:1], *((lambda: system[1]) for _ in system[1:])]
        agent, history = PydanticAgent(model, instructions=instructions, tools=tools, capabilities=capabilities), []
        limits = UsageLimits(request_limit=None)
        return lambda prompt: history.extend(
            agent.run_sync(prompt, message_history=history, usage_limits=limits).new_messages()
        )

    return Agent(begin, (lambda query: call("search_tools", queries=[query])) if searches else None)


def replayed_langchain(client, workload, run_tool, best):
    """Its search is in the mode "dispatch", which keeps the list of tools as it is, and so keeps the cache."""
    model = ChatBedrockConverse(model=MODEL, client=client)
    searches = best and workload.is_searched
    tools = [
        StructuredTool(
            name=spec["name"],
            description=spec["description"],
            args_schema=spec["inputSchema"]["json"],
            func=lambda **_: run_tool(),
        )
        for spec in workload.tools
    ]
    middleware = [ToolSearchMiddleware(searchable_tools=tools, loading="dispatch")] if searches else []
    if best and workload.is_long:  # By default its summary would read only the last 4,000 tokens of what it replaces.
        sizes = {"trigger": ("tokens", 100_000), "keep": ("tokens", 20_000), "trim_tokens_to_summarize": None}
        middleware.append(SummarizationMiddleware(model, **sizes))
    if best:
        middleware.append(BedrockPromptCachingMiddleware())

    def begin(system):
        blocks = [{"type": "text", "text": block} for block in system]
        if best and len(blocks) > 1:
            blocks.insert(1, ChatBedrockConverse.create_cache_point())
        agent = create_agent(
            model, tools, system_prompt=SystemMessage(blocks) if blocks else None, middleware=middleware
        )
        history = []

        def ask(prompt):
            messages = [*history, {"role": "user", "content": prompt}]
            history[:] = agent.invoke({"messages": messages}, {"recursion_limit": 10_000})["messages"]

        return ask

    if not searches:
        return Agent(begin)
    return Agent(
        begin,
        lambda query: call("tool_search", query=query),
        lambda name, input: call("call_tool", {"name": name, "arguments": input}),
    )
