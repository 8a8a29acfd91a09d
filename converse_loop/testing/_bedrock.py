"""The service itself: check a request, charge the quota, take the next step and answer."""

import contextlib
import itertools
import re
import threading
import traceback
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from ._cache import Cache
from ._client import Wait, make_client
from ._jobs import LocalJobs
from ._prompt import Prompt, count_tokens
from ._quota import QuotaWindow, Reservation
from ._request import Json, Request, members, parse
from ._rules import job_refusal, refusal
from ._steps import INVALID_SEQUENCE, LocalAnswer, Step, fault, resolve
from ._wire import WireResponse, render

_TOKEN_KINDS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


class LocalBedrock:
    """A stand-in for Converse, ConverseStream and batch jobs. It follows a script, and refuses what Bedrock refuses.

    `script` is a list of steps, one for each request, or a function from a request to a step. Functions are called
    concurrently. A request of more than `context_window` tokens is refused. The two quotas hold for each model in each
    region, over `quota_window` seconds. `aliases` maps an opaque id or ARN to the model whose rules apply to it.
    """

    url: str
    """The loopback address, once `serve()` has been entered."""
    requests: list[Request]
    """Every request received, refused and throttled ones included."""
    refusals: list[str]
    """The message of each request that broke one of Bedrock's rules."""
    throttled: int
    """How many requests the quota turned away."""
    peak_in_flight: int
    """The most requests that were being answered at one time."""
    open_streams: int
    """How many streams have neither ended nor been closed by the client."""
    jobs: LocalJobs
    """Batch jobs. The script answers their records too, which are not kept in `requests`."""

    def __init__(
        self,
        script: Step | Iterable[Step] = (),
        *,
        context_window: int | None = None,
        tokens_per_minute: int | None = None,
        requests_per_minute: int | None = None,
        quota_window: float = 60.0,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.requests, self.refusals = [], []
        self.throttled = self.peak_in_flight = self.open_streams = self._in_flight = 0
        self.context_window = context_window
        self.aliases = dict(aliases or {})
        self._lock = threading.Lock()
        self._steps: deque[Step] = deque()
        self._otherwise: Step = fault(
            "The local Bedrock's script has no step left. Add one with script() or respond()."
        )
        self._ids = itertools.count(1)
        self._cache = Cache()
        self.jobs = LocalJobs(self._check_job, self._answer_record)
        self._quotas: dict[tuple[str, str], QuotaWindow] = defaultdict(
            lambda: QuotaWindow(tokens_per_minute, requests_per_minute, quota_window)
        )
        self._exchanges: weakref.WeakSet[threading.Event] = weakref.WeakSet()
        if callable(script):
            self.respond(script)
        else:
            self.script(*([script] if isinstance(script, str | dict | LocalAnswer) else script))

    def script(self, *steps: Step) -> None:
        """Add steps to the end of the script. A refused or throttled request uses none."""
        with self._lock:
            self._steps.extend(steps)

    def respond(self, function: Step) -> None:
        """Answer every request with `function` once the script is used up."""
        self._otherwise = function

    def client(self, region: str = "us-east-1", *, service: str = "bedrock-runtime") -> Any:
        """A boto3 client that is answered in this process, with botocore's retries off. Jobs' service is "bedrock"."""
        return make_client(self._handle, service, region, self._new_exchange)

    @contextlib.contextmanager
    def serve(self) -> Iterator[str]:
        """Serve on a free loopback port and yield the URL. Leaving the block ends every delay, connection and job."""
        from ._server import serve

        try:
            with serve(self._handle) as self.url:
                yield self.url
        finally:
            with self._lock:
                for over in self._exchanges:
                    over.set()
            self.jobs.close()

    def _new_exchange(self) -> threading.Event:
        with self._lock:
            self._exchanges.add(over := threading.Event())
        return over

    def _handle(self, path: str, body: bytes, region: str, wait: Wait) -> WireResponse | None:
        if route := re.fullmatch(r"/model/(.+)/converse(-stream)?", path):
            return self._converse(*parse(unquote(route[1]), body, stream=bool(route[2]), region=region), wait)
        if not path.startswith("/model-invocation-job"):
            answer = fault(f"The local Bedrock has only Converse, ConverseStream and batch jobs, not {path}.")
            return render(answer, stream=False)
        try:
            answer = self.jobs.answer(path, body, region)
        except Exception:
            answer = _script_failure()
        return None if answer.drop else render(answer, stream=False)

    def _converse(self, request: Request, malformed: str | None, wait: Wait) -> WireResponse | None:
        with contextlib.ExitStack() as ending:
            with self._lock:
                self.requests.append(request)
                self._in_flight += 1
                self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
            ending.callback(self._count, in_flight=-1)
            try:
                answer = self._refuse("ValidationException", malformed) if malformed else self._answer(request, ending)
                response = render(answer, stream=request.stream)
            except Exception:
                answer = _script_failure()
                response = render(answer, stream=False)
            if wait(answer.wait) or answer.drop:
                return None
            if not isinstance(response.body, bytes):
                self._count(streams=1)
                ending.callback(self._count, streams=-1)
                response.body = _paced(response.body, answer.between, wait)
                response.close = _once(ending.pop_all())
            return response

    def _count(self, *, in_flight: int = 0, streams: int = 0) -> None:
        with self._lock:
            self._in_flight += in_flight
            self.open_streams += streams

    def _refuse(self, code: str, message: str) -> LocalAnswer:
        self.refusals.append(message)
        return LocalAnswer(error=(code, message))

    def _check(self, request: Request, prompt: Prompt) -> tuple[str, str] | None:
        return refusal(request, prompt, self.context_window)

    def _check_job(self, model_id: str) -> str | None:
        if message := job_refusal(model_id, self._prompt(Request(modelId=model_id)).family):
            self.refusals.append(message)
        return message

    def _prompt(self, request: Request) -> Prompt:
        return Prompt(request, self.aliases.get(request["modelId"], request["modelId"]))

    def _next_step(self) -> Step:
        with self._lock:
            return self._steps.popleft() if self._steps else self._otherwise

    def _answer_record(self, request: Request, malformed: str | None) -> LocalAnswer:
        """A job's record is outside the quotas."""
        if malformed:
            return self._refuse("ValidationException", malformed)
        prompt = self._prompt(request)
        if refused := self._check(request, prompt):
            return self._refuse(*refused)
        return self._complete(resolve(self._next_step(), request), request, prompt)

    def _answer(self, request: Request, ending: contextlib.ExitStack) -> LocalAnswer:
        prompt = self._prompt(request)
        if refused := self._check(request, prompt):
            return self._refuse(*refused)
        max_tokens = request.get("inferenceConfig", {}).get("maxTokens", prompt.family.max_tokens or 4096)
        with self._lock:
            quota = self._quotas[request.region, prompt.model]
            charge = quota.reserve(prompt.tokens + max_tokens)
            if isinstance(charge, str):
                self.throttled += 1
                return LocalAnswer(error=("ThrottlingException", charge))
        cost = 0
        ending.callback(lambda: self._settle(quota, charge, cost))

        def completed(answer: LocalAnswer) -> LocalAnswer:
            nonlocal cost
            answer = self._complete(answer, request, prompt)
            if usage := answer.usage:
                cost = usage["inputTokens"] + usage.get("cacheWriteInputTokens", 0)
                cost += usage["outputTokens"] * prompt.family.burndown
            return answer

        answer = resolve(self._next_step(), request)
        if not (live := answer.live):
            return completed(answer)
        ending.callback(live.close)
        items = (completed(item) if isinstance(item, LocalAnswer) else item for item in live.items)
        return replace(answer, live=live._replace(items=items))

    def _settle(self, quota: QuotaWindow, charge: Reservation, tokens: int) -> None:
        with self._lock:
            quota.settle(charge, tokens)

    def _complete(self, answer: LocalAnswer, request: Request, prompt: Prompt) -> LocalAnswer:
        """Fill in what the script left to the service: ids, signatures, the stop reason and usage."""
        if answer.parts is None:
            return answer
        parts = [self._fill(part, prompt) for part in answer.parts]
        called = {use.get("name") for use in members(parts, "toolUse") if use.get("type") != "server_tool_use"}
        offered = {spec["name"] for spec in members(request.tools, "toolSpec")}
        if prompt.family.nova == 1 and any("-" in name for name in called & offered):
            return replace(answer, parts=[], usage=None, error=("ModelErrorException", INVALID_SEQUENCE))
        with self._lock:
            computed = self._cache.use(prompt)
        usage: Json = {"inputTokens": 0, "outputTokens": 0}
        usage.update({**computed, "outputTokens": count_tokens(parts)} if answer.usage is None else answer.usage)
        usage.setdefault("totalTokens", sum(usage.get(kind, 0) for kind in _TOKEN_KINDS))
        stop_reason = ("tool_use" if called else "end_turn") if answer.stop_reason is None else answer.stop_reason
        echoed = {"serviceTier": request["serviceTier"]} if "serviceTier" in request else {}
        return replace(answer, parts=parts, stop_reason=stop_reason, usage=usage, fields={**echoed, **answer.fields})

    def _fill(self, part: Json, prompt: Prompt) -> Json:
        match part:
            case {"toolUse": {"toolUseId": None} as use}:
                return {"toolUse": {**use, "toolUseId": f"tooluse_{next(self._ids):06}"}}
            case {"reasoningContent": {"reasoningText": {"text": text, "signature": None}}}:
                signed = {"signature": prompt.sign(text)} if prompt.family.claude else {}
                return {"reasoningContent": {"reasoningText": {"text": text, **signed}}}
        return part


def _script_failure() -> LocalAnswer:
    return fault(f"The local Bedrock's script failed:\n{traceback.format_exc()}")


def _paced(frames: Iterable[bytes], between: float, wait: Wait) -> Iterator[bytes]:
    for n, frame in enumerate(frames):
        if wait(between if n else 0):
            return
        yield frame


def _once(ending: contextlib.ExitStack) -> Callable[[], None]:
    """One thread may close a stream while another reads it to its end, and an ExitStack is not thread-safe."""
    lock = threading.Lock()

    def close() -> None:
        with lock:
            ending.close()

    return close
