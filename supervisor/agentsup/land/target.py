"""The branch that work lands on: what it has already, and how it moves. All of this blocks.

Git is the record. A job has landed if the target has its commit, so nothing can land twice, whatever was killed. The
one step that git cannot tell of is a checkout whose files have moved before its branch. So a move is noted first, and
the next landing finishes it.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from agentsup_harnesses.errors import UsageError

from ..result import Changes
from ..store import landed
from ..store.home import Versioned, read_versioned, replace_file
from ..store.runs import Run
from ..workspace import WorkspaceError, bases, merges, repository
from ..workspace.git import bounded
from ..workspace.merges import BranchMoved, InTheWay, Merger

VERSION = 1


class _Move(Versioned, frozen=True):
    branch: str
    old: str
    new: str


class TargetBranch:
    def __init__(self, merger: Merger, onto: str | None, folder: Path) -> None:
        self._git = merger.git
        self._found = merger.repository
        self._note = folder / "move.json"
        self._home = folder.parent.parent
        self.name = onto or self._current()
        if self.name.startswith("-") or not self._git.resolve(f"refs/heads/{self.name}"):
            raise UsageError(f"{self._found.root} has no branch {self.name!r}", "give --onto a branch that exists")

    def _current(self) -> str:
        """Of the checkout in which the user stands, if that is one of this repository's."""
        here = repository.around(Path.cwd())
        checkout = here if here and here.common_dir == self._found.common_dir else self._found
        ref = checkout.git(self._git.bounds).text("symbolic-ref", "--quiet", "HEAD", allow=1)
        if not ref:
            raise UsageError(f"{checkout.root} is on no branch", "name one with --onto")
        return ref.removeprefix("refs/heads/")

    def tip(self) -> str:
        return self._git.text("rev-parse", "--verify", f"refs/heads/{self.name}")

    def work_of(self, changes: Changes) -> str | None:
        """With what the user has added to the branch. None if the repository no longer has it."""
        return self._git.resolve(f"refs/heads/{changes.branch}") or self._git.resolve(f"{changes.commit}^{{commit}}")

    def lacks(self, tip: str, commit: str, since: str | None = None) -> set[str]:
        """The commits that would come with this one."""
        return set(self._git.text("rev-list", commit, f"^{tip}", f"^{since or tip}", "--").split())

    def merges_since(self, tip: str, base: str) -> dict[str, str]:
        """The commit by which each branch came in."""
        lines = self._git.text(
            "rev-list", "--first-parent", "--merges", "--parents", tip, f"^{base}", "--"
        ).splitlines()
        return {line.split()[2]: line.split()[0] for line in lines}

    def uncommitted(self) -> dict[Path, set[str]]:
        """The changed files of each checkout that has the branch."""
        roots = [Path(path) for path in merges.checked_out_at(self._git, self.name) if os.path.isdir(path)]
        return {root: set(bases.uncommitted(root, self._home, lambda: None).changed) for root in roots}

    def tracked(self, tip: str) -> set[str]:
        return set(self._git.records("ls-tree", "-r", "-t", "-z", "--name-only", tip))

    def move(self, old: str, new: str) -> None:
        """Raises `BranchMoved` or `InTheWay`."""
        replace_file(self._note, msgspec.json.encode(_Move(VERSION, self.name, old, new)))
        self._finish(_Move(VERSION, self.name, old, new))

    def finish_an_earlier_move(self) -> None:
        move = read_versioned(self._note, _Move, VERSION)
        with suppress(BranchMoved, InTheWay):
            if move:
                self._finish(move)

    def _finish(self, move: _Move) -> None:
        try:
            merges.advance(self._git, move.branch, move.old, move.new)
        except (BranchMoved, InTheWay):
            self._note.unlink()
            raise
        self._note.unlink()

    def drop(self, branch: str, commit: str) -> None:
        """A job's branch, unless it has moved on, or someone has it checked out."""
        if branch != self.name and not merges.checked_out_at(self._git, branch):
            with suppress(WorkspaceError):
                self._git.run("update-ref", "-d", f"refs/heads/{branch}", commit)


def has_landed(run: Run, changes: Changes, cwd: str) -> bool:
    """On the branch that a landing has named, or else on the checkout's own."""
    noted = landed.of_run(run)
    with suppress(WorkspaceError), bounded("ask the repository", merges.SECONDS, lambda: None) as bounds:
        git = bases.repository_around(Path(os.path.realpath(cwd)), bounds).git(bounds)
        tip = git.resolve(f"refs/heads/{noted.onto}") if noted else None
        is_on_its_branch = git.text("symbolic-ref", "--quiet", "HEAD", allow=1) == f"refs/heads/{changes.branch}"
        return bool(changes.commit and (tip or not is_on_its_branch) and merges.has(git, tip or "HEAD", changes.commit))
    return False
