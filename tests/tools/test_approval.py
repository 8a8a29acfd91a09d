"""Approval predicates, and marks that survive whatever is done to a function."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from converse_loop import Loop, ToolContext, ToolRegistry, get_current_datetime, get_current_datetime_schema, tool
from converse_loop.aws_lambda import make_handler
from converse_loop.errors import ToolDefinitionError
from converse_loop.testing import LocalBedrock, call

from .support import answer_in, run


def deploy(who: ToolContext, environment: str = "prod", hosts: list[str] | None = None):
    return f"deployed to {hosts}"


def pauses(function, arguments=None, context=None):
    return run({"act": function}, "act", arguments, context).stop_reason == "approval"


async def is_prod(environment):
    return environment == "prod"


def with_context(environment, /, caller: ToolContext[str]):
    return environment == caller.context


@pytest.mark.parametrize(
    "predicate",
    [
        lambda environment: environment == "prod",
        lambda args: args["environment"] == "prod",
        lambda arguments: arguments["environment"] == "prod",
        lambda **kwargs: kwargs["environment"] == "prod",
        lambda environment, who: environment == who.context,
        lambda args, ctx: args["environment"] == ctx.context,
        with_context,
        is_prod,
        lambda environment: is_prod(environment),
        functools.partial(lambda environment, protected: environment == protected, protected="prod"),
    ],
)
def test_a_predicate_sees_the_arguments_with_their_defaults(predicate):
    guarded = tool(deploy, approval=predicate)
    assert pauses(guarded, context="prod")
    assert not pauses(guarded, {"environment": "test"}, context="prod")


@pytest.mark.parametrize(
    "predicate", [lambda env: False, lambda env="": False, lambda environment, limit=1: False, lambda *args: False]
)
def test_a_predicate_with_any_other_name_fails_when_declared(predicate):
    with pytest.raises(ToolDefinitionError, match="approval predicate takes"):
        tool(deploy, approval=predicate)


async def fails_later(environment):
    raise OSError


@pytest.mark.parametrize("predicate", [lambda hosts: len(hosts) > 1, fails_later])
def test_a_predicate_that_raises_asks_for_approval(predicate):
    assert pauses(tool(deploy, approval=predicate))


def test_a_predicate_cannot_change_the_call():
    guarded = tool(deploy, approval=lambda hosts: hosts.append("db"))
    assert answer_in(run([guarded], "deploy", {"hosts": ["web"]})) == "deployed to ['web']"


def test_a_predicate_sees_what_a_partial_fixed():
    guarded = tool(lambda environment, size: size, name="t", approval=lambda environment: environment == "prod")
    assert pauses(functools.partial(guarded, "prod"), {"size": 1})
    assert pauses(functools.partial(guarded, environment="prod"), {"size": 1})
    assert not pauses(functools.partial(guarded, "test"), {"size": 1})


@tool(approval=True)
def pay(amount: int = 1):
    return "paid"


def careless(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def careful(function):
    return functools.wraps(function)(careless(function))


def on_a_thread(function):
    def wrapper(amount: int = 1):
        with ThreadPoolExecutor() as pool:
            return pool.submit(function, amount).result()

    return wrapper


class Logged:
    def __init__(self, function):
        self.function = function

    def __call__(self, **kwargs):
        return self.function(**kwargs)


class Bank:
    @tool(approval=True)
    def pay(self):
        return "paid"

    @tool(approval=True)
    def __call__(self):
        return "paid"

    @classmethod
    @tool(approval=True)
    def close(cls):
        return "paid"

    @staticmethod
    @tool(approval=True)
    def burn():
        return "paid"

    @careless
    @tool(approval=True)
    def wrapped(self):
        return "paid"

    partly = functools.partialmethod(pay)


class Branch(Bank):
    def pay(self):
        return "paid"

    def __call__(self):
        return "paid"

    @classmethod
    def close(cls):
        return "paid"

    @staticmethod
    def burn():
        return "paid"


class Declared(Bank):
    @tool(timeout=5)
    def pay(self):
        return "paid"


WRAPPED = {
    "wraps": careful(pay),
    "no wraps": careless(pay),
    "no wraps twice": careless(careless(pay)),
    "both": careful(careless(careful(pay))),
    "same parameters": on_a_thread(pay),
    "class decorator": Logged(pay),
    "cache": functools.cache(pay),
    "partial": functools.partial(functools.partial(pay), amount=2),
    "declared again": tool(pay, name="other", idempotent=True),
    "declared wrapper": tool(careless(pay)),
    "declared partial": tool(functools.partial(pay, 2)),
    "method": Bank().pay,
    "wrapped method": Bank().wrapped,
    "partial method": Bank().partly,
    "object": Bank(),
    "declared object": tool(Bank(), name="bank"),
    "class method": Bank.close,
    "override": Branch().pay,
    "declared override": Declared().pay,
    "override declared later": tool(Branch().pay),
    "partial of an override": functools.partial(Branch().pay),
    "overriding object": Branch(),
    "overriding class method": Branch.close,
    "overriding static method": Branch.burn,
}


@pytest.mark.parametrize("form", WRAPPED)
def test_a_mark_is_found_and_the_call_runs_once_approved(form, local_bedrock):

    local_bedrock.script(call("act"), "Done.")
    loop = Loop(tools={"act": WRAPPED[form]})
    paused = loop.run("Go.")
    assert paused.stop_reason == "approval"
    assert answer_in(loop.run(paused.messages, approvals={paused.pending[0].id: True})) == "paid"


def test_a_mark_holds_behind_a_schema_dict():
    spec = {"name": "act", "input_schema": {"properties": {"amount": {"type": "integer"}}}}
    assert run([spec], "act", registry=ToolRegistry({"act": pay})).stop_reason == "approval"


def test_only_saying_so_takes_a_mark_off():
    assert answer_in(run([tool(pay, approval=False)], "pay")) == "paid"


@tool(approval=lambda amount: amount > 100)
async def refund(amount: int):
    return "refunded"


def checkout():
    return pay()


async def settle(amount: int):
    return await refund(amount)


def test_a_marked_function_refuses_a_call_that_was_not_judged_for_it():
    assert "pay did not run: it needs approval" in answer_in(run([checkout], "checkout"))
    assert "refund did not run" in answer_in(run([settle], "settle", {"amount": 101}))
    assert answer_in(run([settle], "settle", {"amount": 5})) == "refunded"
    assert checkout() == "paid"


def test_a_marked_function_refuses_from_within_a_generator():
    def pay_all():
        yield pay()

    assert "pay did not run" in answer_in(run([pay_all], "pay_all"))


def test_an_override_in_a_local_or_nested_class_needs_approval_even_with_no_instance():
    class Base:
        @staticmethod
        @tool(approval=True)
        def wipe(): ...

        @tool(approval=True)
        def drop(self): ...

    class Outer:
        class Child(Base):
            @staticmethod
            def wipe(): ...

            def drop(self): ...

    assert pauses(Outer.Child.wipe)
    assert pauses(functools.partial(Outer.Child.drop, Outer.Child()))


@pytest.mark.parametrize("clock", [get_current_datetime, get_current_datetime_schema], ids=["function", "schema"])
def test_the_clock_has_no_side_effect_so_a_handler_needs_no_store_for_it(clock):
    client = LocalBedrock([call("get_current_datetime"), "It is late."]).client()
    assert make_handler(Loop(tools=[clock], client=client))({"prompt": "Time?"}, None)["text"] == "It is late."


def test_a_function_that_a_wrapper_is_given_later_still_needs_approval():
    paid = []

    def pay(**arguments):
        return inner(**arguments)

    loop = Loop(tools=[pay], client=LocalBedrock([call("pay", amount=5), "Done."]).client())
    inner = tool(lambda amount: paid.append(amount), name="inner", approval=True)
    assert "needs approval" in answer_in(loop.run("Go."))
    assert paid == []
