"""A model behind a client: where a request goes, and the request that it gets."""

import os
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._messages.parts import Message, log, parts_of, text_of
from .._messages.stored import with_files
from .._messages.usage import charge, price
from ..errors import UsageError
from .families import UNKNOWN_FAMILY, Family, default_model, family_of
from .options import Options
from .recovery.advice import advise
from .recovery.lessons import About, Lesson
from .request.fields import MODEL_FIELDS
from .request.file_sizes import check_document_sizes
from .request.limits import File, within_limits
from .request.parts import without
from .request.prefill import Prefill, emulate_prefill
from .request.repair import RepairedHistory
from .request.template import Offer, Question, Template
from .request.view import WHOLE, View
from .wire.client import Connection

# A longer reply can keep a connection silent past a NAT gateway's 350 seconds, so it is streamed.
_SILENT_TOKENS = 16_384
# Bedrock can take 90 seconds to compile a schema that it has not seen for a day, and the answer comes after that.
_SECONDS_FOR_NATIVE_OUTPUT = 120
# That day may have begun with another process's request, so only a part of it is relied on.
_SECONDS_KNOWN_COMPILED = 3600


class Route:
    """One entry of `fallback`, or the first choice. What it holds lasts as long as the loop does."""

    def __init__(self, options: Options, offer: Offer) -> None:
        self.options, self.offer = options, offer
        self.templates: dict[tuple[Any, ...], Template] = {}
        self.corrections: dict[str, Any] = {}
        """Rules of the family that do not hold for this loop's schemas."""
        self.tool_names = frozenset(tool["toolSpec"]["name"] for tool in offer.tools if "toolSpec" in tool)
        self.compiled_at: dict[str, float] = {}
        """When each model last gave native output for this loop's schema."""


class Plan(NamedTuple):
    """How a question is put to a model. Nothing in it is kept unless the request is answered."""

    family: Family
    view: View
    thinking: bool = True
    """False where a tool turn has lost its reasoning, and can only be finished without."""
    recall: bool = True
    """False where there is no room even for the recall tool."""
    more_room: bool = False
    """True once the default `max_tokens` has cut a reply of this run."""
    lessons: tuple[Lesson, ...] = ()
    actions: tuple[str, ...] = ()
    """What it leaves out that the question's own view did not, in words."""


class ModelRequest(NamedTuple):
    plan: Plan
    template: Template
    params: dict[str, Any]
    stream: bool
    files: list[File]
    sent_in: Mapping[int, int]
    """For each position in the history, about which of the request's messages it became."""
    size: int
    """About how many bytes its body has."""
    omitted: list[str]
    """What no request could hold, in words."""
    prefill: Prefill | None


def routes(options: Options, offer: Offer) -> list[Route]:
    fallbacks = options.fallback if isinstance(options.fallback, list | tuple) else [options.fallback]
    return [Route(options, offer), *(Route(_fallback_options(options, item), offer) for item in fallbacks)]


def _fallback_options(options: Options, item: Any) -> Options:
    if not isinstance(item, Mapping):
        item = {"model" if isinstance(item, str) else "client": item}
    if not item.keys() <= {"model", "client", "region", "family"} or isinstance(item.get("client"), list | tuple):
        raise UsageError("A fallback is a model id, a client, or a dict with 'model', 'client' or 'region'.")
    if "model" in item:
        options = options._replace(family=None)
    if "region" in item:
        options = options._replace(client=None)
    return options._replace(**item).checked()


def connect(routes: list[Route]) -> None:
    """Make the first route's client, or raise with advice. This sends nothing."""
    try:
        Target(routes[0])
    except Exception as error:
        advise(error)
        raise


def require_prices(routes: list[Route]) -> None:
    """Raise unless a cost budget can be kept on every route."""
    for route in routes:
        price(charge(Target(route).base_model, {"inputTokens": 1}))


