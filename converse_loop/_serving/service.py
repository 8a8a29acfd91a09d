"""The routes, and who may do what on them."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from .._core.rules import Asks
from .._loop import Loop, setup_of
from .._messages.json import digest
from .._options import RunOptions
from .._run.arguments import RunArguments
from ..errors import SetupError, UsageError
from ..sessions import SessionInfo, SessionStore
from ..sessions._records import Records
from ..sessions._store import ANONYMOUS, erase
from .body import Sizes, attached, check_fields, decisions, parse_body, prompt_with
from .caller import Caller, from_metadata, to_metadata
from .cors import Cors
from .http import NO_SUCH_SESSION, Refusal, Request, Response, application_code
from .job import Job
from .shown import Shown, listed

UNGUESSABLE = 32  # Characters, as in a UUID.
PAGE, MAX_PAGE, MAX_OFFSET = 100, 1000, 100_000
_NO_APPROVER = "This caller may not approve calls."


@dataclass(frozen=True)
class Service:
    """Every method may block. Each takes the caller as the owner of its own sessions."""

    loop: Loop[Any]
    can_approve: Callable[[Caller], bool] | None
    for_caller: Callable[[Caller], Loop[Any]] | None
    cors: Cors
    show_details: bool
    sizes: Sizes

    def answer(self, request: Request, caller: Caller, data: bytes) -> Response | Job:
        """The response or, where the request asks for a run, that run."""
        route, _, session = request.path.removeprefix("/").partition("/")
        if route == "sessions" and session:
            _require(request, "GET", "DELETE")
            RunArguments(session=session)  # Checks the id.
            asking = replace(caller, owner=request.query.get("owner", caller.id) or None)
            return self._history(asking, session) if request.method == "GET" else self._delete(asking, session)
        if route in ("sessions", "pending"):
            _require(request, "GET")
            return self._sessions(request, caller) if route == "sessions" else self._pending(request, caller)
        _require(request, "POST")
        return self.post(caller, parse_body(data, self.sizes))

    # Running.

    def post(self, caller: Caller, body: Mapping[str, Any], *, names_session: bool = False) -> Response | Job:
        """With `names_session`, the protocol has the client name new sessions, an anonymous one too."""
        check_fields(body)
        if not isinstance(body.get("prompt"), str | None):
            raise UsageError("'prompt' must be a string.")
        if not isinstance(owner := body.get("owner", caller.id), str | None):
            raise UsageError("'owner' must be a string.")
        caller = replace(caller, owner=owner or None)
        is_owner = caller.id == caller.owner
        if (body.get("approvals") not in (None, {}) or not is_owner) and not self._may_approve(caller):
            raise Refusal(403, _NO_APPROVER)
        if not is_owner and (body.get("prompt") is not None or body.get("attachments") or body.get("regenerate")):
            raise Refusal(403, "Only a session's owner may send a prompt.")

        prompt = prompt_with(body.get("prompt"), attached(body, self.sizes.attachments))
        options = RunOptions(
            session=body.get("session"),
            owner=_owner_key(caller),
            request_id=body.get("request_id"),
            approvals=decisions(body.get("approvals"), by=caller.id, context=caller),
            regenerate=bool(body.get("regenerate")),
        )
        RunArguments(prompt, **options)  # Checks the values, before anything is done with them.
        if is_owner:
            return self._as_owner(caller, prompt, options, names_session)
        return self._as_approver(caller, body["session"], options)

    def _as_owner(self, caller: Caller, prompt: Any, options: RunOptions, names_session: bool) -> Job:
        loop, session = self._loop_for(caller), options["session"]
        # Anonymous callers are kept apart only by ids that they cannot guess.
        must_exist = bool(session) and caller.id is None and not names_session
        if session and names_session and caller.id is None and len(session) < UNGUESSABLE:
            raise UsageError(
                f"Without signing in, a conversation's id must be {UNGUESSABLE} random characters or more."
            )
        if not session and loop.sessions is not None:
            options["session"] = _new_session(caller, options["request_id"])
        options["context"] = caller
        if _may_pause(loop):
            options["metadata"] = to_metadata(caller)
        return Job(loop, prompt, options, must_exist)

    def _as_approver(self, caller: Caller, session: str, options: RunOptions) -> Response | Job:
        """Only the calls that are approved see the approver. The rest of the run is the owner's."""
        owner = self._owner_of(caller, session)
        loop = self._loop_for(owner)
        if options["approvals"]:
            options["context"] = owner
            return Job(loop, None, options)
        if (result := loop.read(session, _owner_key(owner))) is None:
            raise Refusal(404, NO_SUCH_SESSION)
        return Response(200, Shown(loop, self.show_details).reply(result, session))

    # Sessions.

    def _history(self, caller: Caller, session: str) -> Response:
        is_owner = caller.id == caller.owner
        if not (is_owner or self._may_approve(caller)):
            raise Refusal(403, _NO_APPROVER)
        loop = self._loop_for(caller if is_owner else self._owner_of(caller, session))
        _store_of(loop)
        if (result := loop.read(session, _owner_key(caller))) is None:
            raise Refusal(404, NO_SUCH_SESSION)
        if not (is_owner or result.pending):
            raise Refusal(403, "An approver may read a history only while a call in it waits for approval.")
        shown = Shown(loop, self.show_details)
        return Response(200, shown.reply(result, session) | {"messages": shown.history(result)})

    def _delete(self, caller: Caller, session: str) -> Response:
        if caller.id != caller.owner:
            raise Refusal(403, "Only a session's owner may delete it.")
        if not erase(_store_of(self._loop_for(caller)), session, _owner_key(caller)):
            raise Refusal(404, NO_SUCH_SESSION)
        return Response(200, {"session": session, "deleted": True})

    def _sessions(self, request: Request, caller: Caller) -> Response:
        if caller.id is None:
            raise Refusal(403, "Only a caller who has signed in has a list of sessions.")
        return Response(200, _page(_store_of(self._loop_for(caller)).list(owner=caller.id), request.query))

    def _pending(self, request: Request, caller: Caller) -> Response:
        if self.can_approve is None or caller.id is None:  # All anonymous callers are one owner.
            raise Refusal(403, _NO_APPROVER)
        # A session with no owner was begun by code, and is not HTTP's to reach.
        waiting = (info for info in self._approvers_store(caller).list(pending=True) if info.owner is not None)
        theirs = (info for info in waiting if self._may_approve(replace(caller, owner=info.owner or None)))
        page = _page(theirs, request.query)
        if not (page["sessions"] or self._is_approver(caller)):
            raise Refusal(403, _NO_APPROVER)
        return Response(200, page)

    # Who may do what, and with which loop.

    def _may_approve(self, caller: Caller) -> bool:
        with application_code():
            return self.can_approve is not None and self.can_approve(caller) is True

    def _is_approver(self, caller: Caller) -> bool:
        """Whether an empty queue is this caller's to see: may they approve for themselves, or for just anybody?"""
        try:
            return self._may_approve(caller) or self._may_approve(replace(caller, owner=ANONYMOUS))
        except LookupError:  # The rule looks each owner up.
            return False

    def keeps_sessions(self, caller: Caller) -> bool:
        return self.loop.sessions is not None or self._loop_for(caller).sessions is not None

    def _loop_for(self, owner: Caller) -> Loop[Any]:
        if self.for_caller is None:
            return self.loop
        with application_code():
            loop = self.for_caller(owner)
        if not isinstance(loop, Loop):
            raise SetupError(f"for_caller must return a Loop, and not {type(loop).__name__}.")
        if loop.sessions is None and self.loop.sessions is not None:
            return loop.replace(sessions=self.loop.sessions)
        return loop

    def _approvers_store(self, caller: Caller) -> SessionStore:
        """An owner's loop cannot say where a session is, since choosing it takes the claims which are kept there."""
        if self.loop.sessions is not None:
            return _store_of(self.loop)
        return _store_of(self._loop_for(replace(caller, owner=caller.id)))

    def _owner_of(self, caller: Caller, session: str) -> Caller:
        metadata = Records.of_session(self._approvers_store(caller), session, _owner_key(caller)).metadata()
        if metadata is None:
            raise Refusal(404, NO_SUCH_SESSION)
        return from_metadata(caller.owner, metadata)


