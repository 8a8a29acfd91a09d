import subprocess
import sys
from functools import cache
from importlib.metadata import packages_distributions

LIBRARIES = set(packages_distributions()) - {"converse_loop"}


def loaded_by(code):
    """The installed libraries that this code loads. What botocore brings along counts as botocore."""
    loaded = libraries(code) - libraries("")
    return (loaded - libraries("import botocore.session")) | {"botocore"} if "botocore" in loaded else loaded


@cache
def libraries(code):
    output = subprocess.check_output([sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True)
    return LIBRARIES & set(output.split())


def test_importing_makes_no_client_and_loads_nothing_heavy():
    assert loaded_by("import converse_loop.aws_lambda, converse_loop as c; c.Loop()") == set()


def test_a_handler_loads_its_client_and_no_web_framework():
    code = "import converse_loop.aws_lambda as a, converse_loop as c; a.make_handler(c.Loop())"
    assert loaded_by(code) == {"botocore"}


def test_a_handler_loads_the_checker_of_its_calls_before_its_first_event():
    code = "from converse_loop import *; import converse_loop.aws_lambda as a"
    code += "; a.make_handler(Loop(tools=[get_current_datetime]))"
    assert "pydantic_core" in loaded_by(code)


def test_a_conversation_loads_only_what_it_uses(local_bedrock):
    local_bedrock.script("Hi.")
    code = "from converse_loop import *; assert Loop(tools=[get_current_datetime]).run('Hi').done"
    assert loaded_by(code) <= {"botocore", "docstring_parser"}


def test_the_collector_is_paused_for_the_first_client_alone_and_nothing_is_frozen():
    code = """
import gc
pauses, disable, frozen = [], gc.disable, gc.get_freeze_count()
gc.disable, gc.freeze = lambda: pauses.append(disable()), None
from converse_loop._bedrock.wire.client import Connection
for region in ("us-west-1", "us-west-2"):
    Connection(None, region)
assert (len(pauses), gc.isenabled(), gc.get_freeze_count()) == (1, True, frozen)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
