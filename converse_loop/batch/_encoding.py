"""Which encoding an input file is in. A wrong guess would pay for garbled prompts, so a doubtful one is an error."""

import re
from functools import partial
from itertools import filterfalse
from pathlib import Path

from ..errors import UsageError

UNDECODED = re.compile("[\udc80-\udcff]")
"""What `surrogateescape` makes of bytes that an encoding does not have."""
_WINDOWS = ("utf-16", "cp874", "cp932", "gb18030", "cp949", "big5", *(f"cp125{n}" for n in range(9)))
_SAMPLE_BYTES = 100_000
_CONFIDENT = 0.08  # chardet gives this to a short sentence in the right code page, and less to a wrong one.


def encoding_of(path: Path, longest_line: int) -> str:
    """UTF-8 if most lines are, so that a row pasted in from elsewhere fails alone."""
    sample, others, in_utf8 = bytearray(), 0, 0
    with open(path, "rb") as file:
        for line in filterfalse(bytes.isascii, iter(partial(file.readline, longest_line), b"")):
            if UNDECODED.search(line.decode(errors="surrogateescape")):
                others += 1
                sample += line if len(sample) < _SAMPLE_BYTES else b""
            else:
                in_utf8 += 1
    if others <= in_utf8:
        return "utf-8"
    import chardet

    guess = chardet.detect(sample, max_bytes=len(sample), include_encodings=_WINDOWS, prefer_superset=True)
    name = guess["encoding"] or "cp1252"
    if in_utf8 and guess["confidence"] < 1:
        raise UsageError(f"{path} mixes UTF-8 with another encoding. Save it as UTF-8, or pass --encoding {name}.")
    if guess["confidence"] < _CONFIDENT and sample.decode(name, "replace") != sample.decode("cp1252", "replace"):
        raise UsageError(f"{path} may be in {name} or in Windows-1252. Save it as UTF-8, or name one with --encoding.")
    return name
