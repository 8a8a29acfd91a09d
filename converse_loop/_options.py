"""Every option of `Loop`, of a run and of the course functions, with its type and its meaning."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._bedrock.families import Effort
from ._core.approvals import Approvals
from ._tools.context import ToolContext
from ._tools.toolbox import Function, Tools
from .events import Event, ToolCall
from .sessions import SessionStore

System: TypeAlias = str | Sequence[str | Mapping[str, Any]]
BeforeTool: TypeAlias = Callable[
    [ToolCall, ToolContext[Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any] | None] | None
]
TextHook: TypeAlias = Callable[[str, ToolContext[Any]], str | Awaitable[str | None] | None]
AfterTool: TypeAlias = Callable[[ToolCall, str, ToolContext[Any]], str | Awaitable[str | None] | None]


class ModelOptions(TypedDict, total=False):
    """What shapes a request."""

    region: str | None
    """The AWS region. By default `AWS_REGION`, and then boto3's."""
    client: Any
    """A bedrock-runtime client of your own, which is never altered. Turn its retries off and raise its read timeout."""
    family: str | None
    """The model id behind an opaque ARN, for its rules and its price."""
    fallback: Any
    """What to try when the model fails: further model ids, clients, or dicts with `model`, `client` or `region`."""
    max_tokens: int | None
    """The most tokens in one reply, thinking included: 8,192 by default. It is reserved against your quota."""
    temperature: float | None
    """Not sent by default, and left out on models that refuse it."""
    stop_sequences: Sequence[str] | None
    """Text at which a reply ends."""
    tool_choice: str | Mapping[str, Any] | None
    """"auto" (the default), "any", "none", or a tool's name. Forcing holds for the first turn only."""
    thinking: bool | int | Effort | Mapping[str, Any] | None
    """True, False, an effort such as "high", a token budget, or Claude's own dict. By default the model's habit."""
    thinking_budget: int | None
    """The token budget for `thinking=True`."""
    text_editor: str | None
    """Offer this version of Anthropic's text editor tool. Its function comes from the registry."""
    cache: bool | Literal["5m", "1h"]
    """By default the prompt is cached for as long as the conversation's pauses suggest. False turns that off."""
    max_retry_wait: float
    """Seconds of waiting between retries, for one reply: 90 by default. 0 turns retries off."""
    stream_idle_timeout: float | None
    """Seconds of silence in the middle of a reply's text, after which it is asked for again: 45, or None to wait."""
    modelId: str | None
    """Converse's name for `model`."""
    inferenceConfig: Mapping[str, Any] | None
    """Converse's own field, which wins over `max_tokens`, `temperature` and `stop_sequences`."""
    toolConfig: Mapping[str, Any] | None
    """Converse's own field. Its tools are offered too."""
    outputConfig: Mapping[str, Any] | None
    """Converse's own field, for the format of the answer and the effort."""
    guardrailConfig: Mapping[str, Any] | None
    """Converse's own field, which names a guardrail."""
    promptVariables: Mapping[str, Any] | None
    """Converse's own field, for a managed prompt."""
    requestMetadata: Mapping[str, str] | None
    """Converse's own field, for the invocation logs."""
    additionalModelRequestFields: Mapping[str, Any] | None
    """Converse's own field, for what only this model takes."""
    additionalModelResponseFieldPaths: Sequence[str] | None
    """Converse's own field, for what only this model returns."""
    performanceConfig: Mapping[str, Any] | None
    """Converse's own field, for optimised latency."""
    serviceTier: Mapping[str, Any] | None
    """Converse's own field, for the priority and flex tiers."""
    projectIdentifier: str | None
    """Converse's own field, which names a Bedrock project."""


class _WhichModel(TypedDict, total=False):
    model: str | None
    """A model id, inference profile or ARN. By default `CONVERSE_LOOP_MODEL`, and then Claude Sonnet 5.5."""


