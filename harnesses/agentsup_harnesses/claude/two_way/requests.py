"""The control requests that go to the CLI: the client's, and ours that set a new process up."""

from ...wire import Json
from . import messages
from .messages import Ids, as_object, as_text, subtype_of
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
