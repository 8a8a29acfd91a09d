"""A run that has been asked for and allowed, and that a front carries out in its own way."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import Loop, Result, RunOptions, _access
from .._messages.json import digest
from .._messages.media import Content, is_file, to_messages
from .._messages.parts import parts_of, reply_end
from .._result import log_unknown
from ..errors import LimitExceeded
from .caller import Caller, approver_from_json, approver_to_json
from .http import HttpResponse, failure


@dataclass(frozen=True)
class AllowedRun:
    loop: Loop[Any]
    prompt: Content | None
    options: RunOptions
    must_exist: bool = False
    """Whether even a prompt may only continue a session."""
    caller: Caller | None = None
    """Who asked over HTTP. None for an event, whose sender is trusted with any call's result."""
    labels: Sequence[Mapping[str, Any]] = ()
    """What to store beside each message of the prompt."""
    own_context: _access.OwnContext | None = None
    is_redelivered: bool = False

    @property
    def session(self) -> str | None:
        return self.options.get("session")

    def start(self, deadline: float | None, *, stream: bool = False) -> _access.Run:
        """`deadline` is on the monotonic clock."""
        options = self.options.copy()
        options["timeout"] = None if deadline is None else deadline - time.monotonic()
        # An approved call may run in a later request, such as the one that decides its neighbour.
        approver = _access.Approver(
            self.caller and approver_to_json(self.caller), partial(approver_from_json, options.get("owner") or None)
        )
        by_user = self.caller is not None
        return _access.start(
            self.loop,
            self.prompt,
            options,
            stream=stream,
            must_exist=self.must_exist,
            labels=self.labels,
            own_context=self.own_context,
            is_redelivered=self.is_redelivered,
            by_user=by_user,
            approver=approver,
        )

    def complete(self, deadline: float | None) -> Result[Any]:
        """This blocks. A limit that was reached is a result like any other."""
        run = self.start(deadline)
        try:
            return _access.complete(run)
        except LimitExceeded as limit:
            return limit.result
        except Exception:  # An error tells its caller of no unknown outcome.
            log_unknown(run.result, self.session)
            raise

    def failure(self, error: Exception) -> HttpResponse:
        if why := self.refused_file(error):
            return HttpResponse(400, {"error": why, "session": self.session})
        return failure(error, self.session)

    def refused_file(self, error: Exception) -> str | None:
        """What to tell the sender, if Bedrock refused a file of the prompt. Its own words may quote anything.

        A request goes without any other file that is refused. With no prompt, the job goes on with a stored one.
        """
        fault = _access.fault_of(error)
        if fault.kind != "file" or not self._has_unanswered_file(error):
            return None
        return f"The model refused an attached file: {fault.cause}. Send a new message, with another file or none."

    def _has_unanswered_file(self, error: Exception) -> bool:
        with suppress(Exception):  # The store may be failing too.
            messages = to_messages(self.prompt) or vars(error)["result"].messages
            return any(is_file(part) for message in messages[reply_end(messages) :] for part in parts_of(message))
        return False


def new_session(principal: str | None, request_id: str | None) -> str:
    """The name for a first message's session. A duplicate of the message must find the session that it began."""
    return os.urandom(16).hex() if request_id is None else digest(principal, request_id)
