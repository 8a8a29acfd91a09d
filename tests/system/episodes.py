"""The clients: a conversation, a batch, an evaluation or a queue's records, with whatever goes wrong on the way."""

import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from botocore.exceptions import ClientError

from converse_loop import ConverseLoopError
from converse_loop.batch import evaluate, run_batch
from converse_loop.errors import LimitExceeded, SessionBusy, UsageError

from . import oracles, ways
from .services import Services
from .shop import Process, stubs_for
from .world import OWNER, SECRET, Injected, World, task_of

_SESSION = "chat"
_RARE = {"mcp": 0.15}  # A server takes long to start.
_PATIENCE = 60
_REFUSALS = (UsageError, SessionBusy, LimitExceeded, ways.Left)
_FAILURES = (ConverseLoopError, ClientError, Injected, ways.Refused)
_HEARD = ("end_turn", "approval", "waiting", "queued")


def simulate(seed, features, kind=None):
    """Play one episode, and give its world, with any violations. `kind` is one of `KINDS`, or left to chance."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        world = World(seed, features, Path(folder))
        # Each episode goes without some features, since one kind of trouble can hide another.
        world.features = {name for name in sorted(features) if world.dice("mix").random() < _RARE.get(name, 0.8)}
        kind = kind or next((name for name in KINDS if world.happens(name, 0.1)), None)
        services = Services(world, "dynamodb" if seed % 6 == 5 else "sqlite", stack)
        stack.callback(lambda: world.hung_tools.set())
        try:
            KINDS.get(kind, Conversation)(world, services).play()
        except Exception:
            world.violate("crash", traceback.format_exc())
        oracles.check_effects(world, world.effects + services.wired())
        oracles.check_secrets(world)
        oracles.check_requests(world, services.bedrock)
    return world


class Episode:
    def __init__(self, world, services):
        self.world, self.services, self.dice = world, services, world.dice("client")
        self.process, self.other = Process(world, services), Process(world, services)
        self.was_disturbed = self.has_short_lease = False

    def attempt(self, work, interruption=None):
        """What `work` gives for the process, or None if it failed in a way that a client must expect."""
        world, process = self.world, self.process
        self.was_disturbed = False
        process.plan(self.dice.randrange(self.dice.choice([6, 12, 30])), interruption)
        reply = self.expecting_failure(work, process)
        process.end_plan()
        world.hung_tools.set()
        world.hung_tools = threading.Event()
        self.services.let_leases_run_out()
        is_new = world.happens("redeploys", 0.08)
        if process.is_dead or is_new:
            self.process = Process(world, self.services, process.release + is_new)
        return None if process.is_dead else reply

    def expecting_failure(self, work, process):
        world, outages = self.world, self.world.counts["outages"]
        try:
            return work(process)
        except Exception as error:
            world.saw("an error", str(error))
            world.tell("  ->", repr(error)[:160])
            is_refusal = isinstance(error, _REFUSALS) or getattr(error, "status", None) in (400, 404, 409)
            has_cause = self.was_disturbed or world.counts["outages"] > outages
            is_ours = isinstance(error, _FAILURES) or type(error).__name__ == "HandlerError"
            if not (is_refusal or process.is_dead or (has_cause and is_ours)):
                world.violate("crash", traceback.format_exc())
        return None

    def meanwhile(self, work):
        """Do this from another process, while the first stands still."""
        replies = []
        self.was_disturbed |= self.has_short_lease  # It may run out, and then the other process takes over.
        thread = threading.Thread(target=lambda: replies.append(self.expecting_failure(work, self.other)), daemon=True)
        thread.start()
        thread.join(_PATIENCE)
        if not replies:
            self.world.violate("hang", "a second process waited for the first")
        return replies[0] if replies else None

    def breakdown(self):
        """A kill, a fault of the store, or None."""
        process = self.process

        def kill(kind):
            self.world.tell("    KILLED at", kind)
            process.is_dead = self.was_disturbed = True

        def fail(kind):
            if kind != "store":
                return process.plan(0, fail)
            self.world.tell("    STORE FAULT")
            self.was_disturbed = True
            raise Injected("The store is down.")

        return kill if self.world.happens("kills", 0.22) else fail if self.world.happens("store_faults", 0.15) else None

    def decide(self, pending, *, all_of_them=False):
        """Decisions on some of these calls."""
        decisions, world = {}, self.world
        for call in pending if all_of_them else self.dice.sample(pending, self.dice.randint(1, len(pending))):
            arguments = call["input"]
            is_first = all(effect.order != arguments["order"] for effect in world.attempts)
            if self.dice.random() < 0.25:
                decisions[call["id"]] = "No."
            elif not all_of_them and is_first and world.happens("edits", 0.25):
                change = (
                    {"amount": 5} if self.dice.random() < 0.7 or "policy" not in world.features else {"account": "mine"}
                )
                decisions[call["id"]] = {"input": arguments | change}
                world.approved[call["id"]].append((arguments | change)["amount"])
            else:
                decisions[call["id"]] = True
                world.approved[call["id"]].append(arguments["amount"])
        return decisions

    def rows(self):
        return [{"id": task.name, "prompt": task.prompt} for task in (self.world.new_task() for _ in range(4))]

    def keep_what_is_stored(self, session, owner):
        loop = self.other.loop
        messages = self.other.store.messages(session, owner=owner)
        self.world.saw("the history", messages)
        for turn in loop.turns(session, owner) if "turns" in self.world.features and messages else ():
            self.world.saw("the record", (turn, turn.request()))
            self.world.counts["turns"] += 1
        return messages


class Conversation(Episode):
    def __init__(self, world, services):
        super().__init__(world, services)
        self.accepted, self.queued = set(), {}
        self.owed, self.reported = {}, set()
        self.state = {"pending": [], "stop_reason": None}
        self.may_be_stopped = False
        self.stopped_after = None
        """How many side effects had begun when a stop returned, unless a prompt has been sent since."""
        self.jobs, self.delivered = set(), set()

    def play(self):
        self.send(self.prompt())
        for _ in range(self.dice.randint(3, 9)):
            self.send(self.next_request())
        self.finish()

    def look(self):
        if result := self.other.loop.read(_SESSION, OWNER):
            self.state = result.to_dict()
            self.jobs |= {call["id"] for call in self.state.get("waiting", ()) if call["name"] == "start_job"}
        return self.state

    def prompt(self, *, plain=False, **more):
        task = self.world.new_task(plain=plain)
        return {"session": _SESSION, "prompt": task.prompt, "request_id": task.name, **more}

    def next_request(self):
        state, world, roll = self.state, self.world, self.dice.random()
        if state["pending"] and roll < 0.75:
            return {"session": _SESSION, "approvals": self.decide(state["pending"])}
        if state.get("waiting") and roll < 0.6:
            return self.result_for(self.dice.choice(state["waiting"])["id"])
        if state["stop_reason"] and world.happens("regenerates", 0.25):
            return {"session": _SESSION, "regenerate": True}
        if state["stop_reason"] and world.happens("stops", 0.3 if state.get("waiting") else 0.06):
            self.stop("rest")
            self.look()
            if state.get("waiting") and self.dice.random() < 0.7:
                return self.result_for(state["waiting"][0]["id"])
        if state["stop_reason"] not in (None, "end_turn") and self.dice.random() < 0.4:
            return {"session": _SESSION}
        return self.prompt(**{"if_busy": "queue"} if world.happens("queueing", 0.3) else {})

    def result_for(self, call_id):
        card = f" with card\n{SECRET}" if "secrets" in self.world.features else ""
        return {"session": _SESSION, "results": {call_id: {"output": f"{oracles.report_of(call_id)}{card}"}}}

    def way_for(self, fields):
        return self.dice.choice(ways.TRUSTED if "results" in fields else ways.ALL)

    def send(self, fields):
        """Send a request, and perhaps again: because no answer came, or because a network sends it twice."""
        for _ in range(3):
            reply = self.send_once(fields)
            has_failed = not reply or reply["stop_reason"] == "deadline"
            if not (self.dice.random() < 0.7 if has_failed else self.world.happens("duplicates", 0.15)):
                return

    def send_once(self, fields):
        world, way, before = self.world, self.way_for(fields), self.state
        sender = ways.Sender(self.dice.choice([0.005, 0.02, 0.05]) if world.happens("deadlines", 0.08) else None)
        world.tell(
            way.__name__, {key: value for key, value in fields.items() if key != "session"}, sender.timeout or ""
        )
        if "prompt" in fields or "regenerate" in fields:
            self.stopped_after = None
        self.has_short_lease = sender.timeout is not None
        interruption = self.breakdown() or self.visitor(fields, way, sender)
        reply = self.attempt(lambda process: way(process, fields, sender), interruption)
        self.take_in(fields, reply)
        if self.stopped_after is not None:
            if "prompt" in fields and reply and reply["stop_reason"] == "stopped":
                self.take_in(fields, self.attempt(lambda process: ways.run(process, fields, ways.Sender())))
            # A tool with a timeout has a thread of its own, which may be late to begin.
            if late := [effect for effect in world.attempts[self.stopped_after :] if effect.tool != "pay"]:
                world.violate("acted after a stop", late)
        self.follow_decisions(fields, before, reply)
        return reply

    def visitor(self, fields, way, sender):
        """What somebody does while the request is under way, if anything."""
        world = self.world

        def also_send(other_fields, label):
            other_way = self.way_for(other_fields)
            if "prompt" in other_fields:
                self.stopped_after = None
            world.tell("    MEANWHILE", label, other_way.__name__, other_fields.get("request_id", ""))
            reply = self.meanwhile(lambda process: other_way(process, other_fields, ways.Sender()))
            self.take_in(other_fields, reply)

        def leave(kind):
            world.tell("    LEAVES at", kind)
            sender.leave()

        def deliver(kind):
            if jobs := [effect.key for effect in world.effects if effect.tool == "start_job"]:
                also_send(self.result_for(jobs[-1]), "a result")

        if way in ways.CAN_LEAVE and world.happens("leaving", 0.35):
            return leave
        if "regenerate" not in fields and world.happens("duplicates", 0.15):
            return lambda kind: also_send(fields, "the same")
        if world.happens("queueing", 0.2):
            return lambda kind: also_send(self.prompt(if_busy="queue"), "a prompt")
        if world.happens("stops", 0.15):
            return self.stop
        return deliver if world.happens("defers", 0.3) else None

    def stop(self, kind):
        """Between a write and the call that it announces, a side effect counts as under way."""
        has_stopped = self.meanwhile(lambda process: process.loop.stop(_SESSION, OWNER))
        self.world.tell("    STOP at", kind, has_stopped)
        self.reported |= {*self.owed, *(call["id"] for call in self.state["pending"])}
        self.may_be_stopped = True
        if has_stopped and kind in ("model", "tool", "rest"):
            self.stopped_after = len(self.world.attempts)

    def take_in(self, fields, reply):
        if not reply:
            return
        world, reason = self.world, reply["stop_reason"]
        calls = {
            key: [call.get("input", {}).get("order") for call in reply[key]]
            for key in ("pending", "unknown", "waiting", "withdrawn")
            if reply.get(key)
        }
        world.tell("  ->", reason, repr(reply["text"]), calls)
        world.saw("a result", reply)
        if reply["done"] and not reply["text"].strip():
            world.violate("done with no answer", fields)
        if answered := fields.get("results", {}).keys() & {call["id"] for call in reply.get("waiting", ())}:
            world.violate("still waits for its result", answered)
        self.delivered |= fields.get("results", {}).keys() & self.jobs
        if "prompt" in fields and reason == "queued":
            self.queued[fields["request_id"]] = fields
        elif "prompt" in fields and reason in _HEARD:
            self.accepted.add(fields["request_id"])
        self.reported |= {call["id"] for key in ("unknown", "withdrawn") for call in reply.get(key, ())}

    def follow_decisions(self, fields, before, reply):
        world, after = self.world, self.look()
        waiting = {call["id"] for call in after["pending"]}
        for call in before["pending"]:
            decision, arguments = fields.get("approvals", {}).get(call["id"]), call["input"]
            if decision == "No." and reply and reply["stop_reason"] in _HEARD and self.was_denied(call["id"]):
                world.denied.add((arguments["order"], arguments["amount"]))
            elif decision not in (None, "No.") and call["id"] not in waiting:
                self.owed[call["id"]] = arguments["order"]
        for call in after["pending"]:
            if (call["input"]["order"], call["input"]["amount"]) in world.denied:
                world.violate("asked again after a denial", call["input"]["order"])
        self.owed = {call_id: order for call_id, order in self.owed.items() if call_id not in waiting}
        # Calls after an unknown one are not run, and a stop or a lost reply may be all that says so of others.
        if after.get("unknown") or self.may_be_stopped or (not reply and "approvals" not in fields):
            self.reported |= self.owed.keys()
        if self.may_be_stopped:  # If its holder has died, the next request heeds the stop.
            self.reported |= waiting
        self.may_be_stopped = False

    def was_denied(self, call_id):
        return any(getattr(event, "outcome", "") == "denied" and event.id == call_id for event in self.world.events)

    def finish(self):
        world = self.world
        world.is_calm = True
        fields = self.prompt(plain=True)
        reply = self.send_once(fields)
        if not (reply and fields["request_id"] in reply["text"] and reply["stop_reason"] in ("end_turn", "waiting")):
            world.violate("wedged", reply)
        for name, queued in self.queued.items():
            if name not in world.heard and (self.send_once(queued) or {}).get("stop_reason") in (None, *_HEARD):
                self.accepted.add(name)
        oracles.check_history(world, self.keep_what_is_stored(_SESSION, OWNER), self.accepted)
        ended = {
            event.id for event in world.events if getattr(event, "outcome", "") in ("unknown", "repeated", "refused")
        }
        oracles.check_results(world, self.delivered)
        oracles.check_approved(world, self.owed, self.reported | ended)


class Rows(Episode):
    """A batch that is run again until every row has ended or waits for a result."""

    def play(self):
        world = self.world
        rows, approvals, outcomes = self.rows(), {}, None

        def run(process):
            return list(
                run_batch(process.loop, rows, concurrency=2, journal=process.store, approvals=approvals, keep_done=True)
            )

        for round_number in range(8):
            world.is_calm = round_number >= 4
            world.tell("batch", approvals)
            if outcomes := self.attempt(run, self.breakdown()):
                world.tell("  ->", [(outcome.status, outcome.error) for outcome in outcomes])
                world.saw("a result", [outcome.to_dict() for outcome in outcomes])
                pending = [call for outcome in outcomes for call in outcome.to_dict()["pending"]]
                approvals = self.decide(pending, all_of_them=True)
                if world.is_calm and not pending:
                    break
        if not outcomes or [outcome.id for outcome in outcomes] != [row["id"] for row in rows]:
            world.violate("row lost", outcomes)
        for outcome in outcomes or ():
            if outcome.done and not (outcome.id in outcome.result.text and outcome.id in world.heard):
                world.violate("done with no answer", outcome.id)
            elif isinstance(outcome.error, Injected) or outcome.status in ("interrupted", "not started"):
                world.violate("wedged", (outcome.id, outcome.error))


class Evaluation(Episode):
    """An evaluation that is run again from its journal, until nothing cuts it short."""

    def __init__(self, world, services):
        super().__init__(world, services)
        self.finished = {}

    def play(self):
        world = self.world
        world.is_evaluation = True
        rows, stubs, trials = self.rows(), stubs_for(world), self.dice.randint(1, 2)
        folder = self.dice.choice([world.folder / "trials", None])

        def has_answered(outcome):
            return outcome.id in outcome.result.text

        def run(process):
            loops = {"old": process.loop, "new": process.loop.replace(max_tokens=4000)}
            options = {"trials": trials, "stubs": stubs, "journal": folder or process.store, "concurrency": 2}
            return evaluate(loops, rows, check=has_answered, **options)

        for round_number in range(3):
            world.is_calm = round_number == 2
            world.tell("evaluation with stubs for", list(stubs))
            release = self.process.release
            if report := self.attempt(run, self.breakdown()):
                self.take_in(report, stubs, release)
        if not report or any(len(score.trials) != len(rows) * trials for score in report.values()):
            world.violate("row lost", report)

    def take_in(self, report, stubs, release):
        world, trials = self.world, [trial for score in report.values() for trial in score.trials]
        world.tell("  ->", [(trial.verdict, trial.reason) for trial in trials])
        world.saw("a report", f"{report}\n{report.html()}")
        for place, trial in enumerate(trials):
            result = trial.outcome.result
            world.saw("a report", (trial, result and (result.messages, result.calls)))
            oracles.check_trial(world, trial, stubs)
            if trial.outcome.done and self.finished.setdefault((release, place), result.messages) != result.messages:
                world.violate("trial run again", trial.outcome.id)


class Queue(Episode):
    """What the episodes with records share. A record's context is the record itself."""

    def record(self, **attributes):
        task = self.world.new_task()
        return {"eventSource": "aws:sqs", "messageId": task.name, "body": task.prompt, "messageAttributes": attributes}

    def deliver(self, records, process):
        """The names of those that were acknowledged."""
        reply = process.handler({"Records": records}, ways.invocation())
        failed = {failure["itemIdentifier"] for failure in reply["batchItemFailures"]}
        return {record["messageId"] for record in records} - failed

    def decide_on(self, session, interruption=None):
        """An approver gives the context of the record whose calls they are, as the manual says to."""
        calls = [{"id": call.id, "input": call.input} for call in session.pending]
        context = {"messageId": task_of(calls[0]["input"]["order"])}
        event = {"session": session.id, "approvals": self.decide(calls, all_of_them=True), "context": context}
        self.world.tell("decision", event)
        self.attempt(lambda process: process.handler(event, ways.invocation()), interruption)

    def check(self, acknowledged):
        sessions = list(self.other.store.list())
        messages = [message for session in sessions for message in self.keep_what_is_stored(session.id, None)]
        oracles.check_history(self.world, messages, acknowledged)
        oracles.check_contexts(self.world)


