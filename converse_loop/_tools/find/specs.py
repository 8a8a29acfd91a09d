"""What the model is told of the two tools.

With the recall tool they come to just over 512 tokens, the shortest prefix that the default model caches. So a shorter
text would cost more, because conversations could no longer share it.
"""

from ..._messages.parts import Part

FINDS = "You have many more tools than are listed here."
USES = "Call one of the tools that are not listed here."
"""How the descriptions start. Recordings know the tools by these, so they must not change."""


def find_spec(find_tool: str, use_tool: str) -> Part:
    description = (
        f"{FINDS} This searches their names, descriptions and parameters. Search before you say that you cannot do "
        "something, and before you answer from memory what a tool may know better. The result has the definitions of "
        f"the best matches, one on each line, which you can then call with {use_tool}. It also names the next best: "
        "search for such a name to see its definition. The search matches words and not meanings, and it does not "
        "translate. So if nothing fits, try synonyms, the name of the service, English, or the language of the service "
        "that you need. A search changes nothing, so make all those that a task needs in one reply."
    )
    query = (
        'What the tool should do, in a few keywords such as "create calendar event", or its exact name. Search for one '
        "thing at a time, and leave out the values that you will pass to it."
    )
    return _spec(find_tool, description, query={"type": "string", "description": query})


def use_spec(find_tool: str, use_tool: str) -> Part:
    description = (
        f"{USES} Find it with {find_tool} first, and do not guess its name or its arguments. Once you have seen its "
        "definition you can call it as often as you need, with no further search. If the definition is no longer in "
        "the conversation, search for the tool's name. The result is the tool's own. If the name or the arguments are "
        "wrong, nothing runs, and the error has the definition that you need to correct the call."
    )
    name = {"type": "string", "description": "The tool's exact name, as its definition gives it."}
    input = {"type": "object", "description": "Its arguments, as its input_schema describes them, or {} for none."}
    return _spec(use_tool, description, name=name, input=input)


def _spec(name: str, description: str, /, **properties: Part) -> Part:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "inputSchema": {"json": schema}}


def is_for_search(spec: Part) -> bool:
    """Whether this is one of the two, under whichever name the user's tools have left for it."""
    return str(spec.get("description")).startswith((FINDS, USES))
