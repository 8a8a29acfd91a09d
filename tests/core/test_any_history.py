"""The core alone, through arbitrary replies, decisions, interruptions and redeploys.

`World` stands in for the driver. It keeps its own account of what ran and what was approved, and stores states through
the real format, so that a kill leaves exactly what had been saved.
"""

import random
from collections import Counter
from itertools import pairwise

import pytest

from converse_loop._core import memory, opening, progress, transitions
from converse_loop._core.calls import Answer, Decision, Ending
from converse_loop._core.progress import Prepared
from converse_loop._core.report import result_of
from converse_loop._core.request import RunRequest
from converse_loop._core.rules import Asks, Limits, Rules, Traits
from converse_loop._core.state import UNREAD, State
from converse_loop._core.steps import Ask, CheckAnswer, Exceed, Prepare, RunTools, Skip, Stop, Summarise, next_step
from converse_loop._messages.json import digest
from converse_loop._messages.outcomes import sealed
from converse_loop.errors import UsageError
from converse_loop.sessions import SessionStore
from converse_loop.sessions._records import Records
from tests.helpers import results, user

NAMES = ["a", "b", "c"]
CHARGE = {"model": "m", "tier": "default", "tokens": {"inputTokens": 1}}
MAX_STEPS = 200


class Killed(BaseException):
    pass


class Interrupted(BaseException):
    pass


class Shelf(SessionStore):
    """A kill may come between any two records of one write."""

    def __init__(self, between_records):
        self.records, self.between_records = {}, between_records

    def acquire(self, session, holder, seconds):
        pass

    def write(self, session, holder, records, seconds=None):
        for name, value in records.items():
            self.between_records()
            self.records[name] = value

    def read(self, session, prefix):
        return {name: value for name, value in self.records.items() if name.startswith(prefix)}


