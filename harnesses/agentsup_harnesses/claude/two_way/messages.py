"""The lines of the control protocol: reading one that may hold anything, and making one up."""

import json
from itertools import count

from ...parsing.lines import Json, as_object, as_text


def load(line: bytes) -> Json:
    """Empty for a line that is no object. Unlike `lines.parse` it loses nothing, as the line may be written anew."""
    try:
        return as_object(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def encode(event: Json) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode()


def kind_of(event: Json) -> str:
    """Its type or, for a system line, its subtype."""
    return as_text(event.get("subtype" if event.get("type") == "system" else "type"))


def subtype_of(request: Json) -> str:
    return as_text(as_object(request.get("request")).get("subtype"))


def is_interrupt(item: object) -> bool:
    return subtype_of(as_object(item)) == "interrupt"


def request(id: str, body: Json) -> Json:
    return {"type": "control_request", "request_id": id, "request": body}


def success(id: str, body: Json) -> Json:
    return {"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": body}}


def refusal(id: str, message: str) -> Json:
    return {"type": "control_response", "response": {"subtype": "error", "request_id": id, "error": message}}


class Ids:
    """UUIDs that can be told from the client's and the CLI's. They differ from `seed` in their last group."""

    def __init__(self, seed: str) -> None:
        self._prefix = seed.rpartition("-")[0] + "-"
        self._serials = count()

    def new(self) -> str:
        return f"{self._prefix}{next(self._serials):012x}"

    def is_ours(self, id: object) -> bool:
        return as_text(id).startswith(self._prefix)