class Target:
    """A route, for the length of one run. Making one may create a client, which blocks."""

    def __init__(self, route: Route, *, stream: bool = False, seconds_left: float | None = None) -> None:
        self.route, self._stream, options = route, stream, route.options
        self.connection = Connection(options.client, options.region)
        self.model: str = (
            options.model
            or os.environ.get("CONVERSE_LOOP_MODEL")
            or default_model(self.connection.client.meta.region_name)
        )
        self.base_model = options.family or self.model
        """What the model is, where its id is an opaque ARN."""
        families = self.connection.memory.families
        self.family = families.get(self.base_model) or families.setdefault(self.base_model, family_of(self.base_model))
        if route.corrections:
            self.family = self.family._replace(**route.corrections)
        self._thinking, self._more_room = True, False
        is_compiled = time.time() - route.compiled_at.get(self.model, 0) < _SECONDS_KNOWN_COMPILED
        self._native = is_compiled or seconds_left is None or seconds_left >= _SECONDS_FOR_NATIVE_OUTPUT
        self._latest: tuple[Template, View, RepairedHistory] | None = None

    def check(self, messages: list[Message]) -> None:
        """Raise a UsageError for parts that cannot be sent, before they are stored and can fail every later turn."""
        from botocore.exceptions import ParamValidationError

        repaired = RepairedHistory(self.family, WHOLE, frozenset(), None)
        try:
            repaired.read(messages)
            self.connection.validate(repaired.messages)
            for message in messages:
                text_of(parts_of(message))
        except (ParamValidationError, TypeError, AttributeError, LookupError) as error:
            place = re.search(r"messages\[\d+\](\.\w+|\[\d+\])*", str(error))  # The rest of it quotes the prompt.
            raise UsageError(
                f"The prompt is malformed{f' at {place[0]}' if place else ''}. Give a string, or Converse's parts or "
                'messages, as in [{"text": "Hello"}, {"image": {"format": "png", "source": {"bytes": ...}}}].'
            ) from error
        self._check_sizes(messages)

    def _check_sizes(self, messages: list[Message]) -> None:
        """Only the newest message is checked, since a request can go without the files of earlier ones."""
        if messages and family_of(self.base_model) is not UNKNOWN_FAMILY:
            check_document_sizes(parts_of(messages[-1]), self.model, self.family)

    def first_plan(self, view: View) -> Plan:
        return Plan(self.family, view, self._thinking, more_room=self._more_room)

    def request(self, question: Question, plan: Plan) -> ModelRequest:
        """The request for this plan, or for the nearest one that is within the limits on files and bytes."""
        messages = question.messages
        self._check_sizes(messages)
        while True:
            template = self._template(plan, recall=self._offers_recall(question, plan))
            view = plan.view
            if plan.family.bound and view.reasoning_from < question.rewritten_before:
                view = view._replace(reasoning_from=question.rewritten_before)
            repaired = self._repaired(template, view)
            repaired.read(messages, prefill=plan.family.prefill and not template.thinks)
            size = template.size + repaired.size
            if not (cut := within_limits(messages, plan.view, plan.family, repaired.files, size)):
                break
            plan = leaving_out(plan, *cut, messages)
        if repaired.files:  # Only now is it known which are sent.
            repaired.messages[:] = map(with_files, repaired.messages)

        stream = self._stream or (self.connection.is_ours and template.max_tokens > _SILENT_TOKENS)
        stream = stream and plan.family.streams and (plan.family.stream_tools or not template.tools)
        prefill = emulate_prefill(messages, repaired.messages, self.route.options)
        stream = stream and not prefill  # A prefilled reply's text is only known once the reply is whole.
        params = template.fill(repaired, question, stream=stream)
        if prefill:
            params = prefill.without_stops(params)
        files = list(repaired.files)
        return ModelRequest(plan, template, params, stream, files, repaired.sent_in, size, repaired.omitted, prefill)

    def _offers_recall(self, question: Question, plan: Plan) -> bool:
        """Any tool's result may be cut, and a tool that joined then would cost the whole cache and all thinking.

        A request with no tools stays a plain one, which every model can stream and a batch job can take. It gains the
        tool only when text is left out, which changes the prefix anyway. So does a request to a model that we do not
        know: it gets no cache points, and a small one is led astray by a tool that has nothing to give yet.
        """
        from_the_start = self.route.tool_names and family_of(self.base_model) is not UNKNOWN_FAMILY
        return plan.recall and bool(from_the_start or question.recall or plan.view.cuts_text)

    def _template(self, plan: Plan, *, recall: bool) -> Template:
        key = (self.model, plan.family, plan.thinking, recall, self._native, plan.more_room)
        if template := self.route.templates.get(key):
            return template
        options, offer = self.route.options, self.route.offer
        if not plan.thinking:
            fields = without(options.request.get(MODEL_FIELDS, {}), "thinking")
            request = {**options.request, MODEL_FIELDS: fields}
            options = options._replace(thinking=False, thinking_budget=None, request=request)
        if not recall:
            offer = offer._replace(recall=None)
        if not self._native:
            offer = offer._replace(answer_schema=None)
        template = Template(self.model, plan.family, options, offer, more_room=plan.more_room)
        return self.route.templates.setdefault(key, template)

    def _repaired(self, template: Template, view: View) -> RepairedHistory:
        if not self._latest or self._latest[:2] != (template, view):
            family = template.family
            if template.thinks and family_of(self.base_model) is UNKNOWN_FAMILY:
                family = family._replace(reasoning="signed")
            self._latest = (template, view, RepairedHistory(family, view, template.tool_names, template.recall))
        return self._latest[2]

    def keep(self, request: ModelRequest) -> None:
        """Remember what a request that was answered has shown."""
        plan = request.plan
        if request.template.native:
            self.route.compiled_at[self.model] = time.time()
        self.family, self._thinking, self._more_room = plan.family, plan.thinking, plan.more_room
        families = self.connection.memory.families
        for lesson in plan.lessons:
            rules = ", ".join(f"{rule}={value!r}" for rule, value in lesson.changes.items())
            log.warning(
                "%s failed a request, and took it with %s. That holds for %s.", self.model, rules, lesson.about.value
            )
            if lesson.about is About.MODEL:
                families[self.base_model] = families[self.base_model]._replace(**lesson.changes)
            elif lesson.about is About.SCHEMA:
                self.route.corrections.update(lesson.changes)


def leaving_out(plan: Plan, view: View, actions: tuple[str, ...], messages: list[Message]) -> Plan:
    """The plan with another view, which changes how earlier messages or the tools are sent."""
    if plan.family.bound:  # This family's reasoning is void once anything before it has changed.
        view = view._replace(reasoning_from=len(messages))
    return plan._replace(view=view, actions=plan.actions + actions)
