"""The control plane of batch jobs: create, get, list and stop."""

import functools
import re
import threading
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from ._job import AnswerRecord, Job, JobLimits, JobPlan
from ._request import Json, parse_job
from ._steps import LocalAnswer, Step, fault, raw
from ._wire import dumps

# `Step` is here for what `error(...)` returns.
JobStep: TypeAlias = JobPlan | Callable[[Job], "JobStep"] | Step


class LocalJobs:
    """The local Bedrock's batch jobs. They use S3 as the environment configures it, which in a test means moto."""

    submitted: list[Job]
    """Every job that was created, oldest first."""
    limits: JobLimits

    def __init__(self, check_model: Callable[[str], str | None], answer_record: AnswerRecord) -> None:
        self.submitted, self.limits = [], JobLimits()
        self._check_model, self._answer_record = check_model, answer_record
        self._steps: deque[JobStep] = deque()
        self._otherwise: JobStep = JobPlan()
        self._creating = threading.Lock()

    def script(self, *steps: JobStep) -> None:
        """Add one step for each new job: a `JobPlan`, an `error(...)` that refuses it, or a function of the `Job`.

        A function is called before the request that creates the job is answered.
        """
        self._steps.extend(steps)

    def respond(self, step: JobStep) -> None:
        """Use this step for every job once the script is used up. At first it is `JobPlan()`."""
        self._otherwise = step

    def release(self) -> None:
        """Let every job that has been submitted so far run."""
        for job in self.submitted:
            job.release()

    def close(self) -> None:
        """Stop the jobs that have not ended, and wait for them."""
        for job in self.submitted:
            job.stop()
        for job in self.submitted:
            job.wait()

    def answer(self, target: str, body: bytes, region: str) -> LocalAnswer:
        """The answer to a request for this path and query."""
        url = urlsplit(target)
        jobs = [job for job in self.submitted if job.region == region]
        if url.path == "/model-invocation-job":
            with self._creating:
                return self._create(body, region)
        if url.path == "/model-invocation-jobs":
            return _list(jobs, dict(parse_qsl(url.query)))
        identifier = unquote(re.sub(r"^/model-invocation-job/|/stop$", "", url.path))
        job = next((job for job in jobs if identifier in (job.id, job.arn)), None)
        if job is None:
            return LocalAnswer(error=("ResourceNotFoundException", f"Could not find the job {identifier}."))
        if not url.path.endswith("/stop"):
            return _ok(job.describe())
        if job.stop():
            return _ok({})
        return LocalAnswer(error=("ConflictException", f"The job is {job.status}, and can no longer be stopped."))

    def _create(self, body: bytes, region: str) -> LocalAnswer:
        request, malformed = parse_job(body)
        if problem := malformed or self._check_model(request["modelId"]):
            return LocalAnswer(error=("ValidationException", problem))
        if request.get("modelInvocationType") != "Converse":
            return fault('The local Bedrock runs only jobs with modelInvocationType="Converse".')
        jobs, token = [job for job in self.submitted if job.region == region], request.get("clientRequestToken")
        for earlier in jobs:
            if token and token == earlier.request.get("clientRequestToken"):
                return _ok({"jobArn": earlier.arn})
        if any(earlier.name == request["jobName"] for earlier in jobs):
            return LocalAnswer(error=("ConflictException", "The provided job name is currently in use."))
        return self._start(Job(request, region))

    def _start(self, job: Job) -> LocalAnswer:
        step: Any = self._steps.popleft() if self._steps else self._otherwise
        while callable(step):
            step = step(job)
        if isinstance(step, LocalAnswer) and step.error:
            return step
        if not isinstance(step, JobPlan):
            return fault(f"A job's step is a JobPlan or error(...), not {step!r}.")
        work = functools.partial(job.run, step, self.limits, self._s3, self._answer_record)
        self.submitted.append(job)
        threading.Thread(target=work, name="local-bedrock-job", daemon=True).start()
        return LocalAnswer(drop=True) if step.lose_reply else _ok({"jobArn": job.arn})

    @functools.cached_property
    def _s3(self) -> Any:
        import boto3

        return boto3.Session().client("s3")


def _list(jobs: list[Job], query: dict[str, str]) -> LocalAnswer:
    if "submitTimeAfter" in query:
        jobs = [job for job in jobs if job.submitted > datetime.fromisoformat(query["submitTimeAfter"]).timestamp()]
    if "submitTimeBefore" in query:
        jobs = [job for job in jobs if job.submitted < datetime.fromisoformat(query["submitTimeBefore"]).timestamp()]
    if "statusEquals" in query:
        jobs = [job for job in jobs if job.status == query["statusEquals"]]
    jobs = [job for job in jobs if query.get("nameContains", "") in job.name]
    if query.get("sortOrder") != "Ascending":
        jobs.reverse()
    start = int(query.get("nextToken", 0))
    end = start + int(query.get("maxResults", 1000))
    page: Json = {"invocationJobSummaries": [job.describe() for job in jobs[start:end]]}
    if end < len(jobs):
        page["nextToken"] = str(end)
    return _ok(page)


def _ok(fields: Json) -> LocalAnswer:
    return raw(dumps(fields).encode())
