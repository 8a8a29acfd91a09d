"""Model ids, tools and ways to read a request, for the tests of the loop."""

from converse_loop import Loop
from converse_loop.testing import LocalBedrock, error

CLAUDE = "us.anthropic.claude-sonnet-5-5"
CLAUDE_4_5 = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA = "us.amazon.nova-pro-v1:0"
NOVA_2 = "us.amazon.nova-2-lite-v1:0"
LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
R1 = "us.deepseek.r1-v1:0"
KIMI = "moonshotai.kimi-k2.5"
WRITER = "us.writer.palmyra-x5-v1:0"
OPAQUE = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/abc123"
MODELS = [
    *(CLAUDE, CLAUDE_4_5, NOVA, NOVA_2, LLAMA, R1, KIMI, WRITER, OPAQUE),
    "anthropic.claude-3-haiku-20240307-v1:0",
    "us.anthropic.claude-3-7-sonnet-20250219-v1:0",
    "us.anthropic.claude-sonnet-4-6",
    "us.anthropic.claude-opus-4-7",
    "us.anthropic.claude-sonnet-5",
    "us.anthropic.claude-haiku-5-5",
    "us.anthropic.claude-sonnet-5-6",
    "us.anthropic.claude-fable-5-2",
    "us.amazon.ergo-1.0",
    "us.mistral.pixtral-large-2502-v1:0",
    "mistral.mistral-large-3-675b-instruct",
    "mistral.ministral-3-8b-instruct",
    "mistral.mixtral-8x7b-instruct-v0:1",
    "deepseek.v3.2",
    "openai.gpt-oss-120b-1:0",
    "us.openai.gpt-5.6",
    "us.xai.grok-4",
    "qwen.qwen3-coder-480b-a35b-v1:0",
    "zai.glm-5",
    "minimax.minimax-m2",
    "nvidia.nemotron-nano-3-30b",
]

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))
PDF = b"%PDF-1.7\n" + bytes(range(128, 192))
POINT = {"cachePoint": {"type": "default"}}
PATIENCE = 20
"""Seconds after which a wait counts as a hang."""


class Bedrock(LocalBedrock):
    def loop(self, model=CLAUDE, **options):
        return Loop(model, client=self.client(), **options)

    def sent(self, number=-1):
        return without_points(self.requests[number]["messages"])

    def take_refusals(self):
        """The refusals so far, for a test that expects some."""
        refusals, self.refusals = self.refusals, []
        return refusals


class Effects(list):
    """The notes that the tool `save` was run with."""

    def save(self, note: str = "default") -> str:
        """Save a note."""
        self.append(note)
        return f"saved {note}"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def returning(value):
    def fetch():
        """Fetch the data."""
        return value

    return fetch


def use(id, name="save", /, **input):
    return {"toolUse": {"toolUseId": id, "name": name, "input": input}}


def res(id, text="ok"):
    return {"toolResult": {"toolUseId": id, "content": [{"text": text}], "status": "success"}}


def invalid(message, **options):
    return error("ValidationException", message, **options)


def without_points(messages):
    return [{**m, "content": [part for part in m["content"] if "cachePoint" not in part]} for m in messages]


def kinds(message):
    return [next(iter(part)) for part in message["content"]]


def roles(messages):
    return "".join(message["role"][0] for message in messages)


def find(value, key):
    """Every value under this key, at any depth."""
    if isinstance(value, dict):
        return [found for name, item in value.items() for found in ([item] if name == key else find(item, key))]
    return [found for item in value for found in find(item, key)] if isinstance(value, list) else []


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]
