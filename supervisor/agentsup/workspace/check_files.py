"""The check's own files: its tests and scripts, and the configuration of its runners.

An agent can make any check pass by bending those. So if the work changes or deletes one, or adds configuration, the
check must also pass with them as they were, and without the tests that the work adds. Adding tests and fixtures then
costs nothing, and bending one gains nothing.
"""

import os
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Snapshot
from ..process.sandbox import is_below
from . import names, parts, work
from .git import Git
from .work import Blob, Difference

_LAUNCHERS = (
    r"(?:\S*/)?(?:(?:ba|z|da)?sh|python[\d.]*|node|tsx|deno|bun|ruby|perl|php"
    r"|env|exec|time|source|uv|poetry|npx|run|\.|\$[({]\w+[)}])"
)
_RUN = rf"""(?:^|[;&|(\n]|-c ["']|": *")\s*@?(?:(?:{_LAUNCHERS}|timeout \S+|\w+=\S*|-\S+)\s+)*["']?([\w./+-]+)"""

_RUNNERS = ("Makefile", "makefile", "GNUmakefile", "justfile", "Justfile", "package.json", "composer.json", "tox.ini")


class Originals(Struct, frozen=True):
    changed: list[str]  # The check's own files that the work has changed.
    entries: dict[str, Blob | None]  # What to put in place of the work's, for the check. None takes a file away.


def may_be_one(path: str) -> bool:
    """Whatever the commands are."""
    is_whole = names.is_test(path) or names.is_runner_config(path) or names.is_check_script(path, True)
    return is_whole or parts.restorer_for(path) is not None


def as_it_was(git: Git, first: Snapshot) -> str:
    """The tree that the work began with, after the setup."""
    by_setup = work.differences(git, first.work, first.tree)
    return work.edited(git, first.origin, {path: each.after for path, each in by_setup.items()})


def originals(git: Git, now: Snapshot, commands: Sequence[str], unprotect: Sequence[str], is_shared: bool) -> Originals:
    """Where the working tree `is_shared`, what happens beside the job's directory is someone else's doing."""
    changed = work.differences(git, now.origin, now.work)
    in_job = replace(git, cwd=git.cwd / now.directory)
    excused = work.differences(in_job, now.origin, now.work, "--", *unprotect) if unprotect else {}
    text = "\n".join(commands)
    runners = _text_of_runners(git, now) if any(map(names.may_be_a_runners_script, changed)) else ""
    run, run_by_runners = _scripts_in(text), _scripts_in(runners)
    named = [os.path.normpath(word) for word in re.findall(r"[\w./+-]+", text)]
    entries: dict[str, Blob | None] = {}
    added_tests = []
    for path, change in changed.items():
        if path in excused or (is_shared and not _bears_on(path, now.directory)):
            continue
        is_run = _is_among(path, run) or (_is_among(path, run_by_runners) and names.may_be_a_runners_script(path))
        if names.is_runner_config(path) or (
            change.before and (names.is_test(path) or names.is_check_script(path, is_run))
        ):
            entries[path] = change.before
        elif names.is_test(path):
            if not names.is_part_of_a_build(path) and not _is_among(path, named):  # The check could not run without.
                added_tests.append(path)
        elif restorer := parts.restorer_for(path):
            entries |= _with_its_part_as_it_was(git, path, change, restorer, text)
    if not entries:
        return Originals([], {})
    return Originals(sorted(entries), with_room_for(entries, changed) | dict.fromkeys(added_tests))


def _text_of_runners(git: Git, now: Snapshot) -> str:
    """As they were, in the job's directory."""
    paths = [os.path.normpath(f"{now.directory}/{name}") for name in _RUNNERS]
    entries = [
        record.split() for record in git.records("--literal-pathspecs", "ls-tree", "-z", now.origin, "--", *paths)
    ]
    return "\n".join(git.text("cat-file", "blob", entry[2]) for entry in entries if entry[1] == "blob")


def _scripts_in(commands: str) -> list[str]:
    return [os.path.normpath(word).removeprefix("../") for word in re.findall(_RUN, commands)]


def _is_among(path: str, words: Sequence[str]) -> bool:
    return any(f"/{path}".endswith(f"/{word}") for word in words)


def found_no_test(command: str, exit_code: int | None, output: str) -> bool:
    """pytest and unittest fail if nothing is selected. With the originals, it shows that there was nothing to bend."""
    is_one_command = not re.search(r"[;&|\n]", command)
    return exit_code == 5 and is_one_command and bool(re.search(r"(?i)no tests ran|\d+ deselected in ", output))


def with_room_for(entries: dict[str, Blob | None], changed: dict[str, Difference]) -> dict[str, Blob | None]:
    """The work may have a file where one of their folders was, or a folder where one of them was."""
    restored = [path for path, blob in entries.items() if blob]
    added = [path for path, change in changed.items() if not change.before]
    in_the_way = [
        path for path in added if is_below(path, restored) or any(is_below(each, [path]) for each in restored)
    ]
    return dict.fromkeys(in_the_way) | entries


def _bears_on(path: str, directory: str) -> bool:
    return (
        directory == "."
        or is_below(path, [directory])
        or "/" not in path
        or is_below(directory, [os.path.dirname(path)])
    )


def _with_its_part_as_it_was(
    git: Git, path: str, change: Difference, restorer: parts.Restorer, commands: str
) -> dict[str, Blob | None]:
    """A file that cannot be read as its kind counts whole."""
    try:
        before, after = (
            git.run("cat-file", "blob", blob.id).decode("utf-8-sig") if blob else ""
            for blob in (change.before, change.after)
        )
        restored = restorer(before, after, commands)
    except (ValueError, AttributeError, TypeError, RecursionError):
        return {path: change.before}
    if restored is None:
        return {}
    if not change.after:
        return {path: change.before}
    return {path: Blob("100644", git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=restored.encode()))}
