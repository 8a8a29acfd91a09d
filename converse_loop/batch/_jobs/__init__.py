"""Getting rows' first replies from Bedrock's batch jobs. The rows then run as any others, with that reply given.

A job is stored, with the token that makes its creation idempotent, before it is created. So whenever a run is killed,
the next one finds the job or creates it, and never makes a second.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Self

from ... import Loop
from ..._access import ModelTurn, first_calls
from ..._aws.clients import SharedClient, code_of
from ..._messages import usage as _usage
from ..._result import Result
from ...errors import BatchStopped, UsageError
from .. import _notes, _s3
from .._journal import Journal
from .._ledger import Ledger
from .._notes import Note, read_note
from .._row import Row
from .options import TIER, BedrockJob

TIMEOUT_HOURS = 168  # The longest that Bedrock allows.
MIN_RECORDS, MAX_RECORDS, MAX_BYTES = 100, 100_000, 10**9
FIRST_POLL, LONGEST_POLL = 0.25, 60.0
_NOTES_A_WRITE = 1000
_FILLER = b'{"messages":[{"role":"user","content":[{"text":"Hi"}]}],"inferenceConfig":{"maxTokens":1}}'
_JOBS, _TICKET = "jobs", "job"
_OPEN, _COLLECTED, _FAILED, _TIMED_OUT = "open", "collected", "failed", "timed out"
_COMPLETED, _OUT_OF_TIME, _ABANDONED = "Completed", "PartiallyCompleted", ("Failed", "Expired", "Stopped")


class _Unsubmitted(NamedTuple):
    session: str
    body: bytes
    had_a_job: bool


@dataclass
class _Draft:
    """The input of a job that is not stored yet."""

    name: str
    file: IO[bytes]
    count: int = 0
    is_successor: bool = False
    """Whether it has rows that an earlier job left."""

    def write(self, number: int, body: bytes) -> str:
        """Add a record, and give its id."""
        record = f"{number:011}"
        self.file.write(b'{"recordId":"%b","modelInput":%b}\n' % (record.encode(), body))
        return record


class BedrockJobs:
    """Submits and collects jobs. With no `job`, it only finishes those in the journal, which are paid for already."""

    def __init__(self, loop: Loop[Any], journal: Journal, job: BedrockJob | None, say: Callable[[str], None]) -> None:
        self._journal, self._job, self._say = journal, job, say
        self._calls = first_calls(loop)
        self._jobs = {name: _notes.decode(record) for name, record in journal.read(_JOBS, "").items()}
        self._unsaved: dict[_notes.Address, Note] = {}
        # What the replies that this run has collected were billed.
        self.charges: list[_usage.Charge] = []
        self.tokens = 0

    @classmethod
    def of(cls, loop: Loop[Any], journal: Journal, job: BedrockJob | None, say: Callable[[str], None]) -> Self | None:
        return cls(loop, journal, job, say) if job or journal.read(_JOBS, "") else None

    def run(self, ledger: Ledger, rows: Callable[[], Iterable[Row]]) -> None:
        """Return once every job that these rows need has been collected. One that ran out of time gets a successor."""
        try:
            while any(job["state"] == _TIMED_OUT for job in self._round(ledger, rows())):
                if not self._job:
                    raise BatchStopped(
                        "A job ran out of time. Pass --job to submit the rest, or run this again for the full price."
                    )
        except KeyboardInterrupt:
            for job in self._jobs.values():
                if job["state"] == _OPEN and job["arn"]:
                    self._say(f"The job {job['name']} is still running. To stop it: {_stop(job)}")
            raise

    def _round(self, ledger: Ledger, rows: Iterable[Row]) -> list[Note]:
        """Submit what is not under way, and give the jobs once they have ended."""
        earlier: set[str] = set()
        names = list(self._store_jobs(self._unsubmitted(ledger, rows, earlier)))
        for name, job in self._jobs.items():
            if job["state"] == _OPEN and job["arn"] and name not in (*earlier, *names):
                self._say(f"No row needs the earlier job {name} now. If it still runs, stop it: {_stop(job)}")
        jobs = [self._find(self._jobs[name]) for name in sorted(earlier)] + [self._jobs[name] for name in names]
        self._finish(jobs)
        return jobs

    def first_turn(self, session: str) -> ModelTurn | None:
        output = self._output(session)
        return None if output is None else self._calls.turn(output, TIER)

    def gave_all_of(self, session: str, result: Result[Any]) -> bool:
        output = self._output(session)
        return output is not None and _usage.total_tokens(output.get("usage", {})) == result.usage["totalTokens"]

    def _output(self, session: str) -> Any:
        ticket = read_note(self._journal, (session, _TICKET))
        return read_note(self._journal, (f"job/{ticket['job']}", ticket["record"])).get("output") if ticket else None

    # Submitting.

    def _unsubmitted(self, ledger: Ledger, rows: Iterable[Row], open_jobs: set[str]) -> Iterator[_Unsubmitted]:
        """Each row that needs a new job. Jobs that others wait for go in the set."""
        unfit = 0
        for row in rows:
            if row.problem or not (session := ledger.awaiting_reply(row)):
                continue
            job = self._jobs.get(read_note(self._journal, (session, _TICKET)).get("job", ""))
            if job and job["state"] == _OPEN:
                open_jobs.add(job["name"])
            needs_one = not job or (job["state"] in (_FAILED, _TIMED_OUT) and self._output(session) is None)
            if not (self._job and needs_one):
                continue
            if body := self._body(row):
                yield _Unsubmitted(session, body, had_a_job=bool(job))
            elif (unfit := unfit + 1) == MIN_RECORDS:
                raise UsageError(
                    f"{unfit} rows or more, such as {row.place}, cannot be sent as one plain model call, so no job can "
                    "take them. Leave out --job to run them on demand, which says what is wrong with any that fail."
                )

    def _body(self, row: Row) -> bytes | None:
        """A row that cannot be sent is left to fail on demand, where it is told why."""
        with suppress(Exception):
            return self._calls.body(row.content())
        return None

    def _store_jobs(self, requests: Iterable[_Unsubmitted]) -> Iterator[str]:
        """Split the requests within a job's limits, and give the name of each job."""
        with tempfile.TemporaryFile() as file:
            draft = _Draft(_new_name(), file)
            for session, body, had_a_job in requests:
                if draft.count == MAX_RECORDS or file.tell() + len(body) + 100 > MAX_BYTES:
                    yield from self._store(draft)
                    draft = _Draft(_new_name(), file)
                record = draft.write(draft.count, body)
                draft.count += 1
                draft.is_successor |= had_a_job
                self._unsaved[session, _TICKET] = {"job": draft.name, "record": record}
                self._flush_if_many()
            yield from self._store(draft)

    def _store(self, draft: _Draft) -> Iterator[str]:
        """Store the draft as a job. Its rows' tickets count only once the job itself is stored.

        Rows that a job has left were promised its price, so records of a few tokens make up Bedrock's minimum.
        """
        if draft.count >= MIN_RECORDS or draft.is_successor:
            assert self._job
            for number in range(draft.count, MIN_RECORDS):
                draft.write(number, _FILLER)
            if draft.count < MIN_RECORDS:
                self._say(f"A job takes at least {MIN_RECORDS} records, so one-word ones fill up the next.")
            folder = f"{self._job.prefix}/{draft.name}"
            _s3.upload(draft.file, f"{folder}/input.jsonl")
            job = {"name": draft.name, "folder": folder, "role": self._job.role, "count": draft.count, "arn": None}
            self._save(job, model=self._calls.model, region=self._calls.region, state=_OPEN)
            yield draft.name
        elif draft.count:
            self._say(f"A job takes at least {MIN_RECORDS} rows, so {draft.count:,} will run on demand.")
        draft.file.seek(0)
        draft.file.truncate()

    def _flush_if_many(self) -> None:
        if len(self._unsaved) >= _NOTES_A_WRITE:
            self._journal.note(self._unsaved)
            self._unsaved = {}

    def _save(self, job: Note, **changes: Any) -> None:
        job |= changes
        self._journal.note(self._unsaved | {(_JOBS, job["name"]): job})
        self._jobs[job["name"]], self._unsaved = job, {}

    def _find(self, job: Note) -> Note:
        """An earlier run may have created it and not heard back. Bedrock does not say how long it knows a token."""
        if not job["arn"]:
            for page in _bedrock(job).get_paginator("list_model_invocation_jobs").paginate(nameContains=job["name"]):
                for found in page.get("invocationJobSummaries", ()):
                    self._save(job, arn=found["jobArn"])
        return job

    def _create(self, job: Note, *, others_run: bool) -> None:
        try:
            created = _bedrock(job).create_model_invocation_job(
                jobName=job["name"],
                clientRequestToken=job["name"],
                roleArn=self._job.role if self._job else job["role"],
                modelId=job["model"],
                modelInvocationType="Converse",
                timeoutDurationInHours=TIMEOUT_HOURS,
                inputDataConfig={"s3InputDataConfig": {"s3Uri": f"{job['folder']}/input.jsonl"}},
                outputDataConfig={"s3OutputDataConfig": {"s3Uri": f"{job['folder']}/output/"}},
            )
        except Exception as error:
            if code_of(error) == "ServiceQuotaExceededException" and others_run:
                return  # The job is created again as the others end.
            if code_of(error) in ("ValidationException", "AccessDeniedException", "ServiceQuotaExceededException"):
                self._save(job, state=_FAILED)
            raise
        self._save(job, arn=created["jobArn"])
        self._say(f"Submitted {job['count']:,} rows as the job {job['name']}. Its files stay in {job['folder']}/.")

    # Waiting and collecting.

    def _finish(self, jobs: list[Note]) -> None:
        pause, told, failures = FIRST_POLL, dict[str, str](), list[str]()
        while waiting := [job for job in jobs if job["state"] == _OPEN and (job["arn"] or not failures)]:
            for job in waiting:
                if not job["arn"]:
                    self._create(job, others_run=any(each["arn"] and each["state"] == _OPEN for each in jobs))
            for job in waiting:
                failures += self._poll(job, told) if job["arn"] else []
            if any(job["state"] == _OPEN for job in waiting):
                time.sleep(pause)
                pause = min(pause * 1.5, LONGEST_POLL)
        if failures:
            raise BatchStopped(
                f"{' '.join(failures)} Nothing was run on demand. The same command submits the unanswered rows again, "
                "and without --job it runs them at the full price."
            )

    def _poll(self, job: Note, told: dict[str, str]) -> list[str]:
        """Collect the job if it has ended. This gives why it failed, if it did."""
        found = _bedrock(job).get_model_invocation_job(jobIdentifier=job["arn"])
        status, name = found["status"], job["name"]
        if status not in (_COMPLETED, _OUT_OF_TIME, *_ABANDONED):
            processed = min(found.get("processedRecordCount", 0), job["count"])
            news = f"The job {name} is {status}: {processed:,} of {job['count']:,} rows."
            if told.get(name) != news:
                told[name] = news
                self._say(news)
            return []
        answered, an_error = self._collect(job)
        if status in _ABANDONED or not answered:
            self._save(job, state=_FAILED)
            reason = found.get("message") or an_error or "No reason was given"
            return [
                f"The job {name} ended as {status}, with {answered:,} of {job['count']:,} rows: {reason.rstrip('.')}."
            ]
        if status == _OUT_OF_TIME:
            self._save(job, state=_TIMED_OUT)
            self._say(f"The job {name} ran out of time, with {answered:,} of {job['count']:,} rows answered.")
            return []
        self._save(job, state=_COLLECTED)
        rest = f" The other {job['count'] - answered:,} will run on demand." if answered < job["count"] else ""
        self._say(f"The job {name} answered {answered:,} of {job['count']:,} rows.{rest}")
        return []

    def _collect(self, job: Note) -> tuple[int, str]:
        """Store its replies. This gives how many there are, and one record's error."""
        answered, an_error = 0, ""
        for line in _output_lines(job):
            with suppress(Exception):  # Whatever is wrong with a record, its row runs on demand.
                record = json.loads(line)
                is_a_row = int(record["recordId"]) < job["count"]
                if "error" in record and is_a_row:
                    an_error = str(record["error"]["errorMessage"])
                turn = self._calls.turn(record["modelOutput"], TIER)
                address = (f"job/{job['name']}", str(record["recordId"]))
                self._unsaved[address] = {"output": record["modelOutput"]}
                _usage.add_charge(self.charges, turn.charge)
                self.tokens += _usage.total_tokens(turn.charge["tokens"])
                answered += is_a_row
            self._flush_if_many()
        return answered, an_error


def _output_lines(job: Note) -> Iterator[bytes]:
    for url, _ in _s3.objects(f"{job['folder']}/output/"):
        if url.endswith(".jsonl.out"):
            with tempfile.TemporaryFile() as file:
                _s3.download(url, file)
                yield from file


def _new_name() -> str:
    return f"converse-loop-{os.urandom(10).hex()}"


def _bedrock(job: Note) -> SharedClient:
    return SharedClient("bedrock", job["region"], retries={"mode": "standard", "total_max_attempts": 8})


def _stop(job: Note) -> str:
    return f"aws bedrock stop-model-invocation-job --region {job['region']} --job-identifier {job['arn']}"
