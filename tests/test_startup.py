import subprocess
import sys

from converse_loop.testing import call

HEAVY = {
    "boto3",
    "botocore",
    "pydantic",
    "pydantic_core",
    "asyncio",
    "sqlite3",
    "mcp",
    "opentelemetry",
    "genai_prices",
    "tqdm",
    "jsonschema",
    "starlette",
}


def loaded_by(code):
    output = subprocess.check_output([sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True)
    return HEAVY & set(output.split())


def test_importing_makes_no_client_and_loads_nothing_heavy():
    assert loaded_by("import converse_loop.aws_lambda, converse_loop as c; c.Loop()") == set()


def test_a_handler_loads_its_client_and_no_web_framework():
    code = "import converse_loop.aws_lambda as a, converse_loop as c; a.make_handler(c.Loop())"
    assert loaded_by(code) == {"botocore"}


def test_a_conversation_loads_only_what_it_uses(local_bedrock):
    local_bedrock.script("Hi.")
    code = "from converse_loop import *; assert Loop(tools=[get_current_datetime]).run('Hi').done"
    assert loaded_by(code) == {"botocore"}


def test_a_plain_call_under_a_schema_dict_loads_no_validator(local_bedrock):
    local_bedrock.script(call("greet", who="you"), "Hi.")
    code = """
from converse_loop import *
TOOLS["greet"] = lambda who: print("greeted")
schema = {"type": "object", "properties": {"who": {"type": "string"}}, "required": ["who"]}
result = Loop(tools=[{"name": "greet", "input_schema": schema}]).run("Hi")
assert result.messages[2]["content"][0]["toolResult"]["status"] == "success"
"""
    assert loaded_by(code) == {"botocore"}


def test_loading_leaves_what_the_application_froze_frozen():
    code = """
import gc
gc.freeze()
frozen = gc.get_freeze_count()
import converse_loop
assert gc.isenabled() and gc.get_freeze_count() > frozen / 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_garbage_from_before_the_import_is_still_collected():
    code = """
import gc, weakref
gc.disable()
class Cycle: pass
cycle = Cycle()
cycle.own, left = cycle, weakref.ref(cycle)
del cycle
gc.set_threshold(10**6)
gc.enable()
import converse_loop
assert left()
gc.collect()
assert left() is None
"""
    subprocess.run([sys.executable, "-c", code], check=True)
