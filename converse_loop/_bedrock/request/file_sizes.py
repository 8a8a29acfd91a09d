"""How large one image or document may be for a family."""

from typing import Any

from ..._messages.media import MAX_BYTES, max_bytes
from ..._messages.parts import Part
from ...errors import UsageError
from ..families import Family


def largest_file(family: Family, kind: str, file_format: Any) -> int | None:
    """The most bytes in one file of this kind and format, or None where there is no limit."""
    if kind not in MAX_BYTES:
        return None
    return max_bytes(kind, file_format) if file_format in family.large_documents else MAX_BYTES[kind]


def check_document_sizes(parts: list[Part], model: str, family: Family) -> None:
    for document in (part["document"] for part in parts if "document" in part):
        size, limit = len(document.get("source", {}).get("bytes", b"")), MAX_BYTES["document"]
        if size > limit and document.get("format") not in family.large_documents:
            raise UsageError(
                f"A document has {size:,} bytes, and {model} takes {limit:,}. Split it, or use a model that takes "
                "more: Claude 4 and later for a PDF, or Nova for a PDF or DOCX."
            )
