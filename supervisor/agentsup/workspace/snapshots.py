"""Snapshots of a working tree, kept in the run's folder. The user's repository is only read.

The first snapshot fixes the index, the settings and the ignore rules outside the tree. Later ones start from those,
so nothing that the agent does to the git directory hides a change. In the run's folder:

    snapshots/objects/     what the repository does not already have
    snapshots/first/       a stand-in for the repository, and one for each that is nested in it
    snapshots/scratch/     what one call needs for itself
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Snapshot
from . import WorkspaceError, repository, staging, standin
from .git import Bounds, CheckCancelled, Git, bounded, nul_separated, search_path

SECONDS = 60
MAX_BYTES = 256 * 2**20


def first(
    cwd: Path, run_folder: Path, home: Path, check_cancelled: CheckCancelled, protect: Sequence[str] = ()
) -> Snapshot | None:
    """The snapshot before a run. None outside a repository, in a folder that it ignores, or without git.

    It replaces the run's earlier snapshots. `home`, the state directory, is left out.
    """
    with bounded("take a snapshot", SECONDS, check_cancelled) as bounds:
        cwd = Path(os.path.realpath(cwd))
        found = repository.around(cwd)
        if not found or not shutil.which("git", path=found.search_path()):
            return None
        store = _store(run_folder)
        shutil.rmtree(store, ignore_errors=True)
        (store / "objects/info").mkdir(parents=True)
        base = found.git(bounds).resolve("HEAD")
        resolved = tuple(_through_links(pathspec, cwd, found.root) for pathspec in protect)
        start = Snapshot("", str(found.root), str(cwd.relative_to(found.root)), base, tuple(protect), resolved)
        with _scratch(store) as scratch:
            snapshotter = _Snapshotter(start, store, scratch, Path(os.path.realpath(home)), found.search_path(), bounds)
            git = snapshotter.remember(found.root)
            if cwd != found.root and git.run("check-ignore", "--", f"./{start.directory}", allow=1):
                return None
            return replace(start, tree=snapshotter.tree(found.root, git, is_first=True))


def again(start: Snapshot, run_folder: Path, home: Path, check_cancelled: CheckCancelled) -> Snapshot:
    """The files as they are now. `start` is what `first` gave for this folder."""
    store = _store(run_folder)
    root = Path(start.root)
    with bounded("take a snapshot", SECONDS, check_cancelled) as bounds, _scratch(store) as scratch:
        snapshotter = _Snapshotter(
            start, store, scratch, Path(os.path.realpath(home)), _search_path(start, store), bounds
        )
        return replace(start, tree=snapshotter.tree(root, snapshotter.recall(root), is_first=False))


@contextmanager
def reading(start: Snapshot, run_folder: Path, bounds: Bounds) -> Iterator[Git]:
    """Git for comparing snapshots, in an empty copy of the job's directory: it needs none of the working files."""
    store = _store(run_folder)
    with _scratch(store) as scratch:
        root = scratch / "root"
        (root / start.directory).mkdir(parents=True)
        git = standin.git(_first_standin(store, "."), root, store / "objects", _search_path(start, store), bounds)
        yield replace(git, cwd=root / start.directory).using(GIT_INDEX_FILE=scratch / "index")


def lfs_objects(run_folder: Path) -> Path:
    return _store(run_folder) / "lfs/objects"


def _through_links(pathspec: str, cwd: Path, root: Path) -> str:
    """To git a link is a file, so a pathspec reaches nothing behind one."""
    real = Path(os.path.realpath(cwd / pathspec))
    is_linked = str(real) != os.path.normpath(cwd / pathspec)
    return os.path.relpath(real, cwd) if is_linked and real.is_relative_to(root) else pathspec


def _store(run_folder: Path) -> Path:
    return Path(os.path.realpath(run_folder), "snapshots")


def _first_standin(store: Path, relative_root: str) -> Path:
    return store / "first" / sha256(os.fsencode(relative_root)).hexdigest()[:16]


def _search_path(start: Snapshot, store: Path) -> str:
    lenders = [Path(line).parent.parent for line in _lenders(store) if line.endswith("/.git/objects")]
    return search_path([Path(start.root), *lenders])


def _lenders(store: Path) -> list[str]:
    """The object directories that the snapshots borrow from."""
    return os.fsdecode(repository.read_small(store / "objects/info/alternates")).split("\n")[:-1]


@contextmanager
def _scratch(store: Path) -> Iterator[Path]:
    if not store.is_dir():
        raise WorkspaceError(f"{store} is gone")
    shutil.rmtree(store / "scratch", ignore_errors=True)  # What a killed call left.
    (store / "scratch").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store / "scratch") as folder:
        yield Path(folder)


