"""The message of a commit that has an agent's work: a subject from its task, and its own account as the body."""

import re
import textwrap
from collections.abc import Callable

from agentsup_harnesses.parsing.cuts import ends_of, start_of
from agentsup_harnesses.parsing.lines import ESCAPES

_SUBJECT = 72
_ACCOUNT = 4000


def commit_message(task: str, account: str, run_id: str, redact: Callable[[str], str], lead: str = "") -> str:
    def plain(text: str) -> str:
        return redact(re.sub(rf"{ESCAPES}|[\0-\x08\x0b-\x1f\x7f-\x9f]", "", text)).strip()

    subject = _subject(plain(lead + _first_line(start_of(task, 2000))))
    return "\n\n".join(
        filter(None, [subject, plain(ends_of(account, _ACCOUNT)), f"The work of agentsup run {run_id}."])
    )


def _first_line(task: str) -> str:
    """That has words, without the marks of a heading or a list."""
    lines = (re.sub(r"^[\s#>*-]+", "", line) for line in task.splitlines())
    return next((line for line in lines if re.search(r"\w", line)), "Do the task")


def _subject(line: str) -> str:
    """The line if it fits; else its first sentence, which is cut after a word if need be."""
    line = " ".join(line.split())
    if len(line) > _SUBJECT:
        line = re.split(r"(?<=\w\w)[.!?;] (?=[A-Z])", line)[0]
    shortened = textwrap.shorten(line, _SUBJECT, placeholder="…")
    return shortened if len(shortened) > 1 else start_of(line, _SUBJECT)
