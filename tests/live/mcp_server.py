"""An MCP server with one tool, `ping`, that dies when the tool is called."""

import json
import sys

for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        sys.exit(1)
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "demo", "version": "1"},
        },
        "tools/list": {
            "tools": [{"name": "ping", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]
        },
    }
    if "id" in request:
        answer = (
            {"result": results[request["method"]]}
            if request["method"] in results
            else {"error": {"code": -32601, "message": "No."}}
        )
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