def _require(request: Request, *methods: str) -> None:
    if request.method not in methods:
        raise Refusal(405, f"Use {' or '.join(methods)}.", {"Allow": ", ".join(methods)})


def _owner_key(caller: Caller) -> str:
    return caller.owner or ANONYMOUS


def _store_of(loop: Loop[Any]) -> SessionStore:
    if setup_of(loop).sessions is None:
        raise Refusal(404, "This service keeps no sessions.")
    return setup_of(loop).sessions


def _may_pause(loop: Loop[Any]) -> bool:
    return any(traits.asks is not Asks.NEVER or traits.is_loop for traits in setup_of(loop).rules.tools.values())


def _new_session(caller: Caller, request_id: str | None) -> str:
    """A duplicate of a first message must find the session that it began."""
    if request_id is None:
        return os.urandom(16).hex()
    if caller.id is None and len(request_id) < UNGUESSABLE:
        raise UsageError(
            f"Without signing in, a first message's request_id must be {UNGUESSABLE} random characters or more, "
            "as a UUID is. Whoever guessed a shorter one would get the conversation."
        )
    return digest(caller.id, request_id)


def _page(sessions: Iterator[SessionInfo], query: Mapping[str, str]) -> dict[str, Any]:
    limit = _number(query, "limit", PAGE, range(1, MAX_PAGE + 1))
    offset = _number(query, "offset", 0, range(MAX_OFFSET))
    found = list(islice(sessions, offset, offset + limit + 1))
    return {"sessions": list(map(listed, found[:limit])), "next": offset + limit if found[limit:] else None}


def _number(query: Mapping[str, str], name: str, default: int, allowed: range) -> int:
    text = query.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10 and int(text) in allowed):
        raise UsageError(f"{name!r} must be a whole number from {allowed[0]} to {allowed[-1]:,}.")
    return int(text)
