"""What a session's inbox holds: stops, and the requests that came while the session could not take them."""

import os
from typing import NamedTuple

from .._core.request import GivenResult, OwnContext, RunRequest
from ._fields import VERSION, Json, read_ending, write_ending
from ._format import encode, read_head
from ._inbox import Inbox


class Note(NamedTuple):
    at: float
    request: RunRequest | None = None
    """A prompt, or one result. None is a stop."""
    is_behind_decision: bool = False

    @property
    def name(self) -> str:
        """A repeat of a request has the same name, so the first one stands."""
        if self.request is None:
            return f"stop/{self.at!r}"
        return f"result/{next(iter(self.request.results))}" if self.request.results else f"prompt/{self.request.key}"


class Notes:
    """Every method blocks."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def post(self, note: Note) -> Note:
        """This gives the note that stands under its name, which is an earlier one if there was any."""
        self._inbox.post(note.name, encode(_write(note)))
        standing = self._inbox.read(fresh=True).get(note.name)
        return _read(read_head(standing)) if standing else note

    def read(self, *, fresh: bool = False) -> list[Note]:
        return [_read(read_head(record)) for record in self._inbox.read(fresh).values()]

    def discard(self, notes: list[Note]) -> None:
        if notes:
            self._inbox.discard(note.name for note in notes)


def with_key(request: RunRequest) -> RunRequest:
    """A queued prompt is heard once because its key is stored with the run that hears it, so it needs one."""
    return request if request.key else request._replace(key=os.urandom(16).hex())


def _write(note: Note) -> Json:
    record: Json = {"format": VERSION, "at": note.at, "is_behind_decision": note.is_behind_decision, "request": None}
    if request := note.request:
        record["request"] = {
            "prompt": request.prompt,
            "key": request.key,
            "fingerprint": request.fingerprint,
            "metadata": request.metadata,
            "own_context": request.own_context and [request.own_context.value],
            "results": {
                call_id: [write_ending(given.ending), given.fingerprint] for call_id, given in request.results.items()
            },
        }
    return record


def _read(record: Json) -> Note:
    request = None
    if stored := record["request"]:
        results = stored["results"].items()
        request = RunRequest(
            prompt=stored["prompt"],
            results={call_id: GivenResult(read_ending(ending), mark) for call_id, (ending, mark) in results},
            key=stored["key"],
            fingerprint=stored["fingerprint"],
            metadata=stored["metadata"],
            own_context=stored["own_context"] and OwnContext(*stored["own_context"]),
            now=record["at"],
            is_queued=True,
        )
    return Note(record["at"], request, record["is_behind_decision"])
