"""A job's records. They are a row's own first request and reply, as Converse would carry them."""

import json
from typing import Any

from ..._bedrock.request.template import Question
from ..._bedrock.request.view import WHOLE
from ..._bedrock.target import ModelRequest, Target
from ..._bedrock.wire.reply import read_reply
from ..._loop import Loop, setup_of
from ..._messages.media import Content, to_messages
from ..._messages.usage import charge
from ..._run.model import ModelTurn

TIER = "batch"


class JobRecords:
    def __init__(self, loop: Loop[Any]) -> None:
        from botocore.parsers import create_parser
        from botocore.serialize import create_serializer

        self._route = setup_of(loop).routes[0]
        self.target = Target(self._route)
        self._operation = self.target.connection.client.meta.service_model.operation_model("Converse")
        self._serializer, self._parser = create_serializer("rest-json"), create_parser("rest-json")

    def request(self, content: Content) -> ModelRequest:
        target = Target(self._route)  # It remembers one conversation, so each row has its own.
        plan = target.first_plan(WHOLE)
        plan = plan._replace(family=plan.family._replace(cache=None))  # Jobs have no prompt caching.
        return target.request(Question(to_messages(content)), plan)

    def body(self, content: Content) -> bytes | None:
        """The `modelInput`, or None for a prompt that needs more than a plain call, such as files to be left out."""
        request = self.request(content)
        if request.prefill or request.omitted or request.plan.actions or "toolConfig" in request.params:
            return None
        return bytes(self._serializer.serialize_to_request(request.params, self._operation)["body"])

    def turn(self, output: Any) -> ModelTurn:
        """From a `modelOutput`. This raises for one that is no whole reply."""
        response = {"status_code": 200, "headers": {}, "body": json.dumps(output).encode()}
        parsed = self._parser.parse(response, self._operation.output_shape)
        if "stopReason" not in parsed or "output" not in parsed:
            raise ValueError("The record holds no complete reply.")
        reply = read_reply(parsed, self.target.model, thinking_tags=self.target.family.thinking_tags)
        return ModelTurn(reply, charge(self.target.base_model, reply["usage"], TIER), {})
