"""Against the real Bedrock, with your credentials and at your expense: `pytest tests/test_live.py --live`.

Without `--live` the same checks run against the local Bedrock, which keeps them in working order.
"""

import secrets

import pytest
from pydantic import BaseModel

from converse_loop import Loop
from converse_loop.testing import offline
from tests.helpers import INTERFACES, drive

pytestmark = pytest.mark.live


class Answer(BaseModel):
    code: str


@pytest.fixture
def vault(request):
    if not request.config.getoption("live"):
        request.getfixturevalue("local_bedrock").respond(offline)
    code = secrets.token_hex(4)

    def get_vault_code() -> str:
        """Get the vault's code."""
        return code

    return get_vault_code


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_tool_conversation_can_be_held_and_continued(vault, interface):
    loop = Loop(tools=[vault], thinking="low")
    first = drive(interface, loop, "What is the vault's code?")
    second = drive(interface, loop, [*first.messages, {"role": "user", "content": "Get the vault's code again."}])
    assert vault() in first.text
    assert vault() in second.text


def test_a_typed_answer_comes_back(vault):
    result = Loop(tools=[vault], output=Answer).run("What is the vault's code?")
    assert isinstance(result.output, Answer)
    assert vault() in str(result.messages)
