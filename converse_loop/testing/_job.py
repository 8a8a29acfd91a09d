"""One batch job: read its records from S3, answer each, and write the output files."""

import contextlib
import json
import random
import secrets
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Literal, TypeAlias, get_args

from ._request import Json, Request, parse
from ._steps import LocalAnswer
from ._wire import dumps, render

Ending: TypeAlias = Literal["Completed", "PartiallyCompleted", "Failed", "Expired"]
# Takes a record's request, and why the service could not take it as one, if so.
AnswerRecord: TypeAlias = Callable[[Request, str | None], LocalAnswer]

_MESSAGES = {
    "PartiallyCompleted": "Not all records could be processed in time.",
    "Failed": "A scripted failure.",
    "Expired": "The job did not begin before its timeout.",
}


@dataclass(frozen=True)
class JobPlan:
    """How a batch job goes. Its records are answered by the same script as any other request."""

    status: Ending = "Completed"
    """How it ends, unless it is stopped or its input is invalid."""
    message: str | None = None
    processed: int | None = None
    """How many records it gets to. By default that is all, half if it is partly completed, and otherwise none."""
    held: bool = False
    """Whether it stays `Scheduled` until it is released or stopped."""
    shuffled: bool = True
    lose_reply: bool = False
    """Whether the request that creates it gets a closed connection in place of the job's ARN."""

    def __post_init__(self) -> None:
        if self.status not in get_args(Ending):
            raise ValueError(f"A job's plan ends in one of {get_args(Ending)}, not {self.status!r}.")


@dataclass
class JobLimits:
    """Bedrock's usual quotas. A job outside them fails in validation."""

    min_records: int = 100
    max_records: int = 100_000
    max_file_bytes: int = 10**9
    max_job_bytes: int = 5 * 10**9


class _Invalid(Exception):
    """The job's input fails validation."""


@dataclass
class _InputFile:
    name: str
    """The file's key, below the job's input folder."""
    data: IO[bytes]
    size: int
    records: list[tuple[int, str]] = field(default_factory=list)
    """Where each record's line starts, and its id."""