class _Snapshotter(Struct, frozen=True):
    """Takes one snapshot. The files of a nested repository go in as ordinary files, so that a change to them shows."""

    start: Snapshot
    store: Path
    scratch: Path
    home: Path
    search_path: str
    bounds: Bounds

    def remember(self, root: Path) -> Git:
        git = self._new_standin(root, self._first_standin(root))
        if self.start.protect:
            for path in git.records("ls-files", "-z", "--cached", "--others", "--", ":(glob)**/.gitignore"):
                if not path.endswith("/"):
                    copy = git.git_dir / "rules" / path
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(repository.read_small(root / path))
        return git

    def recall(self, root: Path) -> Git:
        folder = self._first_standin(root)
        own = Path(tempfile.mkdtemp(dir=self.scratch))
        if not folder.exists():
            return self._new_standin(root, own)
        shutil.copy2(folder / "index", own)
        return self._git(root, folder).using(GIT_INDEX_FILE=own / "index")

    def tree(self, root: Path, git: Git, is_first: bool) -> str:
        also = self._named_files(root)
        if self.start.protect and not is_first:
            also += self._newly_ignored(root, git)
        pending = staging.survey(git, also, self.home)
        staging.refuse_more_than(MAX_BYTES, git, pending)
        tree = staging.stage(git, pending)
        if not (git.git_dir / "index").exists():
            git.run("read-tree", "--empty")
        for path in pending.nested:
            nested = self.remember(root / path) if is_first else self.recall(root / path)
            tree = _graft(git, tree, path, self.tree(root / path, nested, is_first))
        return tree

    def _first_standin(self, root: Path) -> Path:
        return _first_standin(self.store, str(root.relative_to(self.start.root)))

    def _git(self, root: Path, folder: Path) -> Git:
        git = standin.git(folder, root, self.store / "objects", self.search_path, self.bounds)
        return git.using(f"lfs.storage={self.store / 'lfs'}", "core.looseCompression=1", "index.skipHash=true")

    def _new_standin(self, root: Path, folder: Path) -> Git:
        found = repository.at(root)
        if not found:
            raise WorkspaceError(f"{str(root)!r} is no longer a repository")
        lenders = dict.fromkeys([*_lenders(self.store), str(found.common_dir / "objects")])
        (self.scratch / "alternates").write_bytes(os.fsencode("".join(f"{lender}\n" for lender in lenders)))
        os.replace(self.scratch / "alternates", self.store / "objects/info/alternates")
        standin.make(folder, found, found.settings(self.bounds, self.search_path))
        return self._git(root, folder)

    def _named_files(self, root: Path) -> list[str]:
        """A file that is protected by its very name is watched even if git ignores it."""
        cwd = Path(self.start.root, self.start.directory)
        files = [Path(os.path.realpath(cwd / pathspec)) for pathspec in self.start.protect]
        own = [file for file in files if os.path.isfile(file) and repository.around(file.parent) == repository.at(root)]
        return [str(file.relative_to(root)) for file in own if file.is_relative_to(root)]

    def _newly_ignored(self, root: Path, git: Git) -> list[str]:
        """Protected files that only a rule made during the run keeps out. In a nested repository, all such files."""
        command = ["ls-files", "-z", "--full-name", "--others", "--ignored", "--exclude-standard", "--"]
        if root == Path(self.start.root):
            in_job = replace(git, cwd=root / self.start.directory)
            ignored = in_job.records(*command, *self.start.pathspecs)
        else:
            ignored = git.records(*command)
        rules = git.git_dir / "rules"
        rules.mkdir(exist_ok=True)
        paths = [f"./{path}" for path in ignored]  # So that a leading colon is no magic.
        as_before = replace(git, cwd=rules).using(GIT_WORK_TREE=rules)
        excused = set(
            as_before.records("check-ignore", "-z", "--stdin", "--no-index", stdin=nul_separated(paths), allow=1)
        )
        return [path.removeprefix("./") for path in paths if path not in excused]


def _graft(git: Git, tree: str | None, path: str, subtree: str) -> str:
    """`tree` with `subtree` at `path`."""
    name, _, rest = path.partition("/")
    records = git.records("ls-tree", "-z", tree) if tree else []
    entries = {record.partition("\t")[2]: record for record in records}
    if rest:
        old = entries.get(name, "")
        subtree = _graft(git, old.split()[2] if old.startswith("040000") else None, rest, subtree)
    entries[name] = f"040000 tree {subtree}\t{name}"
    return git.text("mktree", "-z", "--missing", stdin=nul_separated(entries.values()))
