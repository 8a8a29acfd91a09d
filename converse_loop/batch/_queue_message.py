"""A row as a message on a queue."""

import json
from base64 import b64decode
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._messages.json import base64_text, object_in, plain
from ..errors import UsageError
from . import _migration
from ._attachments import Attachment
from ._ledger import Choice
from ._row import Row, texts_of

VERSION = 3
_ROW_FIELDS = ("id", "has_id", "line", "prompt", "fingerprint", "is_copy", "key", "cells_key")


class RowMessage(NamedTuple):
    batch: str
    row: Row
    approvals: Mapping[str, Any] = {}
    results: Mapping[str, Any] = {}
    choice: Choice = Choice()
    is_named: bool = True
    """False if the batch's name is only that of its input."""


def is_row_message(body: str) -> bool:
    """Whether `send` wrote this, in any release."""
    return object_in(body).keys() >= {"format", "batch", "key"}


def write_message(message: RowMessage) -> str:
    """Attachments go in the message, so a worker reads no file and no bucket on a sender's word."""
    row, columns = message.row, plain(message.row.columns)
    fields = {
        "format": VERSION,
        "batch": message.batch,
        "is_named": message.is_named,
        **{name: getattr(row, name) for name in _ROW_FIELDS},
        "columns": columns,
        "uses": row.uses,
        "texts": None if (texts := texts_of(row.columns)) == texts_of(columns) else texts,
        "files": [{"name": file.name, "version": file.version, "data": base64_text(file.read())} for file in row.files],
        "approvals": message.approvals,
        "results": message.results,
        **vars(message.choice),
    }
    return json.dumps(fields)


def read_message(body: str) -> RowMessage:
    fields = json.loads(body)
    if fields["format"] > VERSION:
        raise UsageError(f"This message has format {fields['format']}. Upgrade converse-loop in the worker.")
    fields = _migration.message(fields)
    row = Row(
        **{name: fields[name] for name in _ROW_FIELDS},
        columns=fields["columns"],
        uses=fields["uses"],
        texts=fields["texts"],
        files=tuple(Attachment(file["name"], file["version"], 0, b64decode(file["data"])) for file in fields["files"]),
    )
    choice = Choice(fields["keep_done"], fields["rerun"], fields["run_new"])
    return RowMessage(fields["batch"], row, fields["approvals"], fields["results"], choice, fields["is_named"])
