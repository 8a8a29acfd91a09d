"""Rows whose first reply comes from a batch job, on the local Bedrock over moto's S3."""

import random
import signal
import time
from collections import Counter

import pytest
from botocore.client import BaseClient
from pydantic import BaseModel

from converse_loop import Loop
from converse_loop.batch import BatchStopped, _jobs, run_batch
from converse_loop.errors import UsageError
from converse_loop.testing import JobPlan, drop, error, raw, reply
from tests.batch.kit import HAIKU, PDF, answers, needs_signals, output, write_rows
from tests.batch.shop import loop, prompt_of
from tests.helpers import wait_until

JOB = ("s3://work/jobs", "arn:aws:iam::123456789012:role/jobs")
ON_DEMAND = ("batch", "in.jsonl", "-o", "out.jsonl", "--model", HAIKU)
COMMAND = (*ON_DEMAND, "--job", JOB[0], "--role", JOB[1])
PROMPTS = [f"row{number}" for number in range(100)]
ANSWERS = [(str(number), prompt) for number, prompt in enumerate(PROMPTS, 1)]


class Label(BaseModel):
    label: str


@pytest.fixture(autouse=True)
def jobs(bedrock, s3, monkeypatch):
    monkeypatch.setattr(_jobs, "FIRST_POLL", 0.02)
    write_rows(PROMPTS)
    return bedrock.jobs


@pytest.fixture
def small_jobs(jobs, monkeypatch):
    jobs.limits.min_records, jobs.limits.max_records = 10, 30
    monkeypatch.setattr(_jobs, "MIN_RECORDS", 10)
    monkeypatch.setattr(_jobs, "MAX_RECORDS", 30)


def test_a_job_gives_the_same_output_at_half_the_price(cli, bedrock, jobs):
    system = ("--system", "A long rule. " * 50)
    for _ in range(2):
        ran = cli(*COMMAND, *system)
        assert (ran.status, answers(), bedrock.requests, len(jobs.submitted)) == (0, ANSWERS, [], 1)
    assert "Rows answered by jobs: 100. On demand: 0." in ran.err
    halved = [row["cost"] for row in output()]
    cli(*ON_DEMAND, *system, "--journal", "other", "--overwrite")
    assert halved == pytest.approx([row["cost"] / 2 for row in output()])
    assert not bedrock.refusals


def test_a_record_is_the_rows_own_request_without_cache_points(bedrock):
    seen, items = [], [[PDF, prompt] for prompt in PROMPTS]
    bedrock.respond(lambda request: seen.append(request) or '{"label": "x"}')
    typed = Loop(HAIKU, output=Label, system="Label it.", temperature=0)
    assert {outcome.result.output.label for outcome in run_batch(typed, items, journal="j", job=JOB)} == {"x"}
    next(run_batch(typed.replace(cache=False), items[:1]))
    first, on_demand = (request for request in seen if prompt_of(request) == "row0")
    assert (bool(first.job), on_demand.job, dict(first)) == (True, None, dict(on_demand))


def test_failed_lost_garbled_and_invalid_records_finish_on_demand(bedrock, caplog):
    faults = {"row1": error("ModelErrorException"), "row2": drop(), "row3": raw(b"{"), "row4": raw(b"{}"), "row5": "?"}

    def answer(request):
        good = f'{{"label": "{prompt_of(request)}"}}'
        return faults.get(prompt_of(request), good) if request.job else good

    bedrock.respond(answer)
    outcomes = list(run_batch(Loop(HAIKU, output=Label), PROMPTS, journal="j", job=JOB))
    assert [outcome.error or outcome.result.output.label for outcome in outcomes] == PROMPTS
    assert sorted(map(prompt_of, bedrock.requests)) == list(faults)
    assert [outcome.row["prompt"] for outcome in outcomes if outcome.source == "on demand"] == list(faults)
    assert "5 of the rows were finished on demand" in caplog.text


def test_rows_are_split_and_a_remainder_runs_on_demand(cli, bedrock, jobs, small_jobs):
    ran = cli(*COMMAND, "--limit", 95)
    assert (answers(), len(bedrock.requests)) == (ANSWERS[:95], 5)
    assert [len(job.record_ids) for job in jobs.submitted] == [30, 30, 30]
    assert "so 5 will run on demand" in ran.err


