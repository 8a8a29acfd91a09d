"""Finding the frames in the bytes of an event stream.

botocore's `EventStreamBuffer` does this too, but parses the very same headers anew for every word of a reply.
"""

import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias
from zlib import crc32

Frame: TypeAlias = tuple[Mapping[str, Any], bytes]
"""The headers and the payload."""

_PRELUDE = struct.Struct("!III")  # The size of the whole frame, the size of its headers, and a checksum of those two.
_CHECKSUM = 4
_MAX_HEADERS, _MAX_PAYLOAD = 128 * 2**10, 24 * 2**20  # These are the format's own limits.


class DamagedFrame(Exception):
    """The bytes are no frame of an event stream."""


def take_frames(data: bytearray) -> Iterator[Frame]:
    """Remove each whole frame from the start of `data`. The beginning of a frame stays there, to be added to."""
    while len(data) >= _PRELUDE.size:
        size, headers_size, checksum = _PRELUDE.unpack_from(data)
        headers_end = _PRELUDE.size + headers_size
        is_legal = headers_size <= _MAX_HEADERS and 0 <= size - headers_end - _CHECKSUM <= _MAX_PAYLOAD
        if not is_legal or checksum != crc32(data[: _PRELUDE.size - _CHECKSUM]):
            raise DamagedFrame("A frame's sizes are wrong.")
        if len(data) < size:
            return
        frame = bytes(data[: size - _CHECKSUM])
        if crc32(frame).to_bytes(_CHECKSUM) != data[size - _CHECKSUM : size]:
            raise DamagedFrame("A frame's checksum is wrong.")
        del data[:size]
        yield _headers(frame[_PRELUDE.size : headers_end]), frame[headers_end:]


@lru_cache(16)
def _headers(data: bytes) -> Mapping[str, Any]:
    from botocore.eventstream import EventStreamHeaderParser, ParserError

    try:
        headers: Mapping[str, Any] = EventStreamHeaderParser().parse(data)
    except (ParserError, struct.error, KeyError, UnicodeDecodeError) as error:
        raise DamagedFrame("A frame's headers are wrong.") from error
    return headers
