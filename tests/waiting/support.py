from converse_loop import Defer, Loop, ToolContext, tool
from converse_loop.testing import LocalBedrock, call, error

BACKUP, QUESTION, DROP = call("backup", db="main"), call("ask", question="Which?"), call("drop", table="t")
REFUSAL = error("ValidationException", "The messages are bad.")


class Ops:
    """An agent with a slow job, a question, and two side effects, of which one needs approval."""

    def __init__(self, store, *script, **options):
        self.log, self.events, self.bedrock, self.during = [], [], LocalBedrock(script), lambda ctx: None

        def backup(db: str, ctx: ToolContext):
            """Start a backup."""
            self.log.append("backup")
            self.during(ctx)
            raise Defer({"job": db})

        @tool(read_only=True)
        def ask(question: str, ctx: ToolContext):
            """Ask the user."""
            self.during(ctx)
            raise Defer(question, ask_user=True)

        @tool(approval=True)
        def drop(table: str):
            """Drop a table."""
            self.log.append(f"drop {table}")

        def restart(ctx: ToolContext):
            """Restart the server."""
            self.during(ctx)
            self.log.append("restart")

        tools = [backup, ask, drop, restart]
        self.loop = Loop(
            tools=tools, sessions=store, client=self.bedrock.client(), on_event=self.events.append, **options
        )

    def run(self, *input, **options):
        return self.loop.run(*input, session="s", **options)

    def refuse(self, word):
        """From here on, the model refuses any request that holds the word, and answers any other."""
        self.bedrock.respond(lambda request: REFUSAL if word in str(request["messages"]) else "Answered.")

    def as_child(self, *script):
        """From here on, `loop` is a parent of the agent."""
        child, self.parent_model = self.loop.as_tool("ops", "Operate."), LocalBedrock(script)
        self.loop = self.loop.replace(tools=[child], client=self.parent_model.client())

    @property
    def sent(self):
        return str(self.bedrock.requests[-1]["messages"])