class Records(Queue):
    """A queue that delivers its messages twice at once, and again until they are acknowledged."""

    def play(self):
        world, decided = self.world, set()
        deliver = partial(self.deliver, [self.record() for _ in range(3)])
        for round_number in range(5):
            world.is_calm = round_number >= 3
            with ThreadPoolExecutor(1) as pool:
                is_twice = world.happens("duplicates", 0.7)
                duplicate = is_twice and pool.submit(self.expecting_failure, deliver, self.other)
                self.process.plan(self.dice.randrange(30), self.breakdown())
                acknowledged = self.expecting_failure(deliver, self.process) or set()
            self.attempt(lambda process: None)  # Only now may the clock jump, since both deliveries have ended.
            world.tell("delivered; acknowledged:", acknowledged)
            self.check_unanswered(acknowledged & (duplicate.result() or set()) if duplicate else acknowledged, decided)
            for session in list(self.other.store.list(pending=True)):
                decided.add(session.id)
                self.decide_on(session)
        self.check(acknowledged)

    def check_unanswered(self, acknowledged, decided):
        """A record with no answer must come again, and get one. After a decision, the run is the approver's."""
        world, names = self.world, {task.prompt: name for name, task in self.world.tasks.items()}
        for session in list(self.other.store.list()):
            if session.id not in decided and self.other.loop.read(session.id).stop_reason == "no_answer":
                world.counts["records with no answer"] += 1
                if names[session.title] in acknowledged:
                    world.violate("acknowledged with no answer", names[session.title])
                elif world.is_calm:
                    world.violate("not asked again", names[session.title])


