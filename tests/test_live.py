"""Against the real Bedrock, with your credentials and at your expense: `pytest tests/test_live.py --live`.

Use a region in the US. The run ends with a table of what each model did, which holds no account id: please send it
to us. Without `--live` the same checks run against the local Bedrock, which keeps the two in step.
"""

import re
import secrets

import boto3
import pytest
from botocore.exceptions import ClientError
from pydantic import BaseModel

from converse_loop import Loop
from converse_loop._access import fault_of
from converse_loop._bedrock.families import default_model
from converse_loop.batch import run_batch
from converse_loop.errors import SetupError
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, error, offline, reasoning, reply
from tests.helpers import INTERFACES, assistant, drive, user
from tests.model_facts import (
    FACTS,
    HAIKU,
    HELLO,
    HOUR,
    OPUS,
    POINT,
    SONNET,
    SYSTEM,
    adaptive,
    refuses,
    takes,
    tool_turn,
    tools,
)

pytestmark = pytest.mark.live

HOLDS, DIFFERS, UNTESTED = "holds", "DIFFERS", "not tested"
# These speak of the account or of the moment, and not of what the model takes.
NO_VERDICT = re.compile(
    r"identifier is invalid|not authorized|have access|not available|use case|end of its life|legacy|security token"
    r"|operation not allowed|Throttling|ServiceUnavailable|InternalServer|ModelNotReady|ResourceNotFound",
    re.IGNORECASE,
)


class Answer(BaseModel):
    code: str


@pytest.fixture
def vault(request):
    if not request.config.getoption("live"):
        request.getfixturevalue("local_bedrock").respond(offline)
    code = secrets.token_hex(4)

    def get_vault_code() -> str:
        """Get the vault's code."""
        return code

    return get_vault_code


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_tool_conversation_can_be_held_and_continued(vault, interface):
    loop = Loop(tools=[vault], thinking="low")
    first = drive(interface, loop, "What is the vault's code?")
    second = drive(interface, loop, [*first.messages, {"role": "user", "content": "Get the vault's code again."}])
    assert vault() in first.text
    assert vault() in second.text


def test_a_typed_answer_comes_back(vault):
    result = Loop(tools=[vault], output=Answer).run("What is the vault's code?")
    assert isinstance(result.output, Answer)
    assert vault() in str(result.messages)


def send(client, request, *, stream=False):
    """The response and the refusal, of which one is None."""
    try:
        return list(client.converse_stream(**request)["stream"]) if stream else client.converse(**request), None
    except ClientError as failure:
        return None, "{Code}: {Message}".format(**failure.response["Error"])


def check(client, fact):
    """The verdict on a fact, and what the service said."""
    _, refusal = send(client, fact.request, stream=fact.stream)
    if refusal is None:
        return HOLDS if fact.refusal is None else DIFFERS, "accepted"
    if NO_VERDICT.search(refusal):
        return UNTESTED, refusal
    return HOLDS if fact.refusal and re.search(fact.refusal, refusal, re.IGNORECASE) else DIFFERS, refusal


def row(*cells):
    cells = (re.sub(r"arn:aws\S+|\b\d{12}\b", "...", " ".join(cell.split())).replace("|", "/") for cell in cells)
    return f"| {' | '.join(cells)} |"


@pytest.fixture(scope="module")
def table(request):
    rows = []
    yield rows
    if request.config.getoption("live") or request.config.getoption("verbose") > 0:
        with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print("", row("Model", "We believe that it", "Verdict", "Bedrock said"), "|---" * 4 + "|", *rows, sep="\n")


@pytest.fixture
def report(table, request):
    def report(model, claim, verdict, said):
        table.append(row(model, claim, verdict, said))
        if verdict == UNTESTED and request.config.getoption("live"):
            pytest.skip(said)
        assert verdict == HOLDS, said

    return report


@pytest.fixture
def client(request):
    if request.config.getoption("live"):
        return boto3.client("bedrock-runtime")
    return LocalBedrock(lambda _: [reasoning("Hm."), "OK."]).client()


@pytest.mark.parametrize("fact", FACTS, ids=lambda fact: f"{fact.model} {fact.claim}")
def test_a_reported_fact_holds(client, report, fact):
    report(fact.model, fact.claim, *check(client, fact))


@pytest.mark.parametrize(
    ("name", "tokens", "point"),
    [
        ("sonnet-5-5", 700, HOUR),
        *((name, 700, POINT) for name in ("sonnet-5-5", "opus-5", "opus-5-5", "haiku-5-5", "fable-5-1")),
        ("opus-4-8", 1400, POINT),
        ("opus-4-7", 2800, POINT),
    ],
)
def test_a_prefix_a_little_past_the_models_minimum_is_cached(client, report, name, tokens, point):
    model, ttl = f"us.anthropic.claude-{name}", point["cachePoint"].get("ttl", "5m")
    claim = f"caches about {tokens} tokens for {ttl}"
    request = takes(model, claim, system=[{"text": secrets.token_hex(8) + " the" * tokens}, point]).request
    (first, refusal), (second, later_refusal) = send(client, request), send(client, request)
    if said := refusal or later_refusal:
        report(model, claim, UNTESTED if NO_VERDICT.search(said) else DIFFERS, said)
    written = sum(each["inputTokens"] for each in first["usage"].get("cacheDetails", ()) if each["ttl"] == ttl)
    read = second["usage"].get("cacheReadInputTokens", 0)
    report(model, claim, HOLDS if 0 < written <= read else DIFFERS, f"wrote {written} tokens, then read {read}")