def test_rows_are_split_by_size_too(cli, bedrock, jobs, small_jobs, monkeypatch):
    jobs.limits.max_file_bytes = 3000
    monkeypatch.setattr(_jobs, "MAX_BYTES", 3000)
    assert (cli(*COMMAND).status, answers()) == (0, ANSWERS)
    assert len(jobs.submitted) > 4


def test_jobs_take_turns_where_the_quota_is_full(cli, bedrock, jobs, small_jobs):
    jobs.script(JobPlan(), error("ServiceQuotaExceededException"))
    assert (cli(*COMMAND).status, len(jobs.submitted), bedrock.requests) == (0, 4, [])


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        (JobPlan("Failed", "The role cannot read the bucket."), "The role cannot read the bucket"),
        (JobPlan("Expired"), "Expired"),
        (error("ValidationException", "No such role."), "No such role"),
    ],
)
def test_a_job_that_fails_stops_the_batch_and_can_be_tried_again(cli, bedrock, jobs, plan, reason):
    jobs.script(plan)
    ran = cli(*COMMAND)
    assert (ran.status, reason in ran.err, bedrock.requests) == (1, True, [])
    assert {row["status"] for row in output()} == {"not started"}
    assert (cli(*COMMAND).status, answers(), bedrock.requests) == (0, ANSWERS, [])


def test_so_does_one_whose_every_record_fails(bedrock):
    bedrock.respond(error("ValidationException", "No such field."))
    with pytest.raises(BatchStopped, match="No such field"):
        list(run_batch(Loop(HAIKU), PROMPTS, journal="j", job=JOB))
    assert not bedrock.requests


def test_what_a_failed_job_did_answer_is_kept(cli, bedrock, jobs):
    jobs.script(JobPlan("Expired", processed=60))
    assert cli(*COMMAND).status == 1
    assert (cli(*ON_DEMAND).status, answers(), len(bedrock.requests)) == (0, ANSWERS, 40)


@pytest.mark.parametrize("ending", ["PartiallyCompleted", "Expired"])
def test_a_rest_that_is_too_small_for_a_job_still_gets_one(cli, bedrock, jobs, ending):
    jobs.script(JobPlan(ending, processed=60))
    cli(*COMMAND)
    ran = cli(*COMMAND)
    assert (ran.status, answers(), bedrock.requests) == (0, ANSWERS, [])
    assert [len(job.record_ids) for job in jobs.submitted] == [100, 100]
    assert "jobs: 100. On demand: 0." in ran.err


def test_only_cut_rows_go_into_the_next_job(cli, bedrock, jobs, small_jobs):
    bedrock.script(*[reply("Ha", stop_reason="max_tokens")] * 20)
    assert cli(*COMMAND).status == 3
    assert (cli(*COMMAND, "--max-tokens", 9999, "--keep-done").status, answers()) == (0, ANSWERS)
    assert ([len(job.record_ids) for job in jobs.submitted[4:]], bedrock.requests) == ([20], [])


@pytest.mark.parametrize(
    ("refused", "arguments", "message"),
    [
        (loop.replace(model=HAIKU), {}, "take no tools, and this loop has 'cancel'"),
        (Loop(), {}, "no batch jobs for .*sonnet-5-5"),
        (Loop("us.amazon.nova-pro-v1:0", output=Label), {}, "typed answer"),
        (Loop(HAIKU, output=dict[str, int]), {}, "typed answer"),
        (Loop(HAIKU), {"cost_budget": 1}, "budget"),
        (Loop(HAIKU), {"journal": None}, "needs journal"),
        (Loop(HAIKU), {"job": JOB[0]}, "and a role"),
        (Loop(HAIKU), {"job": ("s3://work/a b", JOB[1])}, "s3://BUCKET/PREFIX"),
        (Loop(HAIKU), {"job": (JOB[0], "jobs")}, "is an ARN"),
    ],
)
def test_what_no_job_can_do_is_refused_before_any_upload(bedrock, s3, refused, arguments, message):
    with pytest.raises(UsageError, match=message):
        list(run_batch(refused, PROMPTS, **{"journal": "j", "job": JOB} | arguments))
    assert (s3.list_objects_v2(Bucket="work")["KeyCount"], bedrock.requests) == (0, [])


def test_many_rows_that_no_job_can_take_are_not_run_at_the_full_price(bedrock):
    with pytest.raises(UsageError, match="no job can take them"):
        list(run_batch(Loop(HAIKU), [[*[PDF] * 6, prompt] for prompt in PROMPTS], journal="j", job=JOB))
    assert not bedrock.requests