class SharedSession(Queue):
    """Records for one session, which come while it runs or waits for approval, and again until acknowledged."""

    def __init__(self, world, services):
        super().__init__(world, services)
        self.records, self.acknowledged = [], set()
        self.follows = {}
        """By a record's name, those that were acknowledged before it was first sent."""

    def play(self):
        for _ in range(self.dice.randint(3, 6)):
            if (pending := self.pending()) and self.dice.random() < 0.5:
                self.decide_on(pending, self.interruption())
            else:
                self.send(self.next_record(), self.interruption())
        self.world.is_calm = True
        self.new_record()  # A holder that was killed has left its queue to the next run.
        for record in self.records:
            while pending := self.pending():
                self.decide_on(pending)
            self.send(record)
        self.check(self.acknowledged)
        oracles.check_order(self.world, self.other.store.messages(_SESSION), self.follows)

    def pending(self):
        return next(self.other.store.list(pending=True), None)

    def new_record(self):
        self.records.append(record := self.record(session=_SESSION))
        self.follows[record["messageId"]] = set(self.acknowledged)
        return record

    def next_record(self):
        is_duplicate = self.world.happens("duplicates", 0.15)
        due = [record for record in self.records if is_duplicate or record["messageId"] not in self.acknowledged]
        return self.dice.choice(due) if due and self.dice.random() < 0.7 else self.new_record()

    def send(self, record, interruption=None):
        self.world.tell("record", record["messageId"])
        self.acknowledged |= self.attempt(partial(self.deliver, [record]), interruption) or set()

    def interruption(self):
        def also_send(kind):
            records = [self.new_record() for _ in range(self.dice.randint(1, 2))]
            self.world.tell("    MEANWHILE at", kind, "records", [record["messageId"] for record in records])
            self.acknowledged |= self.meanwhile(partial(self.deliver, records)) or set()

        return self.breakdown() or also_send


KINDS = {"batches": Rows, "records": Records, "shared_sessions": SharedSession, "evaluations": Evaluation}
"""By feature, what an episode may be instead of a conversation."""
