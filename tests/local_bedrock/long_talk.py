"""A conversation with a cut result, `recall` and a summary. Release 0.2.0 ran this file to write its recording."""

import sys

from converse_loop import Loop
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, reasoning, record


def manual() -> str:
    """Read the manual."""
    return "Press the button. " * 20 + "The code is 4711."


def talk_at_length(client):
    loop = Loop(
        client=client, tools=[manual], sessions=SQLiteSessions(":memory:"), max_result_chars=200, context_budget=1200
    )
    prompts = ["What is the code?", *(f"Note {number}: " + "and so on " * 100 for number in range(5))]
    return [loop.run(prompt, session="s").text for prompt in prompts]


if __name__ == "__main__":
    service = LocalBedrock(
        [[reasoning("Hm."), call("manual")], [reasoning("So."), call("recall", query="code is")], "4711"]
    )
    service.respond(lambda request: "They talked." if "Summarise" in str(request["messages"][-1]) else "Noted.")
    with record(sys.argv[1], service.client()) as client:
        talk_at_length(client)