def test_a_lost_answer_to_the_submission_makes_no_second_job(cli, jobs):
    jobs.script(JobPlan(lose_reply=True))
    assert (cli(*COMMAND).status, len(jobs.submitted)) == (0, 1)


@needs_signals
def test_nor_does_a_kill_between_submitting_and_hearing_back(cli, start, jobs):
    def kill(job):
        process.kill()
        process.wait()
        return JobPlan()

    jobs.script(kill)
    process = start(*COMMAND)
    wait_until(lambda: jobs.submitted)
    assert (cli(*COMMAND).status, answers(), len(jobs.submitted)) == (0, ANSWERS, 1)


@needs_signals
def test_ctrl_c_leaves_the_job_running_and_any_later_run_collects_it(cli, start, bedrock, jobs):
    jobs.script(JobPlan(held=True))
    process = start(*COMMAND)
    assert "Submitted 100 rows" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    (job,) = jobs.submitted
    assert (
        f"aws bedrock stop-model-invocation-job --region us-east-1 --job-identifier {job.arn}" in process.stderr.read()
    )
    jobs.release()
    assert (cli(*ON_DEMAND).status, answers(), len(jobs.submitted), bedrock.requests) == (0, ANSWERS, 1, [])


@needs_signals
def test_random_kills_leave_every_row_submitted_once(cli, start, bedrock, jobs):
    prompts, chance, submitted = [f"row{number}" for number in range(1500)], random.Random(3), Counter()

    def answer(request):
        prompt = prompt_of(request)
        submitted[prompt] += bool(request.job)
        return {"07": drop(), "13": error("ModelErrorException")}.get(prompt[-2:], prompt) if request.job else prompt

    bedrock.respond(answer)
    write_rows(prompts)
    for milestone in ("", "Submitted", "answered", ""):
        process = start(*COMMAND)
        if milestone in ("Submitted", "answered"):
            next((line for line in process.stderr if milestone in line), None)
        else:
            time.sleep(chance.uniform(0.5, 1))
        process.kill()
        process.wait()
    assert cli(*COMMAND).status == 0
    assert ([row["text"] for row in output()], submitted) == (prompts, Counter(prompts))


def test_a_job_is_found_on_a_later_page_of_the_listing(cli, jobs, monkeypatch):
    call, created = BaseClient._make_api_call, []

    def with_faults(client, operation, params):
        if operation == "ListModelInvocationJobs" and not params.pop("nextToken", None):
            return {"invocationJobSummaries": [], "nextToken": "more"}
        answer = call(client, operation, params)
        if operation == "CreateModelInvocationJob":
            created.append(params)
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(BaseClient, "_make_api_call", with_faults)
    assert (cli(*COMMAND).status, cli(*COMMAND).status, len(created), answers()) == (130, 0, 1, ANSWERS)


def test_a_job_that_runs_out_of_time_is_followed_by_another(cli, bedrock, jobs):
    write_rows([f"row{number}" for number in range(130)])
    jobs.script(JobPlan(status="PartiallyCompleted", processed=10))
    ran = cli(*COMMAND)
    assert (ran.status, bedrock.requests, "ran out of time" in ran.err) == (0, [], True)
    assert [job.request["timeoutDurationInHours"] for job in jobs.submitted] == [168, 168]


GUARDS = {
    "guardrail": {"guardrailConfig": {"guardrailIdentifier": "abc123", "guardrailVersion": "1"}},
    "before_prompt": {"before_prompt": lambda text, ctx: "[hidden]"},
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_that_a_job_might_go_round_rules_it_out(jobs, guard):
    with pytest.raises(UsageError, match=guard):
        next(run_batch(Loop(HAIKU, **GUARDS[guard]), PROMPTS, journal="j", job=JOB))
    assert not jobs.submitted


def test_a_jobs_reply_passes_after_reply(bedrock):
    shouting = Loop(HAIKU, after_reply=lambda text, ctx: text.upper())
    outcomes = run_batch(shouting, PROMPTS, journal="j", job=JOB)
    assert ([outcome.result.text for outcome in outcomes], bedrock.requests) == (list(map(str.upper, PROMPTS)), [])


def test_a_job_has_each_distinct_prompt_once(cli, bedrock):
    seen = []
    bedrock.respond(lambda request: seen.append(bool(request.job)) or prompt_of(request))
    write_rows(PROMPTS * 2)
    assert cli(*COMMAND, "--dedupe").status == 0
    assert ([row["text"] for row in output()], seen) == (PROMPTS * 2, [True] * 100)
