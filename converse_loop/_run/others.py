"""Running a session's other requests, before the caller's or after it.

Their senders have gone. So a request that would fail again is logged, and the next one gets its turn. After any other
failure the rest wait, and a caller who comes again is made to fail, so that they get another try.
"""

from collections.abc import Callable
from contextlib import suppress

from .._aws.clients import code_of
from .._bedrock.recovery.failures import is_refusal
from .._core.request import RunRequest
from .._messages.parts import log
from ..errors import LimitExceeded, SessionBusy, Unfinished, UsageError
from .arguments import RunArguments
from .waiting import Scheduler, Steps


class Others:
    """`serve` runs one request, and gives its stop reason. `tried` collects the names of those not to try again."""

    def __init__(
        self,
        given: RunArguments,
        scheduler: Scheduler,
        serve: Callable[[RunRequest], Steps[str | None]],
        tried: set[str],
    ) -> None:
        self._given, self._scheduler, self._serve, self._tried = given, scheduler, serve, tried

    def serve_earlier(self, request: RunRequest) -> Steps[None]:
        """A request that came before the caller's. What this raises fails the caller, of whom nothing is stored yet."""
        with suppress(SessionBusy):
            yield from self._try(request)
        self._tried.add(request.name)

    def serve_later(self, next_request: Callable[[], RunRequest | None]) -> Steps[None]:
        """What was queued too late for the caller's run gets runs of its own. The caller keeps its own result."""
        session = self._given.session
        try:
            while request := (yield from self._scheduler.finish(next_request)):
                if not (yield from self._try(request)) or request.takes_over_for:
                    self._tried.add(request.name)
        except SessionBusy:  # The run that has taken the session hears it.
            return
        except Exception as error:
            if self._given.is_redelivered:
                why = f"A request that was queued behind this one failed with {code_of(error)}."
                raise Unfinished(f"{why} Another delivery goes on with it.", session) from error
            log.error("A queued request failed with %s. Resume the session %r.", code_of(error), session)

    def _try(self, request: RunRequest) -> Steps[bool]:
        """False if the request failed and would fail again. This raises if another try may do better."""
        session, has_time = self._given.session, request.is_stop or self._scheduler.left() != 0
        try:
            outcome = (yield from self._serve(request)) if has_time else "deadline"
        except Exception as error:
            if not would_fail_again(error):
                raise
            log.error("A queued request of the session %r failed with %s.", session, code_of(error))
            return False
        if outcome == "deadline":
            raise Unfinished("Time ran out before the session's other requests were answered.", session)
        if outcome == "no_answer" and not request.is_stop:
            log.error("A queued request of the session %r got no answer.", session)
        return True


def would_fail_again(error: BaseException) -> bool:
    """Whether a request failed for what it holds, and so must not hold up the requests behind it."""
    return isinstance(error, LimitExceeded | UsageError) or is_refusal(error)