class Job:
    """A batch job that was submitted to the local Bedrock."""

    request: Json
    """What `create_model_invocation_job` was called with."""
    record_ids: list[str]
    """The records' ids in the order of the input, once that has been read."""

    def __init__(self, request: Json, region: str) -> None:
        self.request, self.region = request, region
        self.name: str = request["jobName"]
        self.id = secrets.token_hex(6)
        self.arn = f"arn:aws:bedrock:{region}:123456789012:model-invocation-job/{self.id}"
        self.status, self.message = "Submitted", ""
        self.record_ids = []
        self.submitted = time.time()
        self._modified = self.submitted
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._released, self._ended = threading.Event(), threading.Event()

    def release(self) -> None:
        """Let the job run, if it is held."""
        self._released.set()

    def wait(self, timeout: float | None = 60) -> str:
        """Wait until the job has ended, and return its status. Raises `TimeoutError` after `timeout` seconds."""
        if not self._ended.wait(timeout):
            raise TimeoutError(f"The job {self.name} is still {self.status} after {timeout} seconds.")
        return self.status

    def stop(self) -> bool:
        """Stop before the next record, keeping the output so far. Returns False if the job had ended."""
        with self._lock:
            if self._ended.is_set():
                return False
            self.status = "Stopping"
        self.release()
        return True

    def describe(self) -> Json:
        """The job, as `get_model_invocation_job` gives it."""
        hours = self.request.get("timeoutDurationInHours", 72)
        with self._lock:
            fields = {name: value for name, value in self.request.items() if name != "tags"}
            fields |= {"jobArn": self.arn, "status": self.status, "timeoutDurationInHours": hours}
            fields |= {"submitTime": self.submitted, "lastModifiedTime": self._modified}
            fields |= {"jobExpirationTime": self.submitted + hours * 3600, **self._record_counts()}
            if self.message:
                fields["message"] = self.message
            if self._ended.is_set():
                fields["endTime"] = self._modified
        return fields

    def run(self, plan: JobPlan, limits: JobLimits, s3: Any, answer: AnswerRecord) -> None:
        """Take the job from validation to its end. This is its thread's work."""
        try:
            with contextlib.ExitStack() as open_files:
                self._move_to("Validating")
                files = [
                    self._download(s3, key, open_files.enter_context(tempfile.TemporaryFile()))
                    for key in self._input_keys(s3)
                ]
                self._validate(files, limits)
                self._move_to("Scheduled")
                if plan.held:
                    self._released.wait()
                self._process(files, plan, s3, answer)
        except _Invalid as fault:
            self._end("Failed", str(fault))
        except Exception:
            self._end("Failed", f"The local Bedrock could not run the job:\n{traceback.format_exc()}")
        else:
            self._end(plan.status, plan.message or _MESSAGES.get(plan.status, ""))

    def _move_to(self, status: str) -> None:
        with self._lock:
            if self.status != "Stopping":
                self.status, self._modified = status, time.time()

    def _end(self, status: str, message: str) -> None:
        with self._lock:
            self.status, self.message = ("Stopped", "") if self.status == "Stopping" else (status, message)
            self._modified = time.time()
            self._ended.set()

    def _input_keys(self, s3: Any) -> Iterator[str]:
        bucket, key = self._location("Input")
        folder = key.rstrip("/") + "/" if key else ""
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
            for found in (item["Key"] for item in page.get("Contents", ())):
                if found.endswith(".jsonl") and (found == key or found.startswith(folder)):
                    yield found

    def _download(self, s3: Any, key: str, data: IO[bytes]) -> _InputFile:
        bucket, given = self._location("Input")
        data.writelines(s3.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(2**20))
        name = key.rpartition("/")[2] if key == given else key.removeprefix(given).lstrip("/")
        file, start = _InputFile(name, data, data.tell()), 0
        data.seek(0)
        for number, line in enumerate(data, 1):
            if line.strip():
                file.records.append((start, _record_id(line, f"Line {number} of {name}")))
            start += len(line)
        return file

    def _validate(self, files: list[_InputFile], limits: JobLimits) -> None:
        self.record_ids = [record_id for file in files for _, record_id in file.records]
        count = len(self.record_ids)
        if not files:
            raise _Invalid("No .jsonl file was found at the input location.")
        if count < limits.min_records:
            raise _Invalid(
                f"The job contains less records ({count}) than the required minimum of: {limits.min_records}"
            )
        if count > limits.max_records:
            raise _Invalid(f"The job contains more records ({count}) than the maximum of: {limits.max_records}")
        if any(file.size > limits.max_file_bytes for file in files):
            raise _Invalid(f"An input file is larger than the maximum of {limits.max_file_bytes} bytes.")
        if sum(file.size for file in files) > limits.max_job_bytes:
            raise _Invalid(f"The input files are larger than the job's maximum of {limits.max_job_bytes} bytes.")

    def _process(self, files: list[_InputFile], plan: JobPlan, s3: Any, answer: AnswerRecord) -> None:
        total = len(self.record_ids)
        usual = {"Completed": total, "PartiallyCompleted": total // 2}.get(plan.status, 0)
        left = usual if plan.processed is None else plan.processed
        if not left or self.status == "Stopping":
            return
        self._move_to("InProgress")
        bucket, key = self._location("Output")
        folder = f"{key.rstrip('/')}/{self.id}".lstrip("/")
        for file in files:
            if plan.shuffled:
                random.Random(0).shuffle(file.records)
            records = file.records[:left]
            left -= len(records)
            with tempfile.TemporaryFile() as output:
                for start, record_id in records:
                    if self.status == "Stopping":
                        break
                    file.data.seek(start)
                    output.write(self._output_line(record_id, json.loads(file.data.readline())["modelInput"], answer))
                output.seek(0)
                s3.put_object(Bucket=bucket, Key=f"{folder}/{file.name}.out", Body=output)
        tokens = {"inputTokenCount": self._counts["input"], "outputTokenCount": self._counts["output"]}
        s3.put_object(Bucket=bucket, Key=f"{folder}/manifest.json.out", Body=dumps(self._record_counts() | tokens))

    def _output_line(self, record_id: str, model_input: Json, answer_record: AnswerRecord) -> bytes:
        body = json.dumps(model_input)
        request, malformed = parse(self.request["modelId"], body.encode(), stream=False, region=self.region)
        request.job, request.record_id = self.name, record_id
        answer = answer_record(request, malformed)
        if answer.drop:
            return b""
        response = render(answer, stream=False)
        assert isinstance(response.body, bytes)
        if response.status == 200:
            usage = answer.usage or {}
            self._counts.update(success=1, input=usage.get("inputTokens", 0), output=usage.get("outputTokens", 0))
            outcome = b'"modelOutput":' + response.body
        else:
            self._counts["error"] += 1
            message = answer.error[1] if answer.error else response.body.decode(errors="replace")
            outcome = b'"error":' + dumps({"errorCode": response.status, "errorMessage": message}).encode()
        # Joined as bytes, so that a script can garble a record's output.
        return b'{"modelInput":%b,%b,"recordId":%b}\n' % (body.encode(), outcome, dumps(record_id).encode())

    def _record_counts(self) -> dict[str, int]:
        success, error = self._counts["success"], self._counts["error"]
        return {
            "totalRecordCount": len(self.record_ids),
            "processedRecordCount": success + error,
            "successRecordCount": success,
            "errorRecordCount": error,
        }

    def _location(self, side: str) -> tuple[str, str]:
        """The bucket and the key of the "Input" or the "Output"."""
        uri = self.request[f"{side.lower()}DataConfig"][f"s3{side}DataConfig"]["s3Uri"]
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        return bucket, key


def _record_id(line: bytes, place: str) -> str:
    """The id of the record on this line. The service gives one to a record that has none."""
    try:
        record = json.loads(line)
    except ValueError as fault:
        raise _Invalid(f"{place} is not valid JSON.") from fault
    if not isinstance(record, dict) or not isinstance(record.get("modelInput"), dict):
        raise _Invalid(f"{place} is not a JSON object with a modelInput.")
    return str(record.get("recordId") or secrets.token_hex(6)[:11].upper())
