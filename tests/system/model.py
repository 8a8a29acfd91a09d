"""A model that retries after anything, repeats itself, rewords what it asks of a child, and answers oddly.

It keeps to one rule, since the guarantees do: it never goes back to a side effect once it has issued another, unless
a person has denied it.
"""

import re

from converse_loop.testing import call, cut, error, reasoning, reply

from .world import READS, Intent

CLERK, BILLING = "You are a clerk.", "You are billing."
_PASS_ON = " Pass it on."
_WORDINGS = ("Please do", "Try again with", "Once more:", "It is urgent to do")


def answer(world, request):
    world.saw("a request", request)
    system, said = str(request.get("system")), _user_texts(request)
    if world.happens("outages", 0.04):
        world.tell("    model: down")
        return world.dice("model").choice(
            [error("ServiceUnavailableException"), error("ValidationException", "Operation not allowed"), cut("Half")]
        )
    if not (CLERK in system or BILLING in system):
        return "They spoke of orders."
    names = re.findall(r"\[(P\d+)\]", said)
    world.heard.update(names)
    if world.happens("odd_replies", 0.08):
        world.tell("    model: odd")
        return world.dice("model").choice(_ODD)
    if BILLING in system:
        return _as_child(world, request, said)
    if names and _is_silent(world, world.tasks[names[-1]]):
        world.tell("    model:", names[-1:], "says nothing")
        return _EMPTY
    intents = _next_intents(world, world.tasks[names[-1]]) if names else []
    world.tell("    model:", names[-1:], [" ".join(map(str, intent)) for intent in intents] or "answers")
    thought = [reasoning("Hm.")] * world.dice("model").randrange(2)
    return [*thought, *([_call(world, request, intent) for intent in intents] or [f"Answered {names[-1:]}."])]


_EMPTY = reply(stop_reason="end_turn")
_ODD = [
    _EMPTY,
    reply(reasoning("Hm.")),
    reply(call("ship", order="cut-short", amount=10), stop_reason="max_tokens"),
    reply(stop_reason="content_filtered"),
    reply(call("ship", order=["not", "a", "string"])),
    reply(call("no.such.tool")),
    reply('{"name": "ship", "arguments": {"order": "written", "amount": 10}}'),
]


def _user_texts(request):
    messages = [message for message in request["messages"] if message["role"] == "user"]
    return "\n".join(part.get("text", "") for message in messages for part in message["content"])


def _is_silent(world, task):
    """Once it has made calls, it may give two empty replies in a row, which end a run with no answer."""
    if task.silences_left and not world.is_calm:
        task.silences_left -= 1
        return True
    task.silences_left = int(bool(task.issued) and world.happens("silences", 0.15))
    return bool(task.silences_left)


def _next_intents(world, task):
    if task.issued and task.repeats_left and world.happens("repeats", 0.55):
        task.repeats_left -= 1
        denied = [intent for intent in task.issued if (intent.order, 10) in world.denied]
        again = world.dice("model").choice([task.issued[-1], *denied])
        return [again._replace(depth=world.depth_for(again.tool))]
    intents = task.replies.pop(0) if task.replies and not world.is_calm else []
    task.issued += intents
    return intents


def _as_child(world, request, said):
    tool, order = re.search(r"<(\w+) (\S+)>", said).groups() if "<" in said else (None, None)
    turns = sum(message["role"] == "assistant" for message in request["messages"])
    siblings = [begun for begun in world.begun if tool and begun[:3] == order[:3]]
    is_latest = order not in siblings or siblings[-1] == order  # A child that waited may have been overtaken.
    if tool and (turns == 0 or (turns < 3 and is_latest and world.happens("repeats", 0.4))):
        world.tell("    child:", tool, order)
        return _call(world, request, Intent(tool, order, depth=int(_PASS_ON in said)), child="accounts")
    return "Billing has seen to it."


def _call(world, request, intent, child="billing"):
    if intent.depth:
        wording = world.dice("model").choice(_WORDINGS)
        prompt = f"{wording} <{intent.tool} {intent.order}>{_PASS_ON * (intent.depth - 1)}"
        return _plain_call(world, request, "research" if intent.tool in READS else child, prompt=prompt)
    return _plain_call(world, request, intent.tool, order=intent.order, amount=10)


def _plain_call(world, request, name, **arguments):
    use_id = "same" if world.happens("odd_replies", 0.2) else None
    if "'use_tool'" in str(request.get("toolConfig")) and world.dice("model").random() < 0.7:
        return call("use_tool", {"name": name, "input": arguments}, id=use_id)
    return call(name, arguments, id=use_id)
