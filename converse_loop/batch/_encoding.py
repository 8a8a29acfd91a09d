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
_TIED, _AHEAD = 1.5, 3  # chardet's confidence in its best guess, as a multiple of that in Windows-1252.
_SOME_EVIDENCE = 0.1


def encoding_of(path: Path, longest_line: int) -> str:
    """UTF-8 if most lines are, so that a row pasted in from elsewhere fails alone."""
    sample, seen, others, in_utf8 = bytearray(), set[bytes](), 0, 0
    with open(path, "rb") as file:
        for line in filterfalse(bytes.isascii, iter(partial(file.readline, longest_line), b"")):
            if not UNDECODED.search(line.decode(errors="surrogateescape")):
                in_utf8 += 1
                continue
            others += 1
            if len(sample) < _SAMPLE_BYTES and (new := set(re.findall(rb"[\x80-\xff]+.?", line)) - seen):
                sample += line
                seen |= new
    if others <= in_utf8:
        return "utf-8"
    import chardet

    found = chardet.detect_all(sample, True, max_bytes=len(sample), include_encodings=_WINDOWS, prefer_superset=True)
    scores = {guess["encoding"] or "cp1252": guess["confidence"] for guess in found}
    name, best = next(iter(scores.items()))
    as_western = sample.decode("cp1252", "replace")
    western = max((scores[other] for other in scores if sample.decode(other, "replace") == as_western), default=0)
    if in_utf8 and best < 1:
        raise UsageError(f"{path} mixes UTF-8 with another encoding. Save it as UTF-8, or pass --encoding {name}.")
    if best <= _TIED * western:
        return "Windows-1252"
    if best < max(_AHEAD * western, _SOME_EVIDENCE):
        raise UsageError(f"{path} may be in {name} or in Windows-1252. Save it as UTF-8, or name one with --encoding.")
    return name
