"""What we believe of each model on the word of a report, each as a request that would prove us wrong."""

import io
import json
import struct
import zipfile
import zlib
from dataclasses import dataclass

from tests.helpers import assistant, user

SONNET, HAIKU, OPUS = (f"us.anthropic.claude-{tier}-5-5" for tier in ("sonnet", "haiku", "opus"))
SONNET_4, SONNET_4_6 = "us.anthropic.claude-sonnet-4-20250514-v1:0", "us.anthropic.claude-sonnet-4-6"
HAIKU_4_5 = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA, NOVA_2, ERGO = "us.amazon.nova-pro-v1:0", "us.amazon.nova-2-lite-v1:0", "us.amazon.ergo-1.0"
LLAMA, R1 = "us.meta.llama4-maverick-17b-instruct-v1:0", "us.deepseek.r1-v1:0"
PIXTRAL, MIXTRAL = "us.mistral.pixtral-large-2502-v1:0", "mistral.mixtral-8x7b-instruct-v0:1"
GPT, GPT_OSS, GROK = "us.openai.gpt-5.6-sol", "openai.gpt-oss-120b-1:0", "us.xai.grok-4"
QWEN, KIMI, GLM = "qwen.qwen3-32b-v1:0", "moonshotai.kimi-k2.5", "zai.glm-5"
DEEPSEEK, MINISTRAL, MISTRAL_3 = (
    "deepseek.v3.2",
    "mistral.ministral-3-8b-instruct",
    "mistral.mistral-large-3-675b-instruct",
)
MINIMAX, GEMMA, NEMOTRON = "minimax.minimax-m2", "google.gemma-3-12b-it", "nvidia.nemotron-nano-9b-v2"
NO_STOPS = (GPT, GPT_OSS, GROK, QWEN, KIMI, GLM, DEEPSEEK, MISTRAL_3, MINISTRAL, MINIMAX, GEMMA, NEMOTRON)
WRITER = "us.writer.palmyra-x5-v1:0"
POINT, HOUR = {"cachePoint": {"type": "default"}}, {"cachePoint": {"type": "default", "ttl": "1h"}}
HELLO = user("Say OK.")


@dataclass(frozen=True)
class Fact:
    model: str
    subject: str
    request: dict
    refusal: str | None
    """A pattern for the words that the request is refused with. None means that it is accepted."""
    stream: bool = False

    @property
    def claim(self):
        return f"{'takes' if self.refusal is None else 'refuses'} {self.subject}"


def takes(model, subject, *messages, **fields):
    return refuses(model, subject, None, *messages, **fields)


def refuses(model, subject, words, *messages, stream=False, **fields):
    request = {"modelId": model, "messages": list(messages) or [HELLO], "inferenceConfig": {"maxTokens": 64}}
    return Fact(model, subject, request | fields, words, stream)


def extra(**fields):
    return {"additionalModelRequestFields": fields}


def settings(**config):
    return {"inferenceConfig": {"maxTokens": 64, **config}}


def tools(choice=None, **properties):
    spec = {"name": "look", "inputSchema": {"json": {"type": "object", "properties": properties}}}
    return {"toolConfig": {"tools": [{"toolSpec": spec}], **({"toolChoice": {choice: {}}} if choice else {})}}


def tool_turn(*beside, id="call00001", content=({"text": "Pears."},), **fields):
    """A prompt, a call and its result."""
    result = {"toolResult": {"toolUseId": id, "content": list(content), **fields}}
    return user("Look."), assistant({"toolUse": {"toolUseId": id, "name": "look", "input": {}}}), user(result, *beside)


def native(optional=0):
    properties = {f"field{n}": {"type": "string"} for n in range(optional + 1)}
    schema = {"type": "object", "properties": properties, "required": ["field0"], "additionalProperties": False}
    structure = {"jsonSchema": {"name": "answer", "schema": json.dumps(schema)}}
    return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}


def document(number=0, *, cited=False):
    fields = (
        {"source": {"text": "Pears."}, "citations": {"enabled": True}} if cited else {"source": {"bytes": b"Pears."}}
    )
    return {"document": {"name": f"note {number}", "format": "txt", **fields}}


def image():
    """A black square."""
    chunks = [b"IHDR" + struct.pack(">IIB4x", 32, 32, 8), b"IDAT" + zlib.compress(bytes(33 * 32)), b"IEND"]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return {"image": {"format": "png", "source": {"bytes": b"\x89PNG\r\n\x1a\n" + body}}}


def pdf(padding):
    """One blank page, whose content is this many spaces."""
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R>>",
        b"<</Length %d>>\nstream\n%s\nendstream" % (padding, b" " * padding),
    ]
    data, table = b"%PDF-1.4\n", b"xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    data += table + b"trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(data)
    return {"document": {"name": "blank", "format": "pdf", "source": {"bytes": data}}}


