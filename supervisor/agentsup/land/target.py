"""The branch that work lands on: what it has already, and how it moves. All of this blocks.

Git is the record. A job has landed if the target has its commit, so nothing can land twice, whatever was killed. The
one step that git cannot tell of is a checkout whose files have moved before its branch. So a move is noted first, and
the next landing takes it back. It does not finish it, since the user may no longer want those jobs.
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
from ..workspace import WorkspaceError, bases, merges, repository, work
from ..workspace.git import bounded
from ..workspace.merges import BranchMoved, InTheWay, Merger

VERSION = 1


class _Move(Versioned, frozen=True):
    branch: str
    old: str
    new: str


def branch_to_land_on(root: Path, onto: str | None) -> str:
    """With no `onto`, that of the checkout in which the user stands, if that is one of this repository's."""
    with bounded("ask the repository", merges.SECONDS, lambda: None) as bounds:
        found = bases.repository_around(root, bounds)
        here = repository.around(Path.cwd())
        checkout = here if here and here.common_dir == found.common_dir else found
        git = checkout.git(bounds)
        name = onto or git.text("symbolic-ref", "--quiet", "HEAD", allow=1).removeprefix("refs/heads/")
        if not name:
            raise UsageError(f"{checkout.root} is on no branch", "name one with --onto")
        if not onto and name.startswith("agentsup/"):
            raise UsageError(f"{checkout.root} is on {name}, the branch of a job", "switch back, or pass --onto")
        if f"refs/heads/{name}" not in git.text("for-each-ref", "--format=%(refname)", f"refs/heads/{name}").split(
            "\n"
        ):
            raise UsageError(f"{found.root} has no branch {name!r}", "give --onto a branch that exists")
        return name


class TargetBranch:
    def __init__(self, merger: Merger, name: str, folder: Path) -> None:
        self.name = name
        self._merger = merger
        self._git = merger.git
        self._found = merger.repository
        self._note = folder / "move.json"
        self._home = folder.parent.parent

    def tip(self) -> str:
        return self._git.text("rev-parse", "--verify", f"refs/heads/{self.name}")

    def work_of(self, changes: Changes) -> str | None:
        """With what the user has added to the branch. None if the repository no longer has it."""
        return self._branch_of(changes) or self._git.resolve(f"{changes.commit}^{{commit}}")

    def has_branch_of(self, changes: Changes) -> bool:
        return self._branch_of(changes) is not None

    def _branch_of(self, changes: Changes) -> str | None:
        return self._git.resolve(f"refs/heads/{changes.branch}")

    def would_gain_nothing(self, tip: str, commit: str) -> bool:
        """As when the user has squashed the work by hand."""
        merge = self._merger.merge(tip, commit, "A trial")
        return not merge.conflicts and not work.differences(self._git, tip, merge.commit)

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
        try:
            merges.advance(self._git, self.name, old, new)
        except (BranchMoved, InTheWay):
            self._note.unlink()
            raise
        self._note.unlink()

    def take_back_an_unfinished_move(self) -> None:
        move = read_versioned(self._note, _Move, VERSION)
        if move:
            with suppress(InTheWay):
                merges.take_back(self._git, move.branch, move.old, move.new)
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


def is_discarded(run: Run, changes: Changes, cwd: str) -> bool:
    """Whether the user has deleted its branch. Ask only of work that has not landed."""
    with suppress(WorkspaceError), bounded("ask the repository", merges.SECONDS, lambda: None) as bounds:
        git = bases.repository_around(Path(os.path.realpath(cwd)), bounds).git(bounds)
        return not landed.has_ever(run) and not git.resolve(f"refs/heads/{changes.branch}")
    return False


def how_to_get_back(changes: Changes) -> str:
    return f"its branch has been deleted; `git branch {changes.branch} {changes.commit}` brings it back"
