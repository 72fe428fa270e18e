"""The client's prompts. They do not pair up with results: several can open one turn, and more can join it."""

from enum import Enum, auto

from msgspec import Struct, field

from ...parsing.lines import Json, as_list, as_object, as_text
from ..skills import name_in
from .messages import Ids

_LAST_STATES = ("completed", "cancelled", "discarded")
_POSSIBLY_SEEN = (
    "The user sent the next message while you were working. You may have seen it already:"
    " do only what it asks that is not yet done."
)


class Place(Enum):
    HELD = auto()  # With us.
    SENT = auto()  # In the CLI's queue, which a crash loses.
    OPENED = auto()  # It began the turn.
    JOINED = auto()  # It was added to the turn after a tool result.
    ANSWERED = auto()


class Prompt(Struct, eq=False):
    id: str
    event: Json
    place: Place = Place.HELD
    shown: set[str] = field(default_factory=set)  # What the client has seen of it: its states, and its echo.

    @property
    def blocks(self) -> list[Json]:
        content = as_object(self.event.get("message")).get("content")
        return [_text(content)] if isinstance(content, str) else as_list(content)


class Prompts:
    def __init__(self, ids: Ids) -> None:
        self.are_reported = False  # Old versions print no `command_lifecycle`.
        self._ids = ids
        self._closed: set[str] = set()
        self._all: dict[str, Prompt] = {}

    def add(self, event: Json) -> Prompt | None:
        """The CLI reports on a prompt only if it has a uuid. None for a uuid that is in use, as the CLI drops it."""
        id = as_text(event.get("uuid")) or self._ids.new()
        if id in self._all and self._all[id].place is not Place.ANSWERED:
            return None
        self._all[id] = Prompt(id, event | {"uuid": id})
        return self._all[id]

    def at(self, *places: Place) -> list[Prompt]:
        return [prompt for prompt in self._all.values() if prompt.place in places]

    def move(self, origin: Place, to: Place) -> None:
        for prompt in self.at(origin):
            prompt.place = to

    def named(self, *places: Place) -> list[str]:
        """The uuids that the client itself gave."""
        return [prompt.id for prompt in self.at(*places) if not self._ids.is_ours(prompt.id)]

    @property
    def pending(self) -> bool:
        return any(prompt.place is not Place.ANSWERED for prompt in self._all.values())

    def was_saved(self, id: object, state: str) -> bool:
        """Whether a `command_lifecycle` line says that the CLI still had the turn's opening, and so ran nothing."""
        return state == "completed" and any(prompt.id == id for prompt in self.at(Place.OPENED)[-1:])

    def follow(self, id: object, state: str, in_turn: bool) -> bool:
        """Takes a `command_lifecycle` line, and says whether the client may see it."""
        self.are_reported = True
        prompt = self._all.get(as_text(id))
        if not prompt:
            return not self._ids.is_ours(id) and as_text(id) not in self._closed
        if state == "started" and prompt.place is Place.SENT:
            prompt.place = Place.JOINED if in_turn else Place.OPENED
        if state in _LAST_STATES:
            if in_turn and prompt.place is Place.OPENED:  # It is of an attempt that the client never saw end.
                return False
            if not (in_turn and prompt.place is Place.JOINED):
                del self._all[prompt.id]
            state = "ended"
        is_news = state not in prompt.shown
        prompt.shown.add(state)
        return is_news and not self._ids.is_ours(prompt.id)

    def is_first_echo(self, id: object) -> bool:
        """Not that of a prompt of ours, nor of one that we have sent again."""
        prompt = self._all.get(as_text(id))
        if not prompt:
            return not self._ids.is_ours(id)
        was_shown = "echo" in prompt.shown
        prompt.shown.add("echo")
        return not was_shown

    def in_their_names(self, event: Json, recovered: bool) -> Json:
        """A line that lists the prompts it answers, with the uuids that the client knows and no others."""
        listed = as_list(event.get("user_message_uuids"))
        is_wrong = recovered and (listed or event.get("type") == "result")
        if not is_wrong and not any(map(self._ids.is_ours, listed)):
            return event
        rest = {key: value for key, value in event.items() if key not in ("user_message_uuid", "user_message_uuids")}
        if recovered and event.get("type") == "result" and not self.at(Place.OPENED):
            rest["origin"] = {"kind": "task-notification"}  # As it would be, had it not taken a prompt of ours.
        names = self.named(Place.OPENED, Place.JOINED)
        return rest | {"user_message_uuid": names[-1], "user_message_uuids": names} if names else rest

    def answer_turn(self) -> None:
        for prompt in self.at(Place.OPENED, Place.JOINED):
            prompt.place = Place.ANSWERED
            if "ended" in prompt.shown:
                del self._all[prompt.id]

    def close(self, prompts: list[Prompt], state: str) -> list[Json]:
        """The last `command_lifecycle` lines of prompts on which no process will report again."""
        lines = []
        for prompt in prompts:
            del self._all[prompt.id]
            if not self._ids.is_ours(prompt.id):
                self._closed.add(prompt.id)
                lines.append({"type": "command_lifecycle", "command_uuid": prompt.id, "state": state})
        return lines

    @property
    def command(self) -> str | None:
        """The slash command that began the turn. One is expanded if it is the last block."""
        blocks = [block for prompt in self.at(Place.OPENED) for block in prompt.blocks]
        text = as_text(as_object(blocks[-1]).get("text")) if blocks else ""
        return text if name_in(text) else None

    def opening_again(self, note: str | None, command: str | None) -> Json | None:
        """The turn's prompts under the uuid that the CLI saves them by. It runs this only if it has lost them."""
        openers = self.at(Place.OPENED)
        if not openers:
            return None
        blocks = [block for prompt in openers for block in prompt.blocks]
        if note is None and len(openers) == 1 and not self.at(Place.JOINED):
            return openers[0].event
        preface = [] if note is None else [_text(note)]
        blocks = [*preface, *blocks, *self._joined()]
        if command and as_object(blocks[-1]).get("text") != command:
            blocks.append(_text(command))
        return _with_content(openers[-1].event, blocks)

    def going_on(self, note: str, command: str | None, with_joined: bool) -> Json:
        """A prompt of ours, for a CLI that has the turn's opening. It cannot say if it has those that joined."""
        blocks = [_text(note), *(self._joined() if with_joined else [])]
        if command:
            blocks.append(_text(command))
        openers = self.at(Place.OPENED)
        event: Json = openers[-1].event if openers else {"type": "user", "parent_tool_use_id": None}
        return _with_content(event | {"uuid": self._ids.new()}, blocks)

    def _joined(self) -> list[Json]:
        return [block for prompt in self.at(Place.JOINED) for block in (_text(_POSSIBLY_SEEN), *prompt.blocks)]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _with_content(event: Json, blocks: list[Json]) -> Json:
    return event | {"message": {"role": "user", "content": blocks}}