class World:
    def __init__(self, seed):
        self.random, self.is_calm = random.Random(seed), False
        self.store = Shelf(lambda: self.maybe(Killed, 0.01))
        self.seen = Counter()
        self.runs = {}  # By call id: whether the tool was idempotent at each of its runs.
        self.approved = {}  # By call id: the input that a person let through.
        self.needed_approval = set()
        self.unknown_since_prompt = []
        self.reported = Counter()
        self.shown, self.requests = {}, []
        self.redeploy()

    def maybe(self, interruption, chance):
        if not self.is_calm and self.random.random() < chance:
            self.seen[interruption.__name__] += 1
            raise interruption

    def redeploy(self):
        def traits():
            read_only = self.random.random() < 0.25
            return Traits(read_only, read_only or self.random.random() < 0.25, self.random.choice(list(Asks)))

        limits = Limits(
            max_turns=4, max_tool_calls=self.random.choice([3, 100]), context_budget=self.random.choice([60, None])
        )
        self.rules = Rules(limits, {name: traits() for name in NAMES if self.random.random() < 0.9})

    def any_request(self):
        choose, key = self.random.choice, self.random.choice([None, digest(self.random.random())])
        match choose(["prompt", "prompt", "decide", "decide", "decide", "repeat", "resume", "regenerate"]):
            case "decide" if self.shown:
                ids = self.random.sample(list(self.shown)[-4:], min(len(self.shown), choose([1, 2])))
                kinds = [Decision(True), Decision(True), Decision(False), Decision(True, input={"n": 9})]
                return RunRequest(decisions={call_id: choose(kinds) for call_id in ids}, key=key)
            case "repeat" if self.requests:
                return choose(self.requests[-3:])
            case "resume":
                return RunRequest(key=key)
            case "regenerate":
                return RunRequest(regenerate=True, key=key)
        return RunRequest([user(f"Prompt {self.random.random()}")], key=key, fingerprint=str(key))

    def send(self, request):
        """The state in which the request ended, or None if it was refused or killed."""
        self.requests.append(request)
        self.records = Records.of_session(self.store, "s")
        stored = self.records.take(None, whole=bool(request.regenerate)) or State("nonce")
        try:
            opened = opening.open_session(stored, request, self.records.past(stored, request), self.rules)
        except UsageError:
            self.seen["refused"] += 1
            return None
        if not opened.goes_on:
            return opened.state
        for call_id, decision in ((call_id, request.decisions[call_id]) for call_id in opened.verdicts):
            self.approved[call_id] = decision.approved and (decision.input or self.shown[call_id])
        self.records.keep_opening(opened, request)
        self.state = opened.state
        try:
            self.save()
            if request.prompt and len(self.state.messages) > len(stored.messages):
                self.unknown_since_prompt = []
            self.work()
        except Killed:
            return None
        self.shown |= {call.id: call.input for call in self.state.pending}
        return self.state

    def work(self):
        try:
            for _ in range(MAX_STEPS):
                if self.state.run.finished or self.state.run.outcome:
                    break
                self.maybe(Interrupted, 0.03)
                self.take(next_step(self.state, self.rules))
            else:
                pytest.fail("The run never ends.")
        except Interrupted:
            self.state = transitions.interrupt(self.state, "interrupted", resumable=True)
        self.save()

    def save(self):
        self.records.save(self.state)
        self.reported.update(call.id for call in self.state.unreported)
        fresh = [call for call in self.state.unreported if call.ending.outcome == "unknown"]
        self.unknown_since_prompt += [(call.name, call.input) for call in fresh]
        self.state = transitions.mark_reported(transitions.mark_saved(self.state))

    def take(self, step):
        self.seen[type(step).__name__] += 1
        match step:
            case Ask():
                sent = memory.request_messages(self.state)
                assert UNREAD not in sent and self.state.messages[self.state.last_prompt]["content"][0] in find_parts(
                    sent
                )
                assert_every_call_has_one_result(sent)
                self.state = transitions.add_reply(self.state, self.any_reply(), CHARGE, {}, 0)
            case Summarise(start, end, budget):
                self.state = transitions.add_summary(
                    self.state, memory.summary_of(self.state, "So far.", range(start, end), budget, ())
                )
            case Prepare(calls):
                prepared = {call.number: self.prepare(call) for call in calls}
                self.state = progress.add_prepared(self.state, prepared, self.rules)
            case Skip(calls):
                self.state = progress.skip_calls(self.state, calls)
            case RunTools(calls):
                assert len(calls) == 1 or all(self.rules.traits(call.name).read_only for call in calls)
                for call in calls:
                    self.run_tool(call)
            case CheckAnswer():
                self.state = transitions.accept_answer(self.state, Answer())
            case Stop(reason):
                self.state = transitions.stop(self.state, reason, self.rules)
            case Exceed(error):
                self.state = transitions.interrupt(self.state, error.stop_reason, resumable=True)

    def any_reply(self):
        choose = self.random.choice
        count = 0 if self.is_calm else choose([0, 1, 1, 2, 4])
        uses = [
            {"toolUseId": choose("xy"), "name": choose(NAMES), "input": {"n": choose([1, 2])}} for _ in range(count)
        ]
        for use in uses:  # Models reuse ids and inputs, but a reply that a kill lost is never given again exactly.
            use["toolUseId"] += str(self.random.random())
        parts = [{"text": choose(["", "Words " * 10])}, *({"toolUse": use} for use in uses)]
        reason = "tool_use" if uses else "end_turn"
        if not self.is_calm and self.random.random() < 0.1:
            reason = "max_tokens"
        return {"parts": parts, "stop_reason": reason, "usage": {}}

    def prepare(self, call):
        if call.name not in self.rules.tools or self.random.random() < 0.1:
            return Prepared(call.input, ending=Ending.saying("invalid", "Invalid arguments"))
        asks = self.rules.traits(call.name).asks
        needs_approval = asks is Asks.ALWAYS or (asks is Asks.SOMETIMES and self.random.random() < 0.5)
        if needs_approval:
            self.needed_approval.add(call.id)
        else:
            self.needed_approval.discard(call.id)
        return Prepared(call.input, needs_approval)

    def run_tool(self, call):
        now = self.rules.traits(call.name)
        if not call.traits.read_only:
            self.state = progress.start_call(self.state, call)
            self.save()
        if call.id in self.needed_approval or call.id in self.approved or now.asks is Asks.ALWAYS:
            assert self.approved.get(call.id) == call.input, "It ran unapproved."
            self.seen["approved"] += 1
        earlier = self.runs.setdefault(call.id, [])
        assert not earlier or (now.idempotent and all(earlier)), "A side effect ran twice."
        if not now.idempotent and not call.traits.idempotent and not earlier and call.decision is None:
            self.seen["after unknown"] += bool(self.unknown_since_prompt)
            assert (call.name, call.input) not in self.unknown_since_prompt, "An unknown outcome was repeated."
        self.seen["again"] += bool(earlier)
        earlier += [] if now.read_only else [now.idempotent]
        self.maybe(Killed, 0.07)
        self.maybe(Interrupted, 0.07)
        outcome = self.random.choice(["ok"] * 6 + ["error", "error" if call.traits.read_only else "unknown"])
        self.state = progress.end_call(self.state, call.number, Ending(outcome, sealed(outcome, [{"text": outcome}])))
        if not call.traits.read_only:
            self.save()

    def settle(self):
        """With no more interruptions, any state reaches a finished answer with nothing but resuming and denying."""
        self.is_calm = True
        state = self.send(RunRequest()) or self.send(RunRequest([user("Hello")]))
        for _ in range(3):
            if state.run.outcome == "end_turn":
                return state
            self.shown |= {call.id: call.input for call in state.pending}
            state = self.send(RunRequest(decisions={call.id: Decision(False) for call in state.pending}))
        pytest.fail(f"It cannot go on from {state.run.outcome}.")


def find_parts(messages):
    return [part for message in messages for part in message["content"]]


def assert_every_call_has_one_result(messages):
    for message, following in pairwise(messages):
        asked = [part["toolUse"]["toolUseId"] for part in message["content"] if "toolUse" in part]
        assert asked == [result["toolUseId"] for result in results(following)]


def test_no_side_effect_is_repeated_or_unapproved_and_every_state_can_go_on():
    seen = Counter()
    for seed in range(600):
        world = World(seed)
        for _ in range(14):
            if world.random.random() < 0.2:
                world.redeploy()
            if state := world.send(world.any_request()):
                whole = state._replace(messages=world.records.all_messages(state))
                assert_every_call_has_one_result(result_of(whole).messages)
        world.settle()
        assert_every_call_has_one_result(world.store.messages("s"))
        assert set(world.reported.values()) <= {1}, seed
        seen += world.seen
    kinds = ["Killed", "Interrupted", "refused", "approved", "again", "after unknown", "Summarise", "Exceed", "Skip"]
    assert {kind: seen[kind] > 10 for kind in kinds} == dict.fromkeys(kinds, True)
