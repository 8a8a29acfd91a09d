from converse_loop import Loop, ToolContext, tool
from converse_loop.testing import LocalBedrock, call

KINDS = {"read-only": {"read_only": True}, "idempotent": {"idempotent": True}, "other": {}}
PAY = call("pay", amount=5)


class Till:
    """A tool that notes the key of each of its runs, and then takes the next of `mishaps`, if there is one."""

    def __init__(self, kind, *script, store=None, mishaps=(), loop=None, **declared):
        self.keys, self.notes, self.mishaps, self.bedrock = [], [], list(mishaps), LocalBedrock(script)

        @tool(**KINDS[kind], **declared)
        def pay(amount: int, ctx: ToolContext, memo: str = "") -> str:
            """Pay an amount."""
            self.keys.append(ctx.idempotency_key)
            if self.mishaps:
                self.mishaps.pop(0)()
            return f"Receipt {len(self.keys)}."

        def note(text: str) -> str:
            """Leave a note."""
            self.notes.append(text)
            return "Noted."

        self.pay = pay
        self.loop = Loop(tools=[pay, note], sessions=store, client=self.bedrock.client(), **loop or {})

    def behind_a_parent(self, *script, **options):
        """A loop that has this one as its child, and `pay` of its own too."""
        tools = [self.loop.as_tool("billing", "Ask billing."), self.pay]
        self.parent_model = LocalBedrock(script)
        return Loop(tools=tools, sessions=self.loop.sessions, client=self.parent_model.client(), **options)


def raising(error):
    def mishap():
        raise error

    return mishap


def outcomes(result):
    return [call.outcome for call in result.calls]