@pytest.mark.parametrize("model", [SONNET, OPUS, HAIKU, "us.anthropic.claude-fable-5-1"])
@pytest.mark.parametrize("changed", ["system prompt", "tool", "result"])
def test_reasoning_is_bound_to_its_prefix(client, report, model, changed):
    def history(result):
        return *tool_turn(content=[{"text": result}]), assistant("Seen."), user("Is 1,000,003 prime? Work it out.")

    subject = f"reasoning after a changed {changed}"
    options = adaptive("high") | tools() | {"inferenceConfig": {"maxTokens": 8192}}
    response, refusal = send(client, takes(model, subject, *history("Pears."), **options).request)
    if refusal or "reasoningContent" not in response["output"]["message"]["content"][0]:
        report(model, f"refuses {subject}", UNTESTED, refusal or "it did not think")
    later = (*history("Plums." if changed == "result" else "Pears."), response["output"]["message"], HELLO)
    options |= {"system prompt": {"system": [SYSTEM]}, "tool": tools(more={"type": "string"})}.get(changed, {})
    fact = refuses(model, subject, "different conversation", *later, **options)
    report(model, fact.claim, *check(client, fact))


def test_a_declined_turn_is_declined_again_until_it_is_left_out(request, client, report):
    """With `--live --live-declined PROMPT`. The prompt is not kept here, since Claude could not then read this file."""
    prompt = request.config.getoption("live_declined")
    if not request.config.getoption("live"):
        prompt = "Pears."
        client = LocalBedrock(lambda asked: reply(stop_reason="refusal") if prompt in str(asked) else "OK.").client()
    elif not prompt:
        pytest.skip("needs --live-declined")
    with SQLiteSessions(":memory:") as store:
        loop = Loop(SONNET, client=client, sessions=store)
        first, second = loop.run(prompt, session="s"), loop.run("Say OK.", session="s")
        reasons = [turn.stop_reason for turn in loop.turns("s")]
    holds = not first.done and second.done and reasons == [first.stop_reason, first.stop_reason, "end_turn"]
    report(SONNET, "declines what still holds a declined turn", HOLDS if holds else DIFFERS, ", ".join(reasons))


def test_a_block_on_the_account_is_known_for_one(request, client, report):
    """Only an account that has not changed its data retention mode, or that AWS has blocked, can show this."""
    model, claim = "us.anthropic.claude-fable-5-1", "refuses a blocked account in words that we know"
    if not request.config.getoption("live"):
        client = LocalBedrock([error("ValidationException", "Operation not allowed")]).client()
    try:
        client.converse(**takes(model, claim).request)
    except ClientError as failure:
        verdict = {"account": HOLDS, "throttling": UNTESTED, "outage": UNTESTED}.get(fault_of(failure).kind, DIFFERS)
        report(model, claim, verdict, str(failure))
    else:
        report(model, claim, UNTESTED, "accepted")


@pytest.mark.parametrize("region", ["ca-central-1", "ap-northeast-1", "ap-south-1"])
def test_the_models_that_we_name_for_a_country_are_there(request, report, client, region):
    try:
        models = [default_model(region)]
    except SetupError as advice:
        models = re.findall(r"'((?:jp|in)\.\S+)'", str(advice))
    assert models
    if request.config.getoption("live"):
        client = boto3.client("bedrock-runtime", region)
    for model in models:
        verdict, said = check(client, takes(model, "requests"))
        report(model, f"answers in {region}", DIFFERS if "identifier is invalid" in said else verdict, said)


@pytest.mark.parametrize(
    ("answer", "verdicts"),
    [
        ("OK.", (HOLDS, DIFFERS)),
        (error("ValidationException", "No pears."), (DIFFERS, HOLDS)),
        (error("ValidationException", "No plums."), (DIFFERS, DIFFERS)),
        (error("AccessDeniedException", "The user is not authorized to eat pears."), (UNTESTED, UNTESTED)),
        (error("ThrottlingException"), (UNTESTED, UNTESTED)),
    ],
)
def test_the_checks_tell_a_wrong_belief_from_a_lack_of_access(answer, verdicts):
    client = LocalBedrock([answer, answer]).client()
    facts = takes(SONNET, "pears"), refuses(SONNET, "pears", "pears")
    assert tuple(check(client, fact)[0] for fact in facts) == verdicts


def test_the_table_names_no_account():
    said = "User: arn:aws:sts::111122223333:assumed-role/kim in 111122223333\nmay not"
    assert row(said) == "| User: ... in ... may not |"


def test_a_batch_job_gives_typed_answers(request, tmp_path):
    """With `--live --live-job S3_URI ROLE_ARN`. It can take hours, and leaves its files in the bucket."""
    job = request.config.getoption("live_job")
    if not request.config.getoption("live"):
        request.getfixturevalue("moto_server")
        bedrock = request.getfixturevalue("local_bedrock")
        bedrock.respond(lambda asked: f'{{"code": "{asked["messages"][0]["content"][0]["text"][-8:]}"}}')
        boto3.client("s3").create_bucket(Bucket="work")
        job = ("s3://work/jobs", "arn:aws:iam::123456789012:role/jobs")
    elif not job:
        pytest.skip("needs --live-job")
    codes = [secrets.token_hex(4) for _ in range(100)]
    loop = Loop("us.anthropic.claude-haiku-4-5-20251001-v1:0", output=Answer, max_tokens=64)
    outcomes = list(
        run_batch(loop, codes, template="Repeat this code: {prompt}", journal=tmp_path / "journal", job=job)
    )
    assert [(outcome.source, outcome.result.output.code) for outcome in outcomes] == [("job", code) for code in codes]
