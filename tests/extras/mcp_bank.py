"""A real MCP server that writes each start and payment to a ledger: `mcp_bank.py FOLDER [PORT [sessions]]`.

Files in the folder steer it: `broken` stops it from starting, and `status` is the HTTP status that it refuses with.
"""

import os
import sys
import time
from pathlib import Path
from typing import Annotated

folder = Path(sys.argv[1])


def note(line):
    with (folder / "ledger").open("a") as ledger:
        ledger.write(f"{line}\n")


note(f"start {os.getpid()}")
if (folder / "broken").exists():
    sys.exit(1)

import anyio  # noqa: E402
import uvicorn  # noqa: E402
from mcp.server.mcpserver import Context, MCPServer  # noqa: E402
from pydantic import Field  # noqa: E402
from starlette.responses import Response  # noqa: E402

server = MCPServer("bank", instructions="Pay each bill once.", log_level="CRITICAL")


@server.tool()
async def pay(bill: str, seconds: float = 0) -> str:
    note(f"pay {bill}")
    await anyio.sleep(seconds)
    return "Paid."


@server.tool()
def header(name: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Name"})], context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
async def freeze() -> None:
    """Block the server's event loop, so that it begins no other request."""
    note("freeze now")
    time.sleep(600)


@server.tool()
def unlock() -> str:
    server.tool(name="invoice", description="Read an invoice.")(lambda: "Invoice 7.")
    server.remove_tool("unlock")
    return "Unlocked."


def guarded(app):
    async def serve(scope, receive, send):
        is_sessionless = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"") >= b"2026"
        if scope["type"] == "http" and (folder / "status").exists():
            await Response(status_code=int((folder / "status").read_text()))(scope, receive, send)
        elif sys.argv[3:] and is_sessionless:  # Refused, the client falls back to the protocol that has sessions.
            await Response(status_code=400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return serve


if sys.argv[2:]:
    uvicorn.run(guarded(server.streamable_http_app()), port=int(sys.argv[2]), log_level="critical")
else:
    server.run()
