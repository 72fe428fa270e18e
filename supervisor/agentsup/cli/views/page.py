"""A run's report as plain text, to fit a terminal."""

import re
from collections.abc import Iterator

from . import terminal
from .report import Detail, Fact, Report

ONE_SCREEN = Detail(prompt=140, items=5, output=6)
WHOLE = Detail(prompt=2000, items=200, output=40)
_LABEL = 10

_INDENT = "  "

_ANSWER_ROWS = 8
_GLUE = "\ue000"  # Stands for a space at which a line must not break.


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
        for row in _hanging(terminal.wrapped(paragraph, width - _LABEL - len(_INDENT))):
            yield label.ljust(_LABEL) + row.replace(_GLUE, " ")
            label = ""


def _hanging(rows: list[str]) -> list[str]:
    return [*rows[:1], *(_INDENT + row.lstrip() for row in rows[1:])]


def _start_of(answer: Fact, width: int) -> list[str]:
    rows = []
    for line in answer.quoted[: _ANSWER_ROWS + 1]:
        rows += terminal.wrapped(line[: width * _ANSWER_ROWS * 2], width, keep_whole=False) or [""]
    if len(rows) <= _ANSWER_ROWS:
        return rows
    return [*rows[: _ANSWER_ROWS - 1], "… -v shows the rest"]