def docx(padding):
    """One word, followed by this many spaces of XML."""
    space, office = "http://schemas.openxmlformats.org", "application/vnd.openxmlformats"
    files = {
        "[Content_Types].xml": (
            f'<Types xmlns="{space}/package/2006/content-types">'
            f'<Default Extension="rels" ContentType="{office}-package.relationships+xml"/><Override '
            f'PartName="/word/document.xml" ContentType="{office}-officedocument.wordprocessingml.document.main+xml"/>'
            "</Types>"
        ),
        "_rels/.rels": (
            f'<Relationships xmlns="{space}/package/2006/relationships"><Relationship Id="a" '
            f'Target="word/document.xml" Type="{space}/officeDocument/2006/relationships/officeDocument"/>'
            "</Relationships>"
        ),
        "word/document.xml": (
            f'<document xmlns="{space}/wordprocessingml/2006/main"><body><p><r><t>Pears.</t></r></p>'
            f"{' ' * padding}</body></document>"
        ),
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return {"document": {"name": "word", "format": "docx", "source": {"bytes": data.getvalue()}}}


def adaptive(effort):
    return extra(thinking={"type": "adaptive"}, output_config={"effort": effort})


def editor(name):
    return extra(tools=[{"type": "text_editor_20250728", "name": name}]) | tools()


NOVA_HIGH = extra(reasoningConfig={"type": "enabled", "maxReasoningEffort": "high"})
BUDGET = extra(thinking={"type": "enabled", "budget_tokens": 1024}) | settings(maxTokens=1100)
IN_PIECES = "fine-grained-tool-streaming-2025-05-14"
TOOL_SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
COMPACTION = {"anthropic_beta": ["compact-2026-01-12"], "context_management": {"edits": [{"type": "compact_20260112"}]}}
LARGE_PDF = pdf(padding=5_000_000)
SYSTEM = {"text": "Be brief."}
EXCHANGE = (user("Look.", *[image()] * 11), assistant("Seen."))

FACTS = [
    # Thinking
    refuses(SONNET, "thinking `disabled`", "thinking", **extra(thinking={"type": "disabled"})),
    takes(SONNET, "thinking `between_tools`", **extra(thinking={"type": "between_tools"})),
    takes(HAIKU, "thinking `disabled`", **extra(thinking={"type": "disabled"})),
    refuses(OPUS, "thinking `disabled`", "thinking", **extra(thinking={"type": "disabled"})),
    takes(OPUS, "an effort alone", **extra(output_config={"effort": "low"})),
    refuses(SONNET, "a thinking budget", "thinking", **BUDGET),
    takes(SONNET, "the effort `xhigh`", **adaptive("xhigh")),
    refuses(SONNET_4_6, "the effort `xhigh`", "effort", **adaptive("xhigh")),
    takes(SONNET_4_6, "the effort `max`", **adaptive("max")),
    refuses(NOVA_2, "maxTokens at high effort", "must be unset", **NOVA_HIGH),
    takes(NOVA_2, "high effort with no maxTokens", inferenceConfig={}, **NOVA_HIGH),
    *(takes(model, "`reasoning.effort`", **extra(reasoning={"effort": "low"})) for model in (GPT, GROK)),
    refuses(
        LLAMA,
        "reasoning that is sent back",
        "reasoning content",
        *(HELLO, assistant({"reasoningContent": {"reasoningText": {"text": "Hm."}}}, "OK."), HELLO),
    ),
    takes(GPT, "the effort `none`", **extra(reasoning={"effort": "none"})),
    refuses(GPT_OSS, "the effort `none`", "effort|none", **extra(reasoning_effort="none")),
    *(takes(QWEN, f"the effort `{effort}`", **extra(reasoning_config=effort)) for effort in ("none", "low")),
    *(
        takes(model, f"the effort `{effort}`", **extra(reasoning_effort=effort))
        for model in (GLM, DEEPSEEK)
        for effort in ("none", "high")
    ),
    # Settings
    *(refuses(model, "a temperature", "temperature", **settings(temperature=0.5)) for model in (SONNET, GPT, ERGO)),
    refuses(HAIKU_4_5, "both samplers", "both", **settings(temperature=0.5, topP=0.5)),
    *(refuses(model, "stop sequences", "stop", **settings(stopSequences=["END"])) for model in NO_STOPS),
    refuses(NOVA, "maxTokens over 10,000", "10000", **settings(maxTokens=10_001)),
    refuses(SONNET, "maxTokens over 128,000", "128000", **settings(maxTokens=128_001)),
    refuses(SONNET, "the flex tier", "service tier", serviceTier={"type": "flex"}),
    *(refuses(model.removeprefix("us."), "a bare id", "inference profile") for model in (SONNET, NOVA_2, R1, LLAMA)),
    # Messages
    refuses(SONNET, "a prefill", "prefill", HELLO, assistant("OK")),
    takes(HAIKU_4_5, "a prefill", HELLO, assistant("OK")),
    refuses(NOVA, "a first message from the assistant", "must start", assistant("Hello."), HELLO),
    refuses(MIXTRAL, "a system prompt", "system messages", system=[SYSTEM]),
    # Tools
    *(refuses(model, "a forced choice", "tool_?choice", **tools("any")) for model in (SONNET, LLAMA, GPT_OSS, QWEN)),
    *(takes(model, "a forced choice", **tools("any")) for model in (HAIKU, GPT, KIMI, GLM, ERGO)),
    refuses(HAIKU_4_5, "a forced choice while thinking", "thinking may not", **tools("any"), **BUDGET),
    takes(SONNET, "tool_choice `none`", **tools(), **extra(tool_choice={"type": "none"})),
    refuses(LLAMA, "tools in a stream", "streaming", stream=True, **tools()),
    refuses(LLAMA, "text beside a result", "same turn", *tool_turn("Go on."), **tools()),
    refuses(WRITER, "a result's status", "status", *tool_turn(status="success"), **tools()),
    refuses(PIXTRAL, "a short call id", "length of 9", *tool_turn(id="c1"), **tools()),
    refuses(SONNET, "a parameter named `a<`", "property keys", **tools(**{"a<": {"type": "string"}})),
    refuses(SONNET, "a draft 7 tuple", "2020-12", **tools(pair={"type": "array", "items": [{"type": "string"}]})),
    takes(SONNET, "the text editor", **editor("str_replace_based_edit_tool")),
    refuses(SONNET, "the text editor by its older name", "name", **editor("str_replace_editor")),
    takes(SONNET, "fine-grained tool streaming", stream=True, **tools(), **extra(anthropic_beta=[IN_PIECES])),
    refuses(SONNET, "its own tool search", "support|tool_search", **tools(), **extra(tools=[TOOL_SEARCH])),
    refuses(SONNET, "its own compaction", "support|compact", **extra(**COMPACTION)),
    # Typed answers
    *(takes(model, "native output", **native()) for model in (SONNET, HAIKU_4_5, QWEN, KIMI, GLM, ERGO)),
    refuses(NOVA_2, "native output", "outputConfig", **native()),
    takes(HAIKU_4_5, "12 optional properties in native output", **native(12)),
    refuses(HAIKU_4_5, "13 optional properties in native output", "too complex", **native(13)),
    # Media
    refuses(SONNET, "21 images in a request", "too many images", *EXCHANGE, user("Look.", *[image()] * 10)),
    refuses(
        SONNET,
        "6 documents in a request",
        "5 documents",
        *(user("Read.", *map(document, range(5))), assistant("Read."), user("Read.", document(5))),
    ),
    refuses(SONNET, "a text document beside a result", "tool_result", *tool_turn("Read.", document()), **tools()),
    refuses(SONNET, "citations in a result", "citations", *tool_turn(content=[document(cited=True)]), **tools()),
    refuses(HAIKU_4_5, "citations with native output", "citations", user("Read.", document(cited=True)), **native()),
    refuses(NOVA, "citations", "citations", user("Read.", document(cited=True))),
    *(takes(model, "a PDF of 5 MB", user("Read.", LARGE_PDF)) for model in (SONNET, SONNET_4, NOVA)),
    takes(NOVA, "a DOCX of 5 MB", user("Read.", docx(padding=5_000_000))),
    refuses(LLAMA, "a PDF of 5 MB", "size", user("Read.", LARGE_PDF)),
    refuses(QWEN, "an image in a result", "image", *tool_turn(content=[image()]), **tools()),
    # Caching
    takes(SONNET, "an hour-long cache point", system=[SYSTEM, HOUR]),
    *(refuses(model, "an hour-long cache point", "ttl", system=[SYSTEM, HOUR]) for model in (SONNET_4, NOVA)),
    refuses(SONNET, "an hour-long point after a shorter one", "ttl", user("Hi.", HOUR), system=[SYSTEM, POINT]),
    refuses(SONNET, "five cache points", "maximum of 4", user(*["Hi.", POINT] * 5)),
    refuses(SONNET, "a cache point after a text document", "cache", user("Read.", document(), POINT)),
    refuses(NOVA, "a cache point after a result", "cachePoint", *tool_turn(POINT), **tools()),
    takes(NOVA, "a cache point in a message", user("Say OK.", POINT)),
    refuses(ERGO, "a cache point in a message", "cachePoint", user("Say OK.", POINT)),
    refuses(LLAMA, "cache points", "prompt caching", system=[SYSTEM, POINT]),
]
