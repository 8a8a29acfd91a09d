"""The limits on a request's media and bytes, and what to leave out to stay within them."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._messages.parts import Message, reply_end
from ..._messages.stored import StoredFile
from ..._messages.words import counted
from ...errors import ContextOverflow, UsageError
from ..families import Family
from .shrink import UNANSWERED, Cut, shorter_views
from .view import Place, View, latest_prompt, unanswered

MAX_BODY = 20_000_000
_FEW_IMAGES = 5


class TooManyFiles(UsageError):
    """A prompt has more images or documents than one request may hold."""


class File(NamedTuple):
    """An image, a document, a video or a sound in a request."""

    place: Place
    kind: str
    size: int
    sent_in: int
    """About where its message is in the request, which is how a refusal names it."""

    @property
    def position(self) -> int:
        return self.place[0]

    @property
    def from_tool(self) -> bool:
        return self.place[2] >= 0


def body_size(value: Any) -> int:
    """About how many bytes this takes as JSON."""
    if isinstance(value, str):
        return len(value) + 4 if value.isascii() else len(json.dumps(value))
    if isinstance(value, dict):
        return sum(map(body_size, value.values())) + 16 * len(value)
    if isinstance(value, list):
        return sum(map(body_size, value))
    return len(value) * 4 // 3 if isinstance(value, bytes | bytearray | StoredFile) else 8


def within_limits(messages: list[Message], view: View, family: Family, files: list[File], size: int) -> Cut | None:
    """A view with less in it, or None if a request with these files and this size breaks no limit.

    Raises if the latest prompt breaks one by itself.
    """
    if not _too_many(files, family) and size <= MAX_BODY:
        return None
    for position in unanswered(messages, view):
        own = [file for file in files if file.position == position and not file.from_tool]
        if _too_many(own, family) or sum(file.size for file in own) > MAX_BODY:
            return view.refusing([position]), (UNANSWERED,)

    spare = spare_files(messages, files)
    # Leaving a file out changes the prefix. Once that has happened it will again, so old images make room for many.
    old = _old_images(messages, spare) if view.leaves_out_files else []
    if broken := _too_many(files, family):
        kinds, count, limit = broken
        if len(going := [file for file in spare if file.kind in kinds][: count - limit]) < count - limit:
            names = " and ".join(f"{kind}s" for kind in kinds)
            raise TooManyFiles(
                f"The prompt has {count - len(going)} {names}, and this model takes {limit} in a request. "
                "Send fewer at a time, or join them."
            )
        with_room = old[: max(count - max(limit // 2, _FEW_IMAGES), 0)] if "image" in kinds else []
        return without_files(view, files, max(going, with_room, key=len))
    if spare:
        going, with_room = first_bytes(spare, size - MAX_BODY), first_bytes(old, size - MAX_BODY // 2)
        return without_files(view, files, max(going, with_room, key=len))
    if cut := next(shorter_views(messages, view), None):
        return cut
    raise ContextOverflow(
        f"The prompt takes about {size:,} bytes as a request, and Bedrock is only known to take {MAX_BODY:,}. "
        "Send fewer or smaller files at a time."
    )


def spare_files(messages: list[Message], files: list[File]) -> list[File]:
    """The files in the order in which they may go. Those of a prompt that is yet to be answered may not."""
    task, new = latest_prompt(messages), reply_end(messages)
    old, of_task, just_fetched = list[File](), list[File](), list[File]()
    for file in files:
        if file.position == task and not file.from_tool:
            of_task.append(file)
        elif file.position >= new and file.from_tool:
            just_fetched.append(file)
        else:
            old.append(file)
    return old + (of_task if task < new else []) + just_fetched[::-1]


def _old_images(messages: list[Message], files: list[File]) -> list[File]:
    """The images that the model has seen, and that the latest prompt did not bring."""
    task, new = latest_prompt(messages), reply_end(messages)
    return [file for file in files if file.kind == "image" and file.position < new and file.position != task]


def first_bytes(files: list[File], size: int) -> list[File]:
    """As many of the first files as make up this size."""
    taken = []
    for file in files:
        taken.append(file)
        if (size := size - file.size) <= 0:
            break
    return taken


def without_files(view: View, files: list[File], going: Sequence[File]) -> Cut:
    """The view that sends `files` but for `going`. Where all before some point are gone, it notes only the point."""
    places = {*view.media, *(file.place for file in going)}

    def start(from_tool: bool, current: int) -> int:
        gone = [position + 1 for position, _, block in places if (block >= 0) == from_tool]
        staying = [file.position for file in files if file.from_tool == from_tool and file.place not in places]
        return max(current, min([max(gone, default=0), *staying]))

    view = view._replace(
        result_media_from=start(True, view.result_media_from),
        prompt_media_from=start(False, view.prompt_media_from),
        media=(),
    )
    counts = Counter(file.kind for file in going)
    named = " and ".join(counted(count, kind) for kind, count in counts.items())
    return view._replace(media=tuple(sorted(filter(view.shows_media, places)))), (f"left out {named}",)


def _too_many(files: list[File], family: Family) -> tuple[tuple[str, ...], int, int] | None:
    """The first limit that is broken: the kinds that it counts, how many there are, and how many there may be."""
    if not files:
        return None
    limits = {
        ("image",): family.max_images,
        ("document",): family.max_documents,
        ("image", "document"): family.max_media,
    }
    for kinds, limit in limits.items():
        if limit is not None and (count := sum(file.kind in kinds for file in files)) > limit:
            return kinds, count, limit
    return None
