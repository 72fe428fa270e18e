"""Which `--allow` would let the agent run the commands that it was denied."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import dropwhile, groupby

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Call

from ...job import Job
from ...result import Result
from .terminal import redacted

_SUGGESTED = 3
_PLAIN_WORD = r"[\w./:+-]{1,60}"
_OPERATORS = ("&&", "||", ";", "|", "&", "(", ")")
# After these the next word says what is really run, so a prefix that ended here would allow far too much.
_TAKES_A_WORD = (
    r"git|gh|npm|npx|pnpm|yarn|bunx?|deno|node|cargo|go|make|just|uvx?|pip3?|poetry|bundle|docker|kubectl|dotnet|mvn"
    r"|gradle|python[\d.]*|ruby|perl|php|(ba|z|da)?sh|run|exec|compose|-m"
)
_NEVER_SUGGESTED = ("cd", "sudo", "env", "eval", "exec", "xargs", "timeout", "nohup", "for", "do", "done", "if", "then")


def hint(result: Result, job: Job, denied: Iterable[Call]) -> str | None:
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
