"""Images, documents and videos, and citations from them."""

import re
from collections.abc import Iterator

from .._families import FamilyRules
from .._request import Json, Request, members
from .common import EXTRANEOUS, MODEL, UNSUPPORTED, blocks_of, repeated

_MAX_IMAGES, _MAX_DOCUMENTS = 20, 5


def _places(request: Request, family: FamilyRules) -> Iterator[str]:
    for n, message in enumerate(request.get("messages", ())):
        content = message["content"]
        for kind in ("image", "document"):
            if members(content, kind) and message["role"] != "user":
                yield f"The {kind} block at messages.{n}.content is only allowed in a user message."
        if len(members(content, "image")) > _MAX_IMAGES:
            yield f"The number of image blocks at messages.{n}.content exceeds the limit of {_MAX_IMAGES}."
        if members(content, "document") and not members(content, "text"):
            yield "A text block must be included when using documents. Add a text block and retry your request."
        formats = {document.get("format", "pdf") for document in members(content, "document")}
        if family.claude and members(content, "toolResult") and formats - {"pdf"}:
            yield f"{MODEL}messages.{n}: A document that is not a PDF cannot be sent beside `tool_result` blocks."


def _counts(request: Request, family: FamilyRules) -> Iterator[str]:
    blocks = [block for _, block in blocks_of(request)]
    images, documents = len(members(blocks, "image")), len(members(blocks, "document"))
    if documents > _MAX_DOCUMENTS:
        yield (
            f"You can't include more than {_MAX_DOCUMENTS} documents in a request. "
            "Reduce the number of documents and retry your request."
        )
    if family.claude and images > _MAX_IMAGES:
        yield f"{MODEL}too many images and documents: {images} + {documents} > {_MAX_IMAGES}"


def _sources(request: Request, family: FamilyRules) -> Iterator[str]:
    for path, block in blocks_of(request):
        for kind in block.keys() & {"image", "document", "video"}:
            yield from _source(kind, block[kind], path, family)


def _source(kind: str, file: Json, path: str, family: FamilyRules) -> Iterator[str]:
    source = file["source"]
    size, in_result = len(source.get("bytes", b"")), "toolResult" in path
    if (kind == "video" and family.claude) or (in_result and kind not in family.result_media):
        yield (
            f"This model doesn't support the {kind} content block that you provided. "
            "Update the content block and try again."
        )
    if "s3Location" in source and family.claude and kind == "image":
        yield UNSUPPORTED.format("s3Uri")
    if "s3Location" in source and family.claude and not in_result:
        yield f"{MODEL}{path}.{kind}.source.type: Field required"
    if "s3Location" in source and family.nova == 2 and in_result and kind != "image":
        yield EXTRANEOUS.format("#/" + "/".join(path.split(".")[:4]), "toolResult")
    if kind == "image" and (encoded := -(-size // 3) * 4) > 5 * 2**20:
        yield f"{MODEL}{path}.image.source.base64: image exceeds 5 MB maximum: {encoded} bytes > 5242880 bytes"
    if kind == "document" and size > 4.5 * 2**20 and file.get("format") not in family.large_documents:
        yield f"The document at {path} exceeds the maximum size of 4.5 MB."


def _names(request: Request, family: FamilyRules) -> Iterator[str]:
    names = [block["document"]["name"] for _, block in blocks_of(request) if "document" in block]
    if any(re.search(r"[^\w\s()\[\]-]|\s\s", name, re.ASCII) for name in names):
        yield (
            "The document file name can only contain alphanumeric characters, whitespace characters, hyphens, "
            "parentheses, and square brackets. The name can't contain more than one consecutive whitespace character. "
            "Check that the file name conforms to these restrictions and retry your request."
        )
    if repeated(names):
        yield "Messages can't contain duplicate document names. Rename the document and retry your request."


def _citations(request: Request, family: FamilyRules) -> Iterator[str]:
    for path, block in blocks_of(request):
        if not block.get("document", {}).get("citations", {}).get("enabled"):
            continue
        if not family.citations:
            yield "This model doesn't support citations."
        if "toolResult" in path:
            yield "Citations are not supported in tool result documents."
        if "textFormat" in request.get("outputConfig", {}):
            yield (
                f"{MODEL}Citations cannot be enabled when output format is set. "
                "Please disable citations on uploaded document blocks."
            )


RULES = (_places, _counts, _sources, _names, _citations)
