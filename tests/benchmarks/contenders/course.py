"""The course's own loop on our functions. `chat` reads the tools and the whole history on every turn."""

from converse_loop import add_assistant_message, add_user_message, chat, run_tools

from ..workload import MODEL, SYSTEM, TOOLS


class Contender:
    def run(self, prompt):
        messages = []
        add_user_message(messages, prompt)
        while True:
            reply = chat(messages, tools=TOOLS, system=SYSTEM, model=MODEL)
            add_assistant_message(messages, reply["parts"])
            if reply["stop_reason"] != "tool_use":
                return reply["text"]
            add_user_message(messages, run_tools(reply["parts"], tools=TOOLS))
