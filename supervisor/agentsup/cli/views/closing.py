"""The last lines of a run: how it ended, what it spent, what it changed, and which `--allow` a denied command needs."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, groupby

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Call
from agentsup_harnesses.parsing.cuts import ends_of, some_of

from ...decide.table import hint_for
from ...events import RunStarted
from ...job import Target, command_for
from ...options import Job
from ...result import Result
from . import wording
from .terminal import StyledLine, one_line, redacted, some, span

_OUTPUT_LINES = 8


def closing_lines(result: Result, start: RunStarted | None, words: str, denied: Sequence[Call]) -> Iterator[StyledLine]:
    job = start.job if start else None
    for warning in result.warnings:
        yield "yellow", f"warning: {one_line(warning, 700)}"
    allow = allow_hint(result, job, denied) if job else None
    hints = [("hint", hint) for hint in (hint_for(result, job.access if job else None), allow) if hint]
    missing = missing_program(result, job) if job else None
    if result.status == "succeeded":
        yield from hints
        yield from _account(result, start)
    elif missing and len(result.attempts) == 1:
        yield "red", one_line(f"error: {missing}", 400)
        yield from hints
    else:
        yield from _why(result, words, missing)
        yield from _account(result, start)
        yield from hints


def missing_program(result: Result, job: Job) -> str | None:
    if not result.failure or result.failure.obstacle != "not_found":
        return None
    target = Target(result.harness, name=result.last_attempt.target if result.last_attempt else None)
    return f"cannot find {command_for(job, target)[0]}: it is not installed, or not on PATH"


def _why(result: Result, words: str, missing: str | None) -> Iterator[StyledLine]:
    for line in wording.failed_checks(result, _OUTPUT_LINES):
        yield "", line
    if result.needs_you:
        yield "yellow", f"{wording.NEEDS_YOU}: {one_line(ends_of(result.text, 2000), 2100)}"
    if result.failure:
        yield "red", one_line(f"failed: {missing or wording.cause(result.failure)}", 400)
    if result.failure and words:
        from ...store.redact import excerpt

        yield "", f"{result.harness} said: {one_line(excerpt(words), 420)}"
    if result.reason:
        yield "", f"stopped because {one_line(result.reason, 400)}"


def _account(result: Result, start: RunStarted | None) -> Iterator[StyledLine]:
    verdict = wording.state(result.status, result.needs_you)
    if result.status == "succeeded":
        verdict += ", verified" if result.verified else ", not verified"
    style = "green" if result.status == "succeeded" else "red"
    yield style, f"{verdict} ({some(len(result.attempts), 'attempt')}; run {result.run_id})"
    if result.attempts:
        seconds = sum((each.ended_at - each.started_at).total_seconds() for each in result.attempts)
        yield "", f"{span(seconds)} of agent time, {_spending(result, start)}"
    if result.changes and result.changes.branch:
        yield "", one_line(f"branch {result.changes.branch}", 400)
    if result.changes:
        yield "", result.changes.summary()
    if result.changes and result.changes.kept:
        yield (
            "",
            one_line(
                f"kept in {result.changes.kept_in}, since git leaves it out: {some_of(result.changes.kept)}", 1000
            ),
        )


def _spending(result: Result, start: RunStarted | None) -> str:
    if start and start.policy.max_cost is not None:
        return wording.spending(result.usage, result.attempts)
    # Only a run with a cap loads the prices, which takes up to a second.
    return wording.spending(result.usage, result.attempts, f"for the cost see `agentsup show {result.run_id}`")


_SUGGESTED = 3
_PLAIN_WORD = r"[\w./:+-]{1,60}"
_OPERATORS = ("&&", "||", ";", "|", "&", "(", ")")
# After these the next word says what is really run, so a prefix that ended here would allow far too much.
_TAKES_A_WORD = (
    r"git|gh|npm|npx|pnpm|yarn|bunx?|deno|node|cargo|go|make|just|uvx?|pip3?|poetry|bundle|docker|kubectl|dotnet|mvn"
    r"|gradle|python[\d.]*|ruby|perl|php|(ba|z|da)?sh|run|exec|compose|-m"
)
_NEVER_SUGGESTED = ("cd", "sudo", "env", "eval", "exec", "xargs", "timeout", "nohup", "for", "do", "done", "if", "then")


def allow_hint(result: Result, job: Job, denied: Iterable[Call]) -> str | None:
    if job.access not in (None, "edit") or not harnesses.get(result.harness).needs_allow:
        return None
    commands = [call.detail for call in denied if call.kind == "shell"]
    wanted = [prefix for command in commands for prefix in prefixes(command)]
    if "" in commands and not job.allow:  # The CLI did not say which it was.
        wanted.append("PREFIX")
    new = [prefix for prefix in dict.fromkeys(wanted) if not _is_allowed(prefix, job)]
    if not new:
        return None
    flags = [f"--allow {shlex.quote(prefix)}" for prefix in new[:_SUGGESTED]]
    if not job.access:
        flags.insert(0, "--access edit")
    return f"a command was denied; to permit it, add `{' '.join(flags)}`"


def prefixes(command_line: str) -> Iterator[str]:
    """One for each command in the line that has a safe one."""
    line = redacted(command_line).partition("\n")[0]
    if "$(" in line or "`" in line:  # No prefix permits a substitution.
        return
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # An open quote.
        return
    for is_operator, command in groupby(words, lambda word: word in _OPERATORS):
        prefix = None if is_operator else _prefix(command)
        if prefix:
            yield prefix


def _prefix(command: Iterable[str]) -> str | None:
    taken: list[str] = []
    for word in dropwhile(lambda word: re.match(r"\w+=", word), command):
        is_a_flag = word.startswith("-") and word != "-m"
        if is_a_flag or not re.fullmatch(_PLAIN_WORD, word) or (not taken and word in _NEVER_SUGGESTED):
            return None
        taken.append(word)
        if not re.fullmatch(_TAKES_A_WORD, os.path.basename(word)):
            return " ".join(taken)
    return "make" if taken == ["make"] else None


def _is_allowed(prefix: str, job: Job) -> bool:
    return any(f"{prefix} ".startswith(f"{allowed} ") for allowed in job.allow)
