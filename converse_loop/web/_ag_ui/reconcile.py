"""The client's list of messages beside the session's.

The last of the user's messages that the session knows by its id is where the two lists meet. The user's messages after
it are new, and they replace what the session has after it, if that can be taken back. A client whose list then differs
from the session's is sent the session's. Nothing else in the client's list is believed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ag_ui import core as ui

from .._transcript import ShownPrompt, Transcript
from .messages import as_shown, fingerprint, from_history, text_in, to_send_back

_UNFINISHED = ("running", "interrupted", "deadline", "error", "approval", "waiting")


class Reconciled(NamedTuple):
    new: list[ui.UserMessage]
    """What the session is to hear."""
    take_back: int = 0
    """How many of the session's last prompts the new messages replace."""
    regenerate: bool = False
    """Whether the last prompt is to be answered again."""
    true_list: list[ui.Message] | None = None
    """What the client is to show in place of its own list."""


def label_of(message: ui.UserMessage, run_id: str) -> dict[str, Any]:
    """What is stored beside a message, to know it again."""
    return {"id": message.id, "content": fingerprint(message), "run": run_id}


def forwarded(given: ui.RunAgentInput) -> dict[str, Any]:
    return given.forwarded_props if isinstance(given.forwarded_props, dict) else {}


def reconcile(given: ui.RunAgentInput, stored: Transcript) -> Reconciled:
    users = [message for message in given.messages if isinstance(message, ui.UserMessage)]
    prompts = [message for message in stored.messages if isinstance(message, ShownPrompt)]
    known = _known(prompts, users)
    unanswered = len(users) - _unanswered(given.messages)

    def is_heard(at: int) -> bool:
        """Only a message that the client has no answer to can be an edit."""
        user = users[at]
        return user.id in known and (at < unanswered or _is_unchanged(user, prompts[known[user.id]]))

    last = next(filter(is_heard, reversed(range(len(users)))), None)
    new = users[unanswered if last is None else last + 1 :]
    # A list that meets the session nowhere may be only its end, so it replaces nothing.
    cut = len(prompts) if last is None else known[users[last].id] + 1
    if new and new[0].id in known:
        cut = known[new[0].id]
    elif not all(prompt.label for prompt in prompts[cut:]):  # The client never had prompts that came another way.
        cut = len(prompts)

    # A list that ends with a message which was heard asks for another answer, unless it is the same run once more.
    asks_again = last is not None and last >= unanswered and not new and not given.resume
    asks_again = asks_again and prompts[known[users[-1].id]].label.get("run") != given.run_id
    is_last = asks_again and known[users[-1].id] == len(prompts) - 1
    if asks_again and not is_last and cut < len(prompts) and prompts[cut - 1].position >= stored.fixed_to:
        new, cut = users[-1:], cut - 1
    if not new or cut == len(prompts) or prompts[cut].position < stored.fixed_to:
        cut = len(prompts)

    says_so = forwarded(given).get("regenerate") is True and not new
    regenerate = says_so or (is_last and stored.reply["stop_reason"] not in _UNFINISHED)
    end = prompts[cut].position if cut < len(prompts) else None
    if regenerate and prompts:
        end = max(prompts[-1].position + 1, stored.fixed_to)
    shown = _as_messages(prompts[:cut], known, users, new)
    has_prompts = [each.id for each in (*shown.values(), *new)] == [user.id for user in users]
    # The client may show answers that the session has dropped, or have dropped a side effect that stands.
    has_dropped_answers = max(len(new), regenerate) > len(users) - unanswered
    hides_effect = regenerate and prompts and stored.fixed_to > prompts[-1].position + 1
    if given.messages and has_prompts and not (has_dropped_answers or hides_effect):
        return Reconciled(new, len(prompts) - cut, regenerate)
    standing = [message for message in stored.messages if end is None or message.position < end]
    true_list = [*from_history(standing, shown), *map(to_send_back, new)]
    return Reconciled(new, len(prompts) - cut, regenerate, true_list)


def _known(prompts: Sequence[ShownPrompt], users: Sequence[ui.UserMessage]) -> dict[str, int]:
    """The number of the prompt that each id names. One that came with no id is also known by its place and text."""
    known = {prompt.id: at for at, prompt in enumerate(prompts)}
    for at, (prompt, user) in enumerate(zip(prompts, users, strict=False)):
        if not prompt.label and prompt.text == text_in(user):
            known.setdefault(user.id, at)
    return known | {prompt.label["id"]: at for at, prompt in enumerate(prompts) if prompt.label}


def _unanswered(messages: Sequence[ui.Message]) -> int:
    """How many messages of the user follow the last answer. A client may put an empty one where a run failed."""
    count = 0
    for message in reversed(messages):
        if isinstance(message, ui.AssistantMessage) and (message.content or message.tool_calls):
            break
        count += isinstance(message, ui.UserMessage)
    return count


def _is_unchanged(user: ui.UserMessage, prompt: ShownPrompt) -> bool:
    if user.content == as_shown(prompt):
        return True
    return prompt.label["content"] == fingerprint(user) if prompt.label else prompt.text == text_in(user)


def _as_messages(
    prompts: Sequence[ShownPrompt],
    known: dict[str, int],
    users: Sequence[ui.UserMessage],
    new: Sequence[ui.UserMessage],
) -> dict[int, ui.Message]:
    """Each prompt by its position: the client's own message if it has one, since that holds the files."""
    taken = {user.id for user in new}
    own = {known[user.id]: user for user in users if user.id in known and user.id not in taken}
    names = {at: name for name, at in known.items() if name not in taken}
    return {
        prompt.position: to_send_back(own[at])
        if at in own
        else ui.UserMessage(id=names.get(at, prompt.id), content=as_shown(prompt))
        for at, prompt in enumerate(prompts)
    }
