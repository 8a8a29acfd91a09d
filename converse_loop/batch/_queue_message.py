"""A row as a message on a queue."""

import json
from base64 import b64decode
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._messages.json import base64_text, plain
from ..errors import UsageError
from ._attachments import Attachment
from ._ledger import Choice
from ._row import Row

VERSION = 2


class RowMessage(NamedTuple):
    batch: str
    row: Row
    approvals: Mapping[str, Any]
    choice: Choice


def is_row_message(body: str) -> bool:
    """Whether `send` wrote this, in any release."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys() >= {"format", "batch", "key"}


def write_message(message: RowMessage) -> str:
    """Attachments go in the message, so a worker reads no file and no bucket on a sender's word."""
    row = message.row
    fields = {
        "format": VERSION,
        "batch": message.batch,
        "id": row.id,
        "has_id": row.has_id,
        "line": row.line,
        "prompt": row.prompt,
        "columns": plain(row.columns),
        "files": [{"name": file.name, "data": base64_text(file.read())} for file in row.files],
        "fingerprint": row.fingerprint,
        "shares_prompt": row.shares_prompt,
        "key": row.key,
        "cells_key": row.cells_key,
        "approvals": message.approvals,
        "keep_done": message.choice.keep_done,
        "rerun": message.choice.rerun,
    }
    return json.dumps(fields)


def read_message(body: str) -> RowMessage:
    fields = json.loads(body)
    if fields["format"] > VERSION:
        raise UsageError(f"This message has format {fields['format']}. Upgrade converse-loop in the worker.")
    if fields["format"] == 1:
        row = Row(fields["id"], fields["prompt"], fields["line"], key=fields["key"])
        return RowMessage(fields["batch"], row, fields["approvals"], Choice())
    row = Row(
        id=fields["id"],
        has_id=fields["has_id"],
        line=fields["line"],
        prompt=fields["prompt"],
        columns=fields["columns"],
        files=tuple(Attachment(file["name"], "", 0, b64decode(file["data"])) for file in fields["files"]),
        fingerprint=fields["fingerprint"],
        shares_prompt=fields["shares_prompt"],
        key=fields["key"],
        cells_key=fields["cells_key"],
    )
    return RowMessage(fields["batch"], row, fields["approvals"], Choice(fields["keep_done"], fields["rerun"]))
