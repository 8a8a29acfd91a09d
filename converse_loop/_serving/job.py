"""A run that has been asked for and allowed, and that a front carries out in its own way."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._bedrock.recovery.advice import words_of
from .._bedrock.recovery.failures import is_refusal
from .._loop import Loop, complete, start
from .._messages.media import Content, is_file, to_messages
from .._messages.parts import parts_of, reply_end
from .._options import RunOptions
from .._result import Result
from .._run.run import Run
from ..errors import ConverseLoopError, LimitExceeded
from .http import Response, failure

# Some refusals of a file say no more than "Validation Error".
_ABOUT_A_FILE = r"\b(image|document|video|audio|pdf|mime|file)s?\b|^validation error$"
_CAUSES = {
    "password|encrypt": "it is protected by a password",
    "exceed|maximum|too (large|many)": "it is too large, or has too many pages",
    "support": "this model does not take that kind of file",
}


@dataclass(frozen=True)
class Job:
    loop: Loop[Any]
    prompt: Content | None
    options: RunOptions
    must_exist: bool = False
    """Whether even a prompt may only continue a session."""

    @property
    def session(self) -> str | None:
        return self.options.get("session")

    def start(self, deadline: float | None, *, stream: bool = False) -> Run:
        """`deadline` is on the monotonic clock."""
        options = self.options.copy()
        options["timeout"] = None if deadline is None else deadline - time.monotonic()
        return start(self.loop, self.prompt, options, stream=stream, must_exist=self.must_exist)

    def run(self, deadline: float | None) -> Result[Any]:
        """This blocks. A limit that was reached is a result like any other."""
        try:
            return complete(self.start(deadline))
        except LimitExceeded as limit:
            return limit.result

    def failure(self, error: Exception) -> Response:
        if why := self.refused_file(error):
            return Response(400, {"error": why, "session": self.session})
        return failure(error, self.session)

    def refused_file(self, error: Exception) -> str | None:
        """What to tell the sender, if Bedrock refused a file of the prompt. Its own words may quote anything.

        A request goes without any other file that is refused. With no prompt, the job goes on with a stored one.
        """
        if isinstance(error, ConverseLoopError) or not is_refusal(error):
            return None
        if not (re.search(_ABOUT_A_FILE, words := words_of(error)) and self._has_unanswered_file(error)):
            return None
        causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, words))
        cause = next(causes, "it is damaged, or is not in the format that it claims")
        return f"The model refused an attached file: {cause}. Send a new message, with another file or none."

    def _has_unanswered_file(self, error: Exception) -> bool:
        with suppress(Exception):  # The store may be failing too.
            messages = to_messages(self.prompt) or vars(error)["result"].messages
            return any(is_file(part) for message in messages[reply_end(messages) :] for part in parts_of(message))
        return False
