"""Reading an AG-UI request, which repeats every earlier message and file, in bounded memory."""

import re
from collections import deque
from collections.abc import AsyncIterator

from ag_ui.core import RunAgentInput
from pydantic import ValidationError

from ..._messages.json import plain
from ..._serving.body import parse_object
from ..._serving.http import too_large
from ...errors import UsageError

MAX_KEPT_BYTES = 32 * 1024 * 1024
MAX_BYTES = 1024 * 1024 * 1024
LEFT_OUT = "(left out)"
"""Stands for a file's data. It is not base64."""
_FILE_START = re.compile(rb'"value"\s{0,8}:\s{0,8}"(?=[A-Za-z0-9+/]{256})')
_FILE_DATA = re.compile(rb"[A-Za-z0-9+/=]*")
_LOOKAHEAD = 300  # More than any match of _FILE_START needs.


async def read(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """The body. Past `limit`, the data of its earliest files is left out, since those have been heard before."""
    pieces, files = [bytearray()], deque[bytearray]()  # Text and files' data take turns in `pieces`.
    unsorted, total, kept = b"", 0, 0
    async for chunk in chunks:
        total, kept = total + len(chunk), kept + len(chunk)
        unsorted = _sort(unsorted + chunk, pieces, files)
        while kept > limit and files and files[0] is not pieces[-1]:
            earliest = files.popleft()
            kept -= len(earliest) - len(LEFT_OUT)
            earliest[:] = LEFT_OUT.encode()
        if kept > limit or total > max(limit, MAX_BYTES):
            raise too_large("The body", limit if kept > limit else MAX_BYTES)
    return b"".join([*pieces, unsorted])


def _sort(data: bytes, pieces: list[bytearray], files: deque[bytearray]) -> bytes:
    """Add data to the pieces, and give back its end if a file may be about to start there."""
    at = 0
    while True:
        if files and files[-1] is pieces[-1]:
            found = _FILE_DATA.match(data, at)
            assert found
            pieces[-1] += found[0]
            if (at := found.end()) == len(data):
                return b""
            pieces.append(bytearray())
        start = _FILE_START.search(data, at)
        end = start.end() if start else max(at, len(data) - _LOOKAHEAD)
        pieces[-1] += data[at:end]
        if not start:
            return data[end:]
        at = end
        pieces.append(bytearray())
        files.append(pieces[-1])


def parse(data: bytes) -> tuple[RunAgentInput, UsageError | None]:
    """The request, and what is wrong with it. A faulty one is only its ids, under which the client is told."""
    body = plain(parse_object(data))  # Some of it is sent back, so it must encode.
    try:
        return RunAgentInput.model_validate(body), None
    except ValidationError as error:
        first = error.errors()[0]
        fault = UsageError(f"This is not an AG-UI request. {'.'.join(map(str, first['loc']))}: {first['type']}.")
    thread, run = body.get("threadId"), body.get("runId")
    if not (isinstance(thread, str) and isinstance(run, str)):
        raise fault
    return RunAgentInput(thread_id=thread, run_id=run, messages=[]), fault
