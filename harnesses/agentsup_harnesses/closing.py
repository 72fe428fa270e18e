"""The closing line, by which an agent says whether it is done.

A CLI reports success for any turn that ends, even with a question or halfway through a sentence, and no pattern can
tell those from an answer. So the prompt asks the agent to end with one of three fixed lines. Only the last line of its
last message counts, and nobody but agentsup gets to see it.
"""

from collections.abc import Iterable
from typing import Literal, get_args

from .events import CallStarted, Event, Text, TurnEnded

Declared = Literal["done", "question", "blocked"]

LINES: dict[Declared, str] = {word: f"<status>{word}</status>" for word in get_args(Declared)}
_WORDS = {line: word for word, line in LINES.items()}
_MARKUP = " \t\r*`"  # A model may set the line in bold, or as code.
_MAX_HELD = 200


def split(message: str) -> tuple[str, Declared | None]:
    """The message without its closing line, and what that declares."""
    rest, _, last = message.rstrip().rpartition("\n")
    declared = _WORDS.get(last.strip(_MARKUP))
    return (rest.rstrip(), declared) if declared else (message, None)


def says_it_is_not_done(message: str) -> bool:
    """Anywhere in the message. That is no closing line, but it keeps such a turn from passing without one."""
    return LINES["question"] in message or LINES["blocked"] in message


class Concealer:
    """Takes the line out of messages as they come. A piece that may be its start is held back until the rest tells."""

    def __init__(self) -> None:
        self._held = ""
        self._is_within_a_message = False
        self._is_within_a_line = False

    def conceal(self, events: Iterable[Event]) -> list[Event]:
        shown: list[Event] = []
        for event in events:
            if type(event) is Text:
                if event.delta or self._is_within_a_message or "</status>" in event.text:
                    shown += self._take(event)
                    continue
            elif self._is_within_a_message and type(event) in (CallStarted, TurnEnded):
                shown += self.release()
            shown.append(event)
        return shown

    def _take(self, event: Text) -> list[Text]:
        if not event.delta:
            text, declared = split(event.text)
            return [*self.release(), *([Text(text)] if text or not declared else [])]
        self._is_within_a_message = True
        text = self._held + event.text
        rest, newline, last = text.rstrip().rpartition("\n")
        may_begin_it = any(line.startswith(last.strip(_MARKUP)) for line in _WORDS)
        if may_begin_it and (newline or not self._is_within_a_line) and len(text) - len(rest) < _MAX_HELD:
            shown = rest.rstrip()
        else:
            shown = text.rstrip() if len(text) - len(text.rstrip()) < _MAX_HELD else text
        self._held = text[len(shown) :]
        self._is_within_a_line = self._is_within_a_line or bool(shown)
        return [Text(shown, delta=True)] if shown else []

    def release(self) -> list[Text]:
        """The message has ended."""
        text = self._held and split(self._held)[0]
        self._held = ""
        self._is_within_a_message = False
        self._is_within_a_line = False
        return [Text(text, delta=True)] if text else []
