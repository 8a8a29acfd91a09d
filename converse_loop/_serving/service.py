"""The routes, and who may do what on them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from .. import Loop, RunOptions, _access
from ..errors import UsageError
from ..sessions import SessionInfo, SessionStore
from .allowed import AllowedRun, new_session
from .body import Sizes, attached, check_fields, options_in, parse_body, prompt_with
from .caller import Caller
from .cors import Cors
from .http import NO_SUCH_SESSION, HttpRequest, HttpResponse, Refusal, application_code
from .owners import Owners, remembered
from .view import CallerView, Standing, listed

UNGUESSABLE = 32  # Characters, as in a UUID.
PAGE, MAX_PAGE, MAX_OFFSET = 100, 1000, 100_000
_OWNERS_FIELDS = ("attachments", "regenerate", "results", "tool_errors", "stop")
_NO_APPROVER = "This caller may not approve calls."


class ViewedRun(NamedTuple):
    """A run for a front to carry out, and what its caller may see of it."""

    run: AllowedRun
    view: CallerView


@dataclass(frozen=True)
class Service:
    """Every method may block. Each takes the caller as the owner of its own sessions."""

    owners: Owners
    can_approve: Callable[[Caller], bool] | None
    cors: Cors
    show_details: bool
    sizes: Sizes

    def answer(self, request: HttpRequest, caller: Caller, data: bytes) -> HttpResponse | ViewedRun:
        """The response or, where the request asks for a run, that run."""
        route, _, session = request.path.removeprefix("/").partition("/")
        if route == "sessions" and request.method == "POST" and session.endswith("/stop"):
            owner = request.query.get("owner", caller.id)
            return self.post(caller, {"session": session.removesuffix("/stop"), "owner": owner, "stop": True})
        if route == "sessions" and session:
            _require(request, "GET", "DELETE")
            _access.check_arguments(None, {"session": session})
            asking = replace(caller, owner=request.query.get("owner", caller.id) or None)
            return self._history(asking, session) if request.method == "GET" else self._delete(asking, session)
        if route in ("sessions", "pending"):
            _require(request, "GET")
            listing = self._sessions if route == "sessions" else self.pending
            return HttpResponse(200, listing(caller, request.query))
        _require(request, "POST")
        return self.post(caller, parse_body(data, self.sizes))

    # Running.

    def post(self, caller: Caller, body: Mapping[str, Any], *, names_session: bool = False) -> HttpResponse | ViewedRun:
        """With `names_session`, the protocol has the client name new sessions, an anonymous one too."""
        check_fields(body)
        if not isinstance(body.get("prompt"), str | None):
            raise UsageError("'prompt' must be a string.")
        if not isinstance(owner := body.get("owner", caller.id), str | None):
            raise UsageError("'owner' must be a string.")
        caller = replace(caller, owner=owner or None)
        is_owner = caller.id == caller.owner
        if (body.get("approvals") not in (None, {}) or not is_owner) and not self.may_approve(caller):
            raise Refusal(403, _NO_APPROVER)
        if not is_owner and (body.get("prompt") is not None or any(map(body.get, _OWNERS_FIELDS))):
            raise Refusal(403, "Only a session's owner may send a prompt or an answer, or stop it.")

        prompt = prompt_with(body.get("prompt"), attached(body, self.sizes.attachments))
        options = options_in(body, caller)
        options["owner"] = _owner_key(caller)
        _access.check_arguments(prompt, options)
        if body.get("stop"):
            return self._stop(caller, body["session"])
        if is_owner:
            return self._as_owner(caller, prompt, options, names_session)
        return self._as_approver(caller, body["session"], options)

    def _as_owner(self, caller: Caller, prompt: Any, options: RunOptions, names_session: bool) -> ViewedRun:
        loop, session = self.owners.loop_for(caller), options["session"]
        # Anonymous callers are kept apart only by ids that they cannot guess.
        must_exist = bool(session) and caller.id is None and not names_session
        if session and names_session and caller.id is None and len(session) < UNGUESSABLE:
            raise UsageError(
                f"Without signing in, a conversation's id must be {UNGUESSABLE} random characters or more."
            )
        if not session and loop.sessions is not None:
            _require_unguessable(caller, options["request_id"])
            options["session"] = new_session(caller.id, options["request_id"])
        options["context"], options["metadata"] = caller, self.owners.to_remember(caller, loop)
        return ViewedRun(AllowedRun(loop, prompt, options, must_exist, caller), self.view(loop, caller))

    def _as_approver(self, caller: Caller, session: str, options: RunOptions) -> HttpResponse | ViewedRun:
        """Only the calls that are approved see the approver. The rest of the run is the owner's."""
        owner, options["owner"] = self._owner_of(caller, session)
        loop = self.owners.loop_for(owner)
        if options["approvals"]:
            options["context"] = owner
            return ViewedRun(AllowedRun(loop, None, options, caller=caller), self.view(loop, caller))
        if (result := loop.read(session, options["owner"])) is None:
            raise Refusal(404, NO_SUCH_SESSION)
        return HttpResponse(200, self.view(loop, caller).reply(result, session))

    def _stop(self, caller: Caller, session: str) -> HttpResponse:
        loop, owner = self.owners.loop_for(caller), _owner_key(caller)
        store = _required(loop.sessions)
        if not (stopped := loop.stop(session, owner)) and _access.metadata(store, session, owner) is None:
            raise Refusal(404, NO_SUCH_SESSION)
        return HttpResponse(200, {"session": session, "stopped": stopped})

    # Sessions.

    def _history(self, caller: Caller, session: str) -> HttpResponse:
        is_owner = caller.id == caller.owner
        if not (is_owner or self.may_approve(caller)):
            raise Refusal(403, _NO_APPROVER)
        owner, key = (caller, _owner_key(caller)) if is_owner else self._owner_of(caller, session)
        loop = self.owners.loop_for(owner)
        _required(loop.sessions)
        if (result := loop.read(session, key)) is None:
            raise Refusal(404, NO_SUCH_SESSION)
        if not (is_owner or result.pending):
            raise Refusal(403, "An approver may read a history only while a call in it waits for approval.")
        view = self.view(loop, caller)
        return HttpResponse(200, view.reply(result, session) | {"messages": view.history(result)})

    def _delete(self, caller: Caller, session: str) -> HttpResponse:
        if caller.id != caller.owner:
            raise Refusal(403, "Only a session's owner may delete it.")
        if not _access.erase(self._own_store(caller), session, _owner_key(caller)):
            raise Refusal(404, NO_SUCH_SESSION)
        return HttpResponse(200, {"session": session, "deleted": True})

    def _sessions(self, caller: Caller, query: Mapping[str, str]) -> dict[str, Any]:
        if caller.id is None:
            raise Refusal(403, "Only a caller who has signed in has a list of sessions.")
        sessions = self._own_store(caller).list(owner=caller.id)
        return _page(sessions, query, partial(listed, standing=self._standing(caller)))

    def pending(self, caller: Caller, query: Mapping[str, str]) -> dict[str, Any]:
        """A page of the sessions whose calls this caller may approve."""
        if self.can_approve is None or caller.id is None:  # All anonymous callers are one owner.
            raise Refusal(403, _NO_APPROVER)
        waiting = self._approvers_store(caller).list(pending=True)
        theirs = (info for info in waiting if self._is_in_queue_of(caller, info))
        page = _page(theirs, query, lambda info: listed(info, Standing(info.owner == caller.id, True)))
        if not (page["sessions"] or self._is_approver(caller)):
            raise Refusal(403, _NO_APPROVER)
        return page

    # Who may do what, and with which loop.

    def may_approve(self, caller: Caller) -> bool:
        with application_code():
            return self.can_approve is not None and self.can_approve(caller) is True

    def _is_in_queue_of(self, caller: Caller, info: SessionInfo) -> bool:
        if info.owner is not None:
            return self.may_approve(replace(caller, owner=info.owner or None))
        # Any other session with no owner was begun by code, and is not HTTP's to reach.
        return _access.hides_its_owner(info.id) and self._may_approve_unasked(replace(caller, owner=None))

    def _is_approver(self, caller: Caller) -> bool:
        """Whether an empty queue is this caller's to see: may they approve for themselves, or for just anybody?"""
        return any(self._may_approve_unasked(replace(caller, owner=owner)) for owner in (caller.id, _access.ANONYMOUS))

    def _may_approve_unasked(self, caller: Caller) -> bool:
        """The caller has not asked to decide for this owner, so a rule that fails on them only means no."""
        try:
            return self.may_approve(caller)
        except Exception:
            return False

    def keeps_sessions(self, caller: Caller) -> bool:
        return self.owners.store_seen_by(caller) is not None

    def view(self, loop: Loop[Any], caller: Caller) -> CallerView:
        return CallerView(loop, self.show_details, self._standing(caller))

    def _standing(self, caller: Caller) -> Standing:
        return Standing(is_owner=caller.id == caller.owner, may_approve=self._may_approve_unasked(caller))

    def _approvers_store(self, caller: Caller) -> SessionStore:
        return _required(self.owners.store_seen_by(replace(caller, owner=caller.id)))

    def _own_store(self, caller: Caller) -> SessionStore:
        return _required(self.owners.loop_for(caller).sessions)

    def _owner_of(self, approver: Caller, session: str) -> tuple[Caller, str | None]:
        """The owner of the session that an approver names, and the `owner` under which the store keeps it."""
        store = self._approvers_store(approver)
        key: str | None = _owner_key(approver)
        is_so_named = approver.owner is None and _access.hides_its_owner(session)
        # Such an id is a key, so it reaches only a session that is listed under it, and never one with a known owner.
        if is_so_named and any((info.id, info.owner) == (session, None) for info in store.list(pending=True)):
            key = None
        if (owner := remembered(store, session, key)) is None:
            raise Refusal(404, NO_SUCH_SESSION)
        return owner, key


