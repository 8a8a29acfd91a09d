import threading
import time
from types import SimpleNamespace

import pytest

from converse_loop._run import waiting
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


class Deadlines:
    """The clock by which runs and tools time out. Give one `timeout=600`, and let that pass when the test is ready."""

    def __init__(self):
        self.ahead, self.is_over = 0, threading.Event()

    def advance(self, seconds=601):
        self.ahead += seconds

    def hang(self, seconds=601):
        """A model's step, or a tool's work, that takes this long, and then does not end before the test does."""

        def step(request=None):
            self.advance(seconds)
            self.is_over.wait()
            return "Too late."

        return step


@pytest.fixture
def deadlines(monkeypatch):
    clock = Deadlines()
    moved = SimpleNamespace(monotonic=lambda: time.monotonic() + clock.ahead, sleep=time.sleep)
    monkeypatch.setattr(waiting, "time", moved)
    for name in ("_wait", "_wait_async"):
        monkeypatch.setattr(waiting, name, _ending_early(getattr(waiting, name)))
    yield clock
    clock.is_over.set()


def _ending_early(wait):
    """Any wait may end early. These do, so that a run sees the clock move."""
    return lambda item: wait(item._replace(seconds=item.seconds and min(item.seconds, 0.01)))


@pytest.fixture
def release():
    """An event for work that must outlast the run. It is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()
