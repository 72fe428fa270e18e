"""The control requests that are open, in each direction.

`Requests` go to the CLI: the client's own, and ours that set a new process up. `Questions` go to the client: for a
permission, a hook, or a call to an MCP server in the client's process. When the process dies, the first are sent again
and the second are withdrawn.
"""

from ...parsing.lines import Json, as_object, as_text
from . import messages
from .messages import Ids, subtype_of
from .setup import Setup


class Requests:
    def __init__(self, ids: Ids, setup: Setup) -> None:
        self.unanswered: dict[str, Json] = {}  # The client's that this process has been sent, by id.
        self.is_restoring = False
        self._ids = ids
        self._setup = setup
        self._waiting: list[Json] = []
        self._ours: dict[str, Json] = {}

    @property
    def is_starting(self) -> bool:
        return self.is_restoring or any(subtype_of(event) == "initialize" for event in self.unanswered.values())

    def restore(self) -> list[Json]:
        self._waiting = self._setup.requests()
        self.is_restoring = True
        return self._next()

    def add(self, body: Json) -> list[Json]:
        """One more of ours. Returns it, unless it has to wait for its turn."""
        self._waiting.append(body)
        return [] if self.is_restoring else self._next()

    def theirs(self, event: Json) -> Json:
        self.unanswered[as_text(event.get("request_id"))] = event
        return event | {"request": self._setup.keeping_rules(as_object(event.get("request")))}

    def answered(self, response: Json) -> list[Json]:
        """Returns what is to be sent next. Raises `CannotRestore`."""
        id = as_text(response.get("request_id"))
        if id in self._ours:
            self._setup.check(self._ours[id], response)
            del self._ours[id]
            return self._next()
        event = self.unanswered.pop(id, None)
        if event and response.get("subtype") == "success":
            self._setup.granted(as_object(event.get("request")))
        return []

    def lose_process(self) -> list[Json]:
        """Returns the client's requests that must be sent again."""
        again = list(self.unanswered.values())
        self.unanswered = {}
        self._ours = {}
        self._waiting = []
        self.is_restoring = False
        return again

    def _next(self) -> list[Json]:
        if not self._waiting:
            self.is_restoring = False
            return []
        id = self._ids.new()
        self._ours[id] = self._waiting.pop(0)
        return [messages.request(id, self._ours[id])]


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