def _require(request: HttpRequest, *methods: str) -> None:
    if request.method not in methods:
        raise Refusal(405, f"Use {' or '.join(methods)}.", {"Allow": ", ".join(methods)})


def _owner_key(caller: Caller) -> str:
    return caller.owner or _access.ANONYMOUS


def _required(store: SessionStore | None) -> SessionStore:
    if store is None:
        raise Refusal(404, "This service keeps no sessions.")
    return store


def _require_unguessable(caller: Caller, request_id: str | None) -> None:
    if caller.id is None and request_id is not None and len(request_id) < UNGUESSABLE:
        raise UsageError(
            f"Without signing in, a first message's request_id must be {UNGUESSABLE} random characters or more, "
            "as a UUID is. Whoever guessed a shorter one would get the conversation."
        )


def _page(
    sessions: Iterator[SessionInfo], query: Mapping[str, str], entry: Callable[[SessionInfo], object]
) -> dict[str, Any]:
    limit = _number(query, "limit", PAGE, range(1, MAX_PAGE + 1))
    offset = _number(query, "offset", 0, range(MAX_OFFSET))
    found = list(islice(sessions, offset, offset + limit + 1))
    return {"sessions": list(map(entry, found[:limit])), "next": offset + limit if found[limit:] else None}


def _number(query: Mapping[str, str], name: str, default: int, allowed: range) -> int:
    text = query.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10 and int(text) in allowed):
        raise UsageError(f"{name!r} must be a whole number from {allowed[0]} to {allowed[-1]:,}.")
    return int(text)
