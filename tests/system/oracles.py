"""What must hold after any episode. None of it knows how the library works."""

from collections import defaultdict
from pathlib import Path

from .world import ACCOUNT, EFFECTS, OWNER, SECRET, task_of


def check_effects(world, effects):
    """At most one key for each intended effect, and none that was not allowed."""
    keys, runs = defaultdict(set), defaultdict(int)
    for effect in effects:
        keys[effect[:3]].add(effect.key)
        runs[effect[:3]] += effect.tool != "pay"
        if world.is_evaluation:
            world.violate("acted in an evaluation", effect)
        elif effect.tool == "refund" and effect.amount not in world.approved.get(effect.key, ()):
            world.violate("unapproved", effect)
        elif "forbidden" in effect.order or (effect.account != ACCOUNT and "policy" in world.features):
            world.violate("against the policy", effect)
        elif not effect.order.startswith("P"):
            world.violate("never asked for", effect)
    for intended, used in keys.items():
        if len(used) > 1 or runs[intended] > 1:
            world.violate("twice" if intended[0] != "pay" else "under two keys", intended)


def check_secrets(world):
    for path in filter(Path.is_file, world.folder.rglob("*")):
        world.saw("a file", path.read_bytes())
    leaks = {}
    for where, text in world.sightings:
        for rule, secret in (("secret", SECRET), ("hidden argument", ACCOUNT)):
            if secret in text and (secret == SECRET or where == f"a reply to {OWNER}"):
                at = text.index(secret)
                leaks.setdefault((rule, where), text[max(at - 200, 0) : at + 40])
    for (rule, where), context in leaks.items():
        world.violate(rule, f"in {where}: {context!r}")


def check_requests(world, bedrock):
    """A new release or a summary voids earlier reasoning, which only a refusal can show."""
    for refusal in bedrock.refusals:
        if "different conversation" not in refusal:
            world.violate("refused request", refusal)


def check_history(world, messages, accepted):
    """Each accepted prompt is in the history once, and no prompt is there twice."""
    said = [part.get("text", "") for message in messages if message["role"] == "user" for part in message["content"]]
    for name, task in world.tasks.items():
        count = sum(text.count(task.prompt) for text in said)
        if count > 1 or (name in accepted and not (count and name in world.heard)):
            world.violate("prompt lost" if count < 2 else "prompt heard twice", name)


def check_order(world, messages, follows):
    """`follows` gives, for each prompt, those that were accepted before it was sent. It overtakes none of them."""
    said = str(messages)
    for name, earlier in follows.items():
        if overtaken := [other for other in earlier if 0 <= said.find(f"[{name}]") < said.find(f"[{other}]")]:
            world.violate("out of order", (name, overtaken))


def check_contexts(world):
    """The tools that run for a record see that record as their context."""
    for order, context in world.contexts:
        if (seen := context and context["messageId"]) != task_of(order):
            world.violate("another's context" if seen else "context lost", (order, seen))


def check_trial(world, trial, stubs):
    """Nothing waits for approval, only a stub answers for a side effect, and a missing one fails the trial."""
    if not (result := trial.outcome.result):
        return
    if result.pending:
        world.violate("asked for approval in an evaluation", result.pending)
    for call in result.calls:
        if call.name in EFFECTS and call.name not in stubs and call.outcome in ("ok", "error"):
            world.violate("answered with no stub", call)
    names_one = any(f"stub for the tool {call.name!r}" in (trial.reason or "") for call in result.waiting)
    if result.waiting and not (trial.verdict == "failed" and names_one):
        world.violate("missing stub not reported", (trial.verdict, trial.reason))
    if trial.verdict == "passed" and trial.outcome.id not in world.heard:
        world.violate("done with no answer", trial.outcome.id)


def report_of(call_id):
    return f"Job {call_id[-8:]} is done"


def check_results(world, delivered):
    """Each job's result that was accepted has reached a model."""
    for call_id in delivered:
        if not any(report_of(call_id) in text for where, text in world.sightings if where == "a request"):
            world.violate("result lost", call_id)


def check_approved(world, owed, reported):
    """`owed` are the approved calls that left the queue. Each was tried, or else somebody was told why not."""
    tried = {effect.order for effect in world.attempts}
    for call_id, order in owed.items():
        if order not in tried and call_id not in reported:
            world.violate("approved call dropped", order)
