import threading

import pytest

from tests.helpers import INTERFACES

from .support import Bedrock, Effects


@pytest.fixture
def bedrock():
    """A local Bedrock in this process. A refusal that the test did not take fails it, even if the loop recovered."""
    bedrock = Bedrock()
    yield bedrock
    assert bedrock.refusals == []


@pytest.fixture
def effects():
    return Effects()


@pytest.fixture(params=INTERFACES)
def interface(request):
    return request.param


@pytest.fixture
def release():
    """An event for work that must outlast the run. It is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()
