"""An MCP server over stdio that dies in the middle of some calls. It uses no SDK, so that it starts again quickly."""

import json
import os
import sys
import zlib

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "integer"}}}


def wire(order, amount):
    with open(sys.argv[1], "a") as ledger:
        print(order, amount, file=ledger)
    if zlib.crc32(order.encode()) % 3 == 0:
        os._exit(1)
    return {"content": [{"type": "text", "text": "Wired."}]}


def answer(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "bank", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": "wire", "description": "Wire money.", "inputSchema": SCHEMA}]}}
    if method == "tools/call":
        return {"result": wire(**params["arguments"])}
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            reply = answer(message["method"], message.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