class _HowToRun(TypedDict, total=False):
    system: System | None
    """The system prompt: a string, or a list of blocks."""
    max_tool_calls: int | None
    """Calls in one run: 100 by default. Further ones get error results, and then MaxToolCallsExceeded is raised."""
    tool_budget: int | None
    """Tokens of tool definitions: 20,000 by default. Past it, the model searches for tools. None offers them all."""
    max_parallel_calls: int
    """How many read-only calls run at once: 32 by default. With 1 they stay on the caller's thread where they can."""
    token_budget: int | None
    """Tokens in one run, checked before each model call. Past it, TokenBudgetExceeded is raised."""
    cost_budget: float | None
    """US dollars in one run, likewise. It needs the extra `cost`."""
    context_budget: int | None
    """Tokens in a request, past which the oldest exchanges are summarised: 100,000 by default. None turns that off."""
    max_result_chars: int | None
    """The characters of a tool's result that the model is sent: 50,000 by default. It can recall the rest."""
    before_tool: BeforeTool | None
    """Given each validated call and its context. It may return new arguments, and raising refuses the call."""
    after_tool: AfterTool | None
    """Given a call, each text of its result or error, and its context. It may return other text to use instead."""
    before_prompt: TextHook | None
    """Given each text of a new prompt, and its context. It may return other text to send and store instead."""
    after_reply: TextHook | None
    """Likewise for the text of each reply. A stream holds the text back until this has seen it."""
    error_details: bool
    """Send the model the message of every exception from a tool, and not only its type. It may hold secrets."""
    sessions: SessionStore | None
    """Where conversations are kept: SQLiteSessions, DynamoDBSessions, or a store of your own."""
    on_event: Callable[[Event], object] | None
    """Called with each event of every run."""
    registry: Mapping[str, Function] | None
    """Where the functions of schema dicts are found. By default `TOOLS`."""
    trace_content: bool
    """Record prompts, arguments and results in OpenTelemetry spans."""


class LoopOptions(ModelOptions, _HowToRun, total=False):
    """What `Loop` takes besides `model` and `output`."""

    tools: Tools
    """Functions, schema dicts, or a mapping of name to function."""
    max_turns: int | None
    """Model calls in one run: 10 by default. Past it, MaxTurnsExceeded is raised."""


class _EveryRun(TypedDict, total=False):
    approvals: Approvals | None
    """For each id in `pending`: True, False, a reason for denying the call, `Approve(...)` or `Deny(...)`."""
    timeout: float | None
    """Seconds after which the run stops, with the stop reason `deadline`. A side effect that has begun is finished."""
    context: Any
    """Handed to tools, hooks and approval predicates in their `ToolContext`, and to the output's validators."""


class RunOptions(_EveryRun, total=False):
    """What `run`, `arun`, `stream` and `astream` take."""

    session: str | None
    """The conversation to continue or begin, in the loop's `sessions`."""
    owner: str | None
    """Whose session it is. Two owners' sessions of the same name share nothing."""
    request_id: str | None
    """A repeat returns the first result, or finishes its interrupted run."""
    regenerate: bool | int
    """Take back the last answer and ask again. With a prompt, replace the last prompt, or the Nth from the end."""
    results: Mapping[str, Any] | None
    """For ids in `waiting`: a value as a tool would return it, or a ToolError."""
    if_busy: Literal["raise", "queue"]
    """With "queue", a prompt for a session that is running or waits for approval is kept, and heard in its turn."""
    metadata: Mapping[str, Any] | None
    """JSON to keep with the session, in place of what an earlier run gave."""
    on_event: Callable[[Event], object] | None
    """Called with each event of this run."""


class ReplaceOptions(LoopOptions, _WhichModel, total=False):
    """What `Loop.replace` takes besides `output`."""


class ChatOptions(ModelOptions, _WhichModel, total=False):
    """What `chat` takes."""


class ConversationOptions(ModelOptions, _HowToRun, _WhichModel, _EveryRun, total=False):
    """What `run_conversation` takes."""

    output: Any
    """A type that pydantic can validate, for a typed answer."""
