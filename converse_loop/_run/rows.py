"""A row's first model call, for a batch that has a job make it or only estimates it."""

import json
from typing import Any

from .._bedrock.request.template import Question
from .._bedrock.request.view import WHOLE
from .._bedrock.target import ModelRequest, Route, Target
from .._bedrock.wire.reply import read_reply
from .._messages.media import Content, to_messages
from .._messages.tokens import estimated_tokens
from .._messages.usage import charge
from .model import ModelTurn


class FirstCalls:
    """A prompt's first request and its reply as Converse carries them, for a job or an estimate. Nothing is sent."""

    def __init__(self, route: Route) -> None:
        from botocore.parsers import create_parser
        from botocore.serialize import create_serializer

        self._route, self._target = route, Target(route)
        meta, family, request = self._target.connection.client.meta, self._target.family, self._request("?")
        self._operation = meta.service_model.operation_model("Converse")
        self._serializer, self._parser = create_serializer("rest-json"), create_parser("rest-json")
        self.model, self.base_model, self.region = self._target.model, self._target.base_model, meta.region_name
        self.has_jobs: bool = family.jobs
        self.has_guardrail = "guardrailConfig" in request.params
        self.offers_tools = "toolConfig" in request.params
        self.max_tokens: int = request.template.max_tokens
        self.shared_tokens = estimated_tokens([request.params.get(name) for name in ("system", "toolConfig")])
        self.schema_tokens = estimated_tokens(request.params.get("outputConfig", ""))
        self.is_cached = bool(family.cache and route.options.cache) and self.shared_tokens >= family.cache_minimum
        """Whether the shared tokens are cached on demand."""

    def _request(self, content: Content) -> ModelRequest:
        target = Target(self._route)  # A target remembers one conversation, so each row has its own.
        plan = target.first_plan(WHOLE)
        plan = plan._replace(family=plan.family._replace(cache=None))  # Jobs have no prompt caching.
        return target.request(Question(to_messages(content)), plan)

    def body(self, content: Content) -> bytes | None:
        """The `modelInput`, or None for a prompt that needs more than a plain call, such as files to be left out."""
        request = self._request(content)
        if request.prefill or request.omitted or request.plan.actions or "toolConfig" in request.params:
            return None
        return bytes(self._serializer.serialize_to_request(request.params, self._operation)["body"])

    def turn(self, output: Any, tier: str) -> ModelTurn:
        """The turn that a job's `modelOutput` holds. This raises for an output that is no whole reply."""
        response = {"status_code": 200, "headers": {}, "body": json.dumps(output).encode()}
        parsed = self._parser.parse(response, self._operation.output_shape)
        if "stopReason" not in parsed or "output" not in parsed:
            raise ValueError("The record holds no complete reply.")
        reply = read_reply(parsed, self.model, family=self._target.family)
        return ModelTurn(reply, charge(self.base_model, reply["usage"], tier), {})
