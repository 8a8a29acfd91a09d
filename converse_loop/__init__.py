"""Tool use on Amazon Bedrock's Converse API."""

from . import errors, events
from ._core.approvals import Approvals, Approve, Deny
from ._course import (
    Conversation,
    add_assistant_message,
    add_user_message,
    chat,
    run_conversation,
    run_tool,
    run_tools,
    text_from_message,
)
from ._loop import Loop
from ._messages.media import Content, document, image
from ._messages.parts import Message, Part, Reply
from ._options import (
    AfterTool,
    BeforeTool,
    ChatOptions,
    ConversationOptions,
    LoopOptions,
    ModelOptions,
    ReplaceOptions,
    RunOptions,
    System,
    TextHook,
)
from ._result import Result
from ._streams import AsyncStream, Stream
from ._tools.clock import get_current_datetime, get_current_datetime_schema
from ._tools.context import ToolContext
from ._tools.declare import tool
from ._tools.toolbox import TOOLS, ToolRegistry, Tools
from .errors import (
    ContextOverflow,
    ConverseLoopError,
    Defer,
    InvalidOutput,
    LimitExceeded,
    MaxTurnsExceeded,
    ToolError,
)
from .events import Event, ToolCall
from .sessions import SessionStore

__version__ = "0.3.0"

__all__ = [
    "TOOLS",
    "AfterTool",
    "Approvals",
    "Approve",
    "AsyncStream",
    "BeforeTool",
    "ChatOptions",
    "Content",
    "ContextOverflow",
    "Conversation",
    "ConversationOptions",
    "ConverseLoopError",
    "Defer",
    "Deny",
    "Event",
    "InvalidOutput",
    "LimitExceeded",
    "Loop",
    "LoopOptions",
    "MaxTurnsExceeded",
    "Message",
    "ModelOptions",
    "Part",
    "ReplaceOptions",
    "Reply",
    "Result",
    "RunOptions",
    "SessionStore",
    "Stream",
    "System",
    "TextHook",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolRegistry",
    "Tools",
    "add_assistant_message",
    "add_user_message",
    "chat",
    "document",
    "errors",
    "events",
    "get_current_datetime",
    "get_current_datetime_schema",
    "image",
    "run_conversation",
    "run_tool",
    "run_tools",
    "text_from_message",
    "tool",
]
