"""The course's lesson: one tool, the loop written out by hand, and then the same loop in one call.

Run it with AWS credentials: python samples/lesson.py
"""

from converse_loop import (
    TOOLS,
    add_assistant_message,
    add_user_message,
    chat,
    get_current_datetime,
    get_current_datetime_schema,
    run_conversation,
    run_tools,
)

TOOLS["get_current_datetime"] = get_current_datetime

messages = []
add_user_message(messages, "What time is it?")
while True:
    result = chat(messages, tools=[get_current_datetime_schema])
    add_assistant_message(messages, result["parts"])
    if result["stop_reason"] != "tool_use":
        break
    add_user_message(messages, run_tools(result["parts"]))
print(result["text"])

add_user_message(messages, "And what is the date?")
run_conversation(messages, on_text=print)
