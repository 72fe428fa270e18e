"""A run's report as plain text, to fit a terminal."""

import re
import textwrap
from collections.abc import Iterator

from . import terminal
from .report import Fact, Report, Room

ONE_SCREEN = Room(prompt=140, items=5, output=6)
WHOLE = Room(prompt=2000, items=200, output=40)
_LABEL = 10
_ANSWER_ROWS = 8
_GLUE = "\0"  # Stands for a space at which a line must not break. No inert text has one.


def print_report(report: Report, whole: bool) -> None:
    """The answer comes last, so that nothing in it can pass for a line of ours."""
    width = terminal.width()
    lines = [report.title]
    for fact in report.facts:
        lines += _fact(fact, width)
    if report.answer:
        lines += ["", f"{report.answer.label}:"]
        lines += report.answer.quoted if whole else _start_of(report.answer, width)
    terminal.out(terminal.inert("\n".join(lines)))  # Wrapping may have put a CI command at the start of a line.


def _fact(fact: Fact, width: int) -> Iterator[str]:
    # A command is there to be copied.
    text = re.sub("`.*?`", lambda command: command[0].replace(" ", _GLUE), fact.text)
    label = fact.label
    for paragraph in (text, *fact.quoted):
        rows = textwrap.wrap(
            paragraph, width - _LABEL, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        for row in rows:
            yield label.ljust(_LABEL) + row.replace(_GLUE, " ")
            label = ""


def _start_of(answer: Fact, width: int) -> list[str]:
    rows = []
    for line in answer.quoted[: _ANSWER_ROWS + 1]:
        rows += textwrap.wrap(line[: width * _ANSWER_ROWS * 2], width, break_on_hyphens=False) or [""]
    if len(rows) <= _ANSWER_ROWS:
        return rows
    return [*rows[: _ANSWER_ROWS - 1], "… -v shows the rest"]
