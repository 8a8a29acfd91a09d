"""A folder or an S3 prefix of documents and images, as one record for each file."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from ..._messages.media import READABLE_SUFFIXES
from .. import _s3
from .records import Record

COLUMN = "file"
"""The one column: the file's path within the folder."""
_EXAMPLES = 3


def is_folder(place: str) -> bool:
    if not _s3.is_url(place):
        return os.path.isdir(place)
    if place.endswith("/") or not _s3.split(place)[1]:
        return True
    return _s3.head(place) is None and any(_s3.objects(f"{place}/"))


def read_folder(place: str, ignored: Collection[str], notes: list[str]) -> Iterator[Record]:
    """A record for each file, subfolders included, but for hidden files, `ignored` places and batches' own files."""
    skipped = []
    for name in _s3_names(place, ignored) if _s3.is_url(place) else _local_names(Path(place), ignored):
        path = PurePosixPath(name)
        if any(part.startswith((".", "~$")) for part in path.parts) or ".journal" in path.suffix:
            continue
        if path.suffix[1:].lower() in READABLE_SUFFIXES:
            yield Record({COLUMN: name})
        else:
            skipped.append(name)
    if skipped:
        examples = ", ".join(skipped[:_EXAMPLES])
        notes.append(f"Files that Bedrock cannot read are skipped: {len(skipped):,}, such as {examples}.")


def _s3_names(place: str, ignored: Collection[str]) -> Iterator[str]:
    prefix = place.rstrip("/") + "/"
    return (url.removeprefix(prefix) for url, _ in _s3.objects(prefix) if url not in ignored and url[-1] != "/")


def _local_names(folder: Path, ignored: Collection[str]) -> Iterator[str]:
    left_out = {Path(place).resolve() for place in ignored}
    for path in sorted(folder.rglob("*")):
        is_output = path.resolve() in left_out or path.with_name(f"{path.name}.journal").exists()
        if not (path.is_dir() or is_output):
            yield path.relative_to(folder).as_posix()
