"""What a result does or raises while it is read is part of its call."""

import dataclasses

import pytest

from converse_loop import tool
from tests.tools.support import answer_in, run


@dataclasses.dataclass
class Page:
    rows: object


class Deferred(dict):
    def items(self):
        return [(key, work()) for key, work in super().items()]


def yielding(work):
    yield work("A")


LAZY = {
    "map": lambda work: map(work, "A"),
    "expression": lambda work: (work(order) for order in "A"),
    "generator": yielding,
    "nested": lambda work: {"pages": [Page(map(work, "A"))]},
    "beside an image": lambda work: [b"\x89PNG\r\n\x1a\ndot", map(work, "A")],
}


def bulk_tool(make, work, is_async, **options):
    async def later():
        return make(work)

    return tool(later if is_async else lambda: make(work), name="bulk", **options)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("make", [*LAZY.values(), lambda work: Deferred(a=lambda: work("A"))], ids=[*LAZY, "mapping"])
def test_a_lazy_result_does_not_get_round_approval(make, is_async):
    refunded = []
    refund = tool(lambda order: refunded.append(order), name="refund", approval=True)
    result = run([bulk_tool(make, refund, is_async)], "bulk")
    assert (refunded, result.calls[0].outcome) == ([], "error")
    assert "refund did not run: it needs approval" in answer_in(result)


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_what_a_lazy_result_raises_fails_its_call(make):
    result = run([bulk_tool(make, lambda order: {}[order], False)], "bulk")
    assert (answer_in(result), result.calls[0].outcome) == ("KeyError", "error")


def test_a_lazy_call_that_needs_no_approval_runs():
    refund = tool(lambda order: f"Refunded {order}.", name="refund", approval=lambda order: order != "A")
    assert answer_in(run([bulk_tool(LAZY["map"], refund, False)], "bulk")) == '["Refunded A."]'
