"""What the CLI has asked the client: permissions, hooks, and calls to MCP servers in the client's process."""

from ...wire import Json
from . import messages
from .messages import Ids, as_object, as_text

# JSON-RPC ids start over in each process, and a server refuses one that an uncancelled call still has.
_IDS_PER_PROCESS = 10**7


class Questions:
    def __init__(self, ids: Ids) -> None:
        self.open: dict[str, Json] = {}  # The requests as the client got them, by id.
        self._ids = ids
        self._offset = 0

    def ask(self, event: Json) -> Json:
        """Returns the line for the client."""
        request = as_object(event.get("request"))
        message = _rpc(request)
        params = as_object(message.get("params"))
        if self._offset and _is_call(message):
            request = request | {"message": message | {"id": message["id"] + self._offset}}
        elif self._offset and isinstance(params.get("requestId"), int):
            params = params | {"requestId": params["requestId"] + self._offset}
            request = request | {"message": message | {"params": params}}
        self.open[as_text(event.get("request_id"))] = request
        return event | {"request": request} if self._offset and message else event

    def answer(self, event: Json) -> Json:
        """Returns the line for the CLI, which ignores an answer that it is not waiting for."""
        response = as_object(event.get("response"))
        request = self.open.pop(as_text(response.get("request_id")), {})
        answer = as_object(response.get("response"))
        if not self._offset or not _is_call(_rpc(request)) or "mcp_response" not in answer:
            return event
        reply = as_object(answer["mcp_response"]) | {"id": _rpc(request)["id"] - self._offset}
        return event | {"response": response | {"response": answer | {"mcp_response": reply}}}

    def refuse_all(self) -> list[Json]:
        """For the CLI, when the client can no longer answer. It takes these as it takes the end of its stdin."""
        refusals = [messages.refusal(id, "Stream closed") for id in self.open]
        self.open.clear()
        return refusals

    def withdraw_all(self) -> list[Json]:
        """For the client, when the process that asked has died."""
        lines: list[Json] = []
        for id, request in self.open.items():
            lines.append({"type": "control_cancel_request", "request_id": id})
            if _is_call(_rpc(request)):  # The tool itself would run on.
                params = {"requestId": _rpc(request)["id"], "reason": "The CLI was restarted."}
                notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
                lines.append(messages.request(self._ids.new(), request | {"message": notice}))
        self.open.clear()
        self._offset += _IDS_PER_PROCESS
        return lines


def _rpc(request: Json) -> Json:
    return as_object(request.get("message")) if request.get("subtype") == "mcp_message" else {}


def _is_call(message: Json) -> bool:
    return "method" in message and isinstance(message.get("id"), int)
