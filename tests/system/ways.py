"""The ways in. Each takes a process, the fields of a request and its sender, and gives the reply as HTTP would."""

import asyncio
import json
import uuid
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from converse_loop import Approve

from .world import OWNER


class Refused(Exception):
    """An HTTP error."""

    def __init__(self, status, body):
        super().__init__(status, body)
        self.status = status


class Left(Exception):
    """The client went away before the reply."""


class Sender:
    def __init__(self, timeout=None):
        self.timeout, self.has_left = timeout, False
        self.on_leaving = lambda: None

    def leave(self):
        self.has_left = True
        with suppress(RuntimeError):  # The event loop has closed.
            self.on_leaving()


def _arguments(fields, sender):
    options = {**fields, "owner": OWNER, "timeout": sender.timeout}
    if approvals := fields.get("approvals"):
        options["approvals"] = {key: Approve(**how) if isinstance(how, dict) else how for key, how in approvals.items()}
    return options.pop("prompt", None), options


def run(process, fields, sender):
    prompt, options = _arguments(fields, sender)
    return process.loop.run(prompt, **options).to_dict()


def stream(process, fields, sender):
    prompt, options = _arguments(fields, sender)
    with process.loop.stream(prompt, **options) as events:
        for _ in events:
            if sender.has_left:
                raise Left
    return events.result.to_dict()


def arun(process, fields, sender):
    prompt, options = _arguments(fields, sender)
    return asyncio.run(_cancellable(process.loop.arun(prompt, **options), sender)).to_dict()


def astream(process, fields, sender):
    async def read():
        prompt, options = _arguments(fields, sender)
        async with process.loop.astream(prompt, **options) as events:
            async for _ in events:
                pass
        return events.result

    return asyncio.run(_cancellable(read(), sender)).to_dict()


async def _cancellable(work, sender):
    task = asyncio.ensure_future(work)
    sender.on_leaving = partial(asyncio.get_running_loop().call_soon_threadsafe, task.cancel)
    await asyncio.wait([task])
    if task.cancelled():
        raise Left
    return task.result()


def invocation(seconds=None):
    return SimpleNamespace(
        aws_request_id=uuid.uuid4().hex, get_remaining_time_in_millis=lambda: 1000 * (seconds or 600)
    )


def direct_event(process, fields, sender):
    return process.handler({**fields, "owner": OWNER, "on_deadline": "return"}, invocation(sender.timeout))


def _as_http(fields):
    """Who sends it, and the body."""
    if "approvals" in fields:
        return "clerk", json.dumps({**fields, "owner": OWNER})
    return OWNER, json.dumps(fields)


def _reply(process, user, status, body):
    process.world.saw(f"a reply to {user}", body)
    if body.startswith(("data:", ":")):
        reply = json.loads([line for line in body.splitlines() if line.startswith("data:")][-1][5:])
        status = reply.get("status", status)
    else:
        reply = json.loads(body)
    if status != 200:
        raise Refused(status, reply)
    return reply


def gateway(process, fields, sender):
    user, body = _as_http(fields)
    request = {"http": {"method": "POST"}, "authorizer": {"jwt": {"claims": {"sub": user}}}}
    response = process.handler({"requestContext": request, "body": body}, invocation(sender.timeout))
    return _reply(process, user, response["statusCode"], response["body"])


def web(process, fields, sender, accept=b"application/json"):
    (user, body), sent = _as_http(fields), []
    headers = [(b"x-user", user.encode()), (b"accept", accept), (b"content-type", b"application/json")]

    async def exchange():
        gone, unread = asyncio.Event(), [{"type": "http.request", "body": body.encode()}]
        sender.on_leaving = partial(asyncio.get_running_loop().call_soon_threadsafe, gone.set)

        async def receive():
            return unread.pop() if unread else await gone.wait() and {"type": "http.disconnect"}

        async def send(message):
            sent.append(message)

        await process.app(
            {"type": "http", "method": "POST", "path": "/", "headers": headers, "query_string": b""}, receive, send
        )
        if others := asyncio.all_tasks() - {asyncio.current_task()}:  # A server would let them finish.
            await asyncio.wait(others, timeout=30)

    asyncio.run(exchange())
    text = b"".join(message.get("body", b"") for message in sent).decode()
    if sender.has_left:
        process.world.saw(f"a reply to {user}", text)
        raise Left
    return _reply(process, user, sent[0]["status"], text)


def web_stream(process, fields, sender):
    return web(process, fields, sender, b"text/event-stream")


TRUSTED = [run, arun, stream, astream, direct_event]
ALL = [*TRUSTED, gateway, web, web_stream]
CAN_LEAVE = [arun, stream, astream, web, web_stream]
