"""Arbitrary replies, tool values and interruptions, through each family. LOOP_EXAMPLES sets how many for each."""

import itertools
import os

import pytest
from botocore.exceptions import ClientError
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from converse_loop import Loop, tool
from converse_loop.errors import BadReply
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, cut, drop, error, reasoning, reply
from tests.helpers import INTERFACES, drive, results, user

from .support import MODELS, PDF, PNG, Bedrock, find, without_points

texts = st.sampled_from(["", " ", "\n", "words", "trailing ", "\ud83d", "\0", "東京"]) | st.text(max_size=5)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts


def nested(leaves):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=4)


files = st.sampled_from([PNG, PDF, {"document": {"name": "a.b", "format": "txt", "source": {"bytes": b"text"}}}])
values = st.one_of(
    nested(scalars | st.decimals() | st.datetimes() | st.binary(max_size=4) | st.frozensets(st.integers(), max_size=2)),
    st.lists(files | texts, max_size=8),
    st.builds(ValueError, texts),
    st.builds(KeyboardInterrupt),
)
ids = st.sampled_from(["a", "a", "a_2", "functions.act:0", "i" * 70]) | texts
good_calls = st.builds(call, st.sampled_from(["act", "peek"]), id=ids)
parts = st.one_of(
    good_calls,
    st.builds(call, st.sampled_from(["act", "a.ct", "n" * 65]) | texts, nested(scalars), id=ids),
    texts,
    st.builds(reasoning, st.sampled_from(["", "Hmm.\n"])),
    st.just({"reasoningContent": {"redactedContent": b"\0\xff"}}),
    st.builds(lambda text: {"citationsContent": {"content": [{"text": text}], "citations": [{"title": "T"}]}}, texts),
    st.just({"hologram": {}}),
)
WHOLE = ["tool_use", "end_turn"]
CUT = ["max_tokens", "stop_sequence", "content_filtered", "guardrail_intervened", "malformed_tool_use", "new_reason"]
FAULTS = {
    "no stop": cut,
    "throttled": lambda step: error("ThrottlingException", after=step),
    "dropped": lambda step: drop(),
    "fatal": lambda step: error("AccessDeniedException"),
}
replies = st.tuples(
    st.builds(lambda *lists: [*itertools.chain(*lists)], st.lists(parts, max_size=4), st.lists(good_calls, max_size=2)),
    st.sampled_from(WHOLE) | st.sampled_from([*CUT, *FAULTS]),
)
# An interface, a new prompt or none, and the event at which Ctrl-C comes.
runs = st.tuples(st.sampled_from(INTERFACES), st.sampled_from([None, "More."]), st.none() | st.integers(0, 12))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    bedrock = Bedrock()
    with bedrock.serve():
        yield bedrock, SQLiteSessions(tmp_path_factory.mktemp("sessions") / "db"), itertools.count()


def is_made_up(message):
    """Whether the request closed a history that ended in a reply. Until that is answered, a prompt may replace it."""
    notices = ["truncated" in str(result["content"]) for result in results(message)]
    return message == user("Continue.") or (notices and all(notices))


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=int(os.environ.get("LOOP_EXAMPLES", "5")), phases=[Phase.generate])
@given(
    st.lists(replies, min_size=3, max_size=6),
    st.lists(values, min_size=1, max_size=4),
    st.lists(runs, min_size=3, max_size=5),
    st.booleans(),
)
def test_no_request_is_refused_no_prefix_changes_and_no_cut_call_runs(
    served, monkeypatch, model, script, returns, plan, stored
):
    bedrock, sessions, numbers = served
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", bedrock.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    bedrock.requests.clear()
    bedrock.refusals.clear()
    script, returns, allowed, acted, peeked = iter(script), itertools.cycle(returns), set(), [], []

    def numbered(part, whole):
        if not isinstance(part, dict) or part.get("toolUse", {}).get("input") != {}:
            return part
        number = next(numbers)
        allowed.update([number] * whole)
        return {"toolUse": part["toolUse"] | {"input": {"number": number}}}

    def respond(request):
        content, ending = next(script, (["Done."], "end_turn"))
        content = [numbered(part, ending in WHOLE) for part in content]
        step = reply(*content, stop_reason=None if ending in FAULTS else ending, usage={"outputTokens": 1})
        return FAULTS[ending](step) if ending in FAULTS else step

    def noting(ran):
        def function(number: int):
            ran.append(number)
            if isinstance(value := next(returns), BaseException):
                raise type(value)(*value.args)
            return value

        return function

    def on_event(_):
        if next(events) == interrupt_at:
            raise KeyboardInterrupt

    bedrock.respond(respond)
    tools = {"act": noting(acted), "peek": tool(noting(peeked), read_only=True)}
    loop = Loop(model, tools=tools, system="Be brief.", sessions=sessions, on_event=on_event)
    history, session = [], str(next(numbers)) if stored else None
    for interface, prompt, interrupt_at in plan:  # noqa: B007
        events, new = itertools.count(), [user(prompt or "Go.")] if prompt or not history else []
        try:
            history = drive(interface, loop, new if stored else history + new, session=session).messages
        except (KeyboardInterrupt, ClientError, BadReply) as stopped:
            history = stopped.result.messages

    assert bedrock.refusals == []
    assert set(acted + peeked) <= allowed
    assert len(acted) == len(set(acted))
    assert find(history, "cachePoint") == []
    for before, after in itertools.pairwise(bedrock.requests):
        if "was left out" in str(
            before["messages"] + after["messages"]
        ):  # Too many files, or a trial after a classifier's refusal.
            continue
        sent = without_points(before["messages"])
        settled = sent[:-1] if is_made_up(sent[-1]) else sent
        assert without_points(after["messages"])[: len(settled)] == settled
        assert (after.get("system"), after["toolConfig"]) == (before.get("system"), before["toolConfig"])
