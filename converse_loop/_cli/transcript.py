"""A message's parts, as lines of a transcript."""

from .._messages.json import compact
from .._messages.parts import Part, part_text


def part_in_words(role: str, part: Part) -> str:
    match part:
        case {"text": text}:
            return f"{role}: {text}"
        case {"citationsContent": _}:
            return f"{role}: {part_text(part)}"
        case {"toolUse": use}:
            return f"{role} calls {use['name']} {compact(use['input'])}"
        case {"toolResult": result}:
            speaker = "tool error" if result.get("status") == "error" else "tool"
            return "\n".join(part_in_words(speaker, block) for block in result["content"])
        case {"json": value}:
            return f"{role}: {compact(value)}"
        case {"reasoningContent": {"reasoningText": {"text": text}}}:
            return f"{role} thinks: {text}"
        case {"document": {"name": name, "format": kind}}:
            return f"{role}: [{name}.{kind}]"
    return f"{role}: [{', '.join(part)}]"
