"""Adapting to a refusal by experiment.

A refusal is free and an answer is not, so remedies are tried from the least costly to the user up, and the first that
is answered wins. One that meets the same refusal again is undone before the next is tried.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import TypeVar

from ..._aws.clients import code_of
from ..._messages.parts import Reply, reply_end
from ..._messages.tokens import estimated_tokens
from ..._messages.usage import input_tokens
from ...errors import BadReply, ContextOverflow
from ..request.limits import File, TooManyFiles, first_bytes, spare_files, without_files
from ..request.shrink import UNANSWERED, Cut, shorter_views
from ..request.template import Question
from ..request.view import View, before_latest_prompt, latest_prompt, unanswered
from ..target import ModelRequest, Plan, Target, leaving_out
from ..wire.reply import DECLINED
from .advice import words_of
from .failures import Failure, StalledStream, classify, is_about_bytes, is_hang_up, is_refusal, may_be_refusal
from .lessons import COMPILING, NO_NATIVE_OUTPUT, TOOL_INPUT_IN_PIECES, Lesson, lessons_in

T = TypeVar("T")

_MAX_TRIES = 80
_MAX_SUSPECTS = 16
_MAX_TO_PAIR = 8
_HUGE_BODY = 5_000_000  # Gateways are known to hang up on larger ones.
_HANG_UPS_TO_BELIEVE = 3
_BAD_REASONING = r"signature|thinking\W+ block|bound to a different"
_BAD_FILE = r"image|document|video|audio|s3uri|\bpdf\b|mime|extraneous key \[toolresult"
_TOO_MANY = "too many|more than|maximum (of|number)|at most|only one"
_REFUSED_MESSAGES = "left out earlier messages that the service refused"
_DECLINED_MESSAGES = "left out earlier messages that the model's safety classifier declined"
_REQUEST_ID = r"[0-9a-f-]{16,}|\breq_\w+"
_MESSAGE_PATH = r"messages[./\[](\d+)"


class Experiment:
    """One question put to one target. `request` is what to send next."""

    def __init__(self, target: Target, question: Question, view: View) -> None:
        self.target, self._question, self._messages = target, question, question.messages
        self.request = self._refused = target.request(question, target.first_plan(view))
        self._complaint: str | None = None
        self._remedies: Iterator[Plan] = iter(())
        self._tries = self._hang_ups = 0
        self._always_huge = True
        self._too_long: ModelRequest | None = None
        self._trials: Iterator[Plan] | None = None
        self.has_reply = False
        """Once there is a reply to fall back on, nothing more is left out for an error."""

    def improve(self, reply: Reply) -> Exception | None:
        """Change `request` so that it may get a better reply than this one, and say what was wrong with it."""
        self.has_reply, self._complaint, plan = True, None, self.request.plan
        if reply["stop_reason"] in DECLINED:
            self._trials = self._trials or self._without_declined(plan)
            if self._try(self._trials):
                return BadReply("The model's safety classifier declined to answer.")
        elif reply["stop_reason"] == "max_tokens" and self._question.more_room and not plan.more_room:
            limit = self.request.template.max_tokens
            if self._try(iter([plan._replace(more_room=True)])):
                return BadReply(f"The reply was cut at the default max_tokens, {limit:,}.")
        return None

    def view_after(self, reply: Reply, request: ModelRequest) -> View:
        """The view for later requests. After a classifier's refusal it notes what may have been the cause."""
        view = request.plan.view
        if reply["stop_reason"] not in DECLINED:
            return view._replace(declined=()) if view.declined else view
        new = range(max(reply_end(self._messages), len(self._messages) - 1), len(self._messages) + bool(reply["parts"]))
        return view._replace(declined=tuple(sorted({*view.declined, *new})))

    def room_after(self, reply: Reply, request: ModelRequest) -> int | None:
        """The most tokens that this model takes in a request, by the last one that was too long or by its family."""
        window = request.plan.family.context_window
        known = [window - request.template.max_tokens] if window else []
        if self._too_long:  # The request that was answered shows how far off our estimates are.
            scale = input_tokens(reply["usage"]) / max(estimated_tokens(request.params), 1) or 1
            known.append(int(scale * estimated_tokens(self._too_long.params)))
        return min(known, default=None)

    def adapt(self, error: Exception) -> bool:
        """Change `request` so that it may get past this error. True means that it is worth sending at once."""
        kind = classify(error)
        if self.has_reply and is_refusal(error):
            return self._next(words_of(error), (_taught(self.request.plan, lesson) for lesson in lessons_in(error)))
        if is_hang_up(error):
            return self._after_hang_up()
        if kind is Failure.OVERFLOW:
            self._too_long = self._too_long if is_about_bytes(error) else self.request
            smaller = self._fewer_bytes(self.request) if is_about_bytes(error) else self._shorter(self.request.plan)
            return self._next("too large", smaller)
        if is_refusal(error) or any(lesson.pattern for lesson in lessons_in(error)):
            complaint = re.sub(_REQUEST_ID, "", f"{code_of(error).lower()} {words_of(error)}")
            return self._next(complaint, self._repairs(self.request, error))
        timed_out = "timeout" in code_of(error).lower() or isinstance(error, StalledStream)
        plan = self.request.plan
        if timed_out and self.request.stream and self.request.template.tools and plan.family.holds_tool_input:
            plan = plan if plan.family.tool_input_in_pieces else _taught(plan, TOOL_INPUT_IN_PIECES)
        if self.request.template.native and ("Timeout" in code_of(error) or re.search(COMPILING, words_of(error))):
            # The schema may never compile. The next ordinary retry goes through the answer tool, which needs none.
            plan = _taught(plan, NO_NATIVE_OUTPUT)
        if plan is not self.request.plan:
            self.request, self._complaint = self.target.request(self._question, plan), None
        return False

    def suspect_a_prompt(self, error: Exception) -> bool:
        """When the retries have run out: change `request`, once, to go without the messages that were never answered.

        One of them may make the model fail every time, which would otherwise end the conversation for good. It may
        as well be an outage, so the latest prompt and those of this run stay: somebody waits for their answers.
        """
        if self.has_reply or not may_be_refusal(error):
            return False
        plan, run_start = self.request.plan, len(self._messages) - self._question.of_this_run
        if not (suspects := self._unanswered_before(min(run_start, latest_prompt(self._messages)), plan.view)):
            return False
        return self._next("outage", iter([self._cut(plan, (plan.view.refusing(suspects), (UNANSWERED,)))]))

    def verdict(self, error: Exception) -> Exception:
        """What to raise once nothing has helped."""
        if self.has_reply:
            return error
        if is_hang_up(error) and self._always_huge:
            fault = f"The connection was closed on every try at a request of about {self.request.size:,} bytes"
        elif classify(error) is not Failure.OVERFLOW:
            return error
        elif is_about_bytes(error):
            fault = "The request has too many bytes"
        else:
            return ContextOverflow(
                "The prompt does not fit this model's context window, even with the rest of the history left out. "
                "Shorten it, the system prompt or the tools, or lower max_tokens."
            )
        return ContextOverflow(f"{fault}, even with the rest of the history left out. Send fewer or smaller files.")

    def _after_hang_up(self) -> bool:
        if self.request.size < _HUGE_BODY:  # No gateway refuses a body this small, so the network is at fault.
            if self._complaint == "hang-up":
                self.request, self._remedies = self._refused, iter(())
            self._always_huge = False
            return False
        self._hang_ups += 1
        return self._hang_ups < _HANG_UPS_TO_BELIEVE or self._next("hang-up", self._fewer_bytes(self.request))

    def _next(self, complaint: str, remedies: Iterator[Plan]) -> bool:
        if complaint != self._complaint:  # Whatever was changed has cured the earlier one, and stays.
            self._complaint, self._remedies, self._refused = complaint, remedies, self.request
        self._tries += 1
        for plan in self._remedies if self._tries <= _MAX_TRIES else ():
            with suppress(TooManyFiles, ContextOverflow):
                request = self.target.request(self._question, plan)
                if not _is_same(request, self._refused) and not _is_same(request, self.request):
                    self.request = request
                    return True
        self.request = self._refused
        return False

    def _try(self, plans: Iterator[Plan]) -> bool:
        self._complaint = None
        return self._next("a poor reply", plans)

    def _cut(self, plan: Plan, cut: Cut) -> Plan:
        return leaving_out(plan, *cut, self._messages)

    def _unanswered_before(self, end: int, view: View) -> list[int]:
        return [position for position in unanswered(self._messages, view) if position < end]

    # A reply that a classifier declined.

    def _without_declined(self, plan: Plan) -> Iterator[Plan]:
        """A classifier declines every request that still holds the cause. Each trial is paid for, so there are few.

        The latest prompt and what followed it are never suspects, since an answer without them would be wrong. The
        last trial, without all that came before, is made only if the turn before this one failed too.
        """
        task, view = latest_prompt(self._messages), plan.view
        declined = {position for position in view.declined if position < task and position not in view.refused}
        if not (suspects := declined | {*self._unanswered_before(task, view)}):
            return
        # A history does not show that a reply which had begun was declined, so the cause may lie before the suspects.
        began = latest_prompt(self._messages[: min(suspects)])
        with_earlier = suspects | {*range(began, min(suspects))}
        everything = range(task if before_latest_prompt(self._messages) in suspects else 0)
        for positions in filter(None, (declined, suspects, with_earlier, everything)):
            yield self._cut(plan, (view.refusing([*positions]), (_DECLINED_MESSAGES,)))

    # A request that is too large.

    def _shorter(self, plan: Plan) -> Iterator[Plan]:
        smallest = plan
        for cut in shorter_views(self._messages, plan.view):
            yield (smallest := self._cut(plan, cut))
        yield smallest._replace(recall=False)

    def _fewer_bytes(self, request: ModelRequest) -> Iterator[Plan]:
        plan, files = request.plan, request.files
        for position in unanswered(self._messages, plan.view):
            if 2 * sum(file.size for file in files if file.position == position) > request.size:
                plan = self._cut(plan, (plan.view.refusing([position]), (UNANSWERED,)))
                files = [file for file in files if file.position != position]
                yield plan
        spare, going, smallest = spare_files(self._messages, files), list[File](), plan
        while len(going) < len(spare):
            left = request.size - sum(file.size for file in going)
            going += first_bytes(spare[len(going) :], left // 6)
            yield (smallest := self._cut(plan, without_files(plan.view, files, going)))
        yield from self._shorter(smallest)

    # A request that is invalid.

    def _repairs(self, request: ModelRequest, error: Exception) -> Iterator[Plan]:
        plan, words = request.plan, words_of(error)
        for lesson in lessons_in(error):
            yield _taught(plan, lesson)
        if not is_refusal(error):
            return
        if re.search(r"expected \W?thinking", words):
            yield plan._replace(thinking=False)
        if re.search(_BAD_REASONING, words):
            view = plan.view._replace(reasoning_from=len(self._messages))
            yield self._cut(plan, (view, ("left out earlier reasoning",)))

        suspects = unanswered(self._messages, plan.view)
        for positions in _few_then_many(suspects, singly=8):
            yield self._cut(plan, (plan.view.refusing(positions), (UNANSWERED,)))
        # If the message before this prompt failed too, the fault may lie anywhere in the past.
        stuck = before_latest_prompt(self._messages) in (*suspects, *plan.view.refused)
        yield from self._without_files(request, words, stuck)
        yield from self._without_named_message(request, words)
        yield from self._without_messages(plan, suspects, stuck)

    def _without_files(self, request: ModelRequest, words: str, stuck: bool) -> Iterator[Plan]:
        """The latest prompt keeps its own, since an answer that had not seen them would be wrong."""
        plan, task, new = request.plan, latest_prompt(self._messages), reply_end(self._messages)
        if not (stuck or re.search(_BAD_FILE, words) or any(file.position >= new for file in request.files)):
            return
        spare = [file for file in spare_files(self._messages, request.files) if file.from_tool or file.position != task]
        for going in filter(None, _suspect_files(spare, words)):
            yield self._cut(plan, without_files(plan.view, request.files, going))

    def _without_named_message(self, request: ModelRequest, words: str) -> Iterator[Plan]:
        """A refusal that says where the fault lies need not fail a prompt first."""
        if not (path := re.search(_MESSAGE_PATH, words)):
            return
        number = int(path[1]) - (".member." in words)  # That form counts from 1.
        task = latest_prompt(self._messages)
        for position, sent_in in request.sent_in.items():
            if sent_in == number and position != task:
                yield self._cut(request.plan, (request.plan.view.refusing([position]), (_REFUSED_MESSAGES,)))

    def _without_messages(self, plan: Plan, unanswered: list[int], stuck: bool) -> Iterator[Plan]:
        """First the replies after which no request was answered, and then, if need be, any earlier message."""
        view, failed = plan.view, {*unanswered, *plan.view.refused}
        earlier = [i for i in reversed(range(latest_prompt(self._messages))) if view.shows(i) and i not in failed]
        last_replies = [i for i in earlier if i + 1 in failed and self._messages[i]["role"] == "assistant"]
        for suspects in (last_replies, earlier) if stuck else (last_replies,):
            for positions in _few_then_many(suspects[:_MAX_SUSPECTS], singly=5):
                yield self._cut(plan, (view.refusing([*unanswered, *positions]), (_REFUSED_MESSAGES,)))
        if stuck:  # The fault lies further back, so the oldest messages go.
            view = view.refusing(unanswered)
            for smaller, actions in shorter_views(self._messages, view):
                yield self._cut(plan, (smaller, (UNANSWERED, *actions)))


def _taught(plan: Plan, lesson: Lesson) -> Plan:
    return plan._replace(family=plan.family._replace(**lesson.changes), lessons=(*plan.lessons, lesson))


def _suspect_files(files: list[File], words: str) -> Iterator[Sequence[File]]:
    """The sets of files to try without. `files` are in the order in which they can best be spared."""
    named = [file for file in files if file.kind in words] or files
    if "support" in words:  # The model refuses a kind of file, and no single file.
        yield [file for file in named if file.from_tool]
        yield named
    elif re.search(_BAD_FILE, words) and not re.search(_TOO_MANY, words):
        # The newest has not been accepted before, so it is the likeliest, unless the refusal says where to look.
        likeliest = sorted(named, key=lambda file: file.place, reverse=True)
        if path := re.search(_MESSAGE_PATH, words):
            likeliest.sort(key=lambda file: abs(file.sent_in - int(path[1])))
        yield from _few_then_many(likeliest, singly=25, in_pairs=len(likeliest) <= _MAX_TO_PAIR)
    else:
        yield from _few_then_many(named, singly=25)
    yield files


def _few_then_many(suspects: Sequence[T], *, singly: int, in_pairs: bool = False) -> Iterator[Sequence[T]]:
    """Each of the first few alone, perhaps each pair, and then the first two, four, eight and so on."""
    for suspect in suspects[:singly]:
        yield [suspect]
    if in_pairs:
        yield from combinations(suspects, 2)
    count = 1
    while count < len(suspects):
        count *= 2
        yield suspects[:count]


def _is_same(one: ModelRequest, other: ModelRequest) -> bool:
    return one.stream == other.stream and one.params == other.params
