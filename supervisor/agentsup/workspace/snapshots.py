"""Snapshots of a working tree, kept in the run's folder. The user's repository is only read.

The first snapshot fixes the index, the settings, the filters and the ignore rules outside the tree. Later ones start
from those, so nothing that the agent does to the git directory hides a change. In the run's folder:

    snapshots/objects/     what the repository does not already have
    snapshots/first/       a stand-in for the repository, and one for each that is nested in it
    snapshots/setup/       what a worktree's setup left, as `strays.py` keeps it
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

from ..history.files import Files
from ..history.records import Snapshot, Worktree
from . import WorkspaceError, filters, names, repository, staging, standin, work
from .git import Bounds, CheckCancelled, Git, bounded, nul_separated, search_path
from .repository import Repository

SECONDS = 60
MAX_BYTES = 256 * 2**20
# A worktree's work is nowhere else, so its snapshots may take more.
WORKTREE_SECONDS = 600
WORKTREE_MAX_BYTES = 2 * 2**30


def first(
    cwd: Path,
    run_folder: Path,
    home: Path,
    check_cancelled: CheckCancelled,
    protect: Sequence[str] = (),
    worktree: Worktree | None = None,
    restores: str | None = None,
    guards_checks: bool = False,
) -> Snapshot | None:
    """The snapshot before the agent works. None outside a repository, in a folder that it ignores, or without git.

    `home`, the state directory, is left out. In a worktree the work so far is the commit that it starts at, or the
    tree that it `restores`, and all else is the setup's.
    """
    with bounded("take a snapshot", WORKTREE_SECONDS if worktree else SECONDS, check_cancelled) as bounds:
        cwd = Path(os.path.realpath(cwd))
        found = repository.at(Path(worktree.path)) if worktree else repository.around(cwd)
        if not found or not shutil.which("git", path=found.search_path()):
            return None
        store = store_of(run_folder)
        shutil.rmtree(store / "first", ignore_errors=True)
        (store / "objects/info").mkdir(parents=True, exist_ok=True)
        base = worktree.base if worktree else found.git(bounds).resolve("HEAD")
        resolved = tuple(_through_links(pathspec, cwd, found.root) for pathspec in protect)
        start = Snapshot(
            "",
            str(found.root),
            str(cwd.relative_to(found.root)),
            base,
            tuple(protect),
            resolved,
            guards_checks=guards_checks,
        )
        with _scratch(store) as scratch:
            home = Path(os.path.realpath(home))
            snapshotter = _Snapshotter(start, store, scratch, home, found.search_path(), bounds, worktree)
            git = snapshotter.remember(found.root)
            if cwd != found.root and git.run("check-ignore", "--", f"./{start.directory}", allow=1):
                return None
            tree, nested = snapshotter.tree(found.root, git, is_first=True)
    taken = replace(start, tree=tree, origin=tree, work=tree, nested=nested)
    return without_setup(taken, run_folder, check_cancelled, restores or worktree.follows) if worktree else taken


def first_of_the_checks_files(cwd: Path, run_folder: Path, home: Path, check_cancelled: CheckCancelled) -> Snapshot:
    """For a run whose changes are not recorded. It takes the directory as it is, in a repository or not."""
    with bounded("take a snapshot of the check's files", SECONDS, check_cancelled) as bounds:
        cwd = Path(os.path.realpath(cwd))
        store = store_of(run_folder)
        shutil.rmtree(store / "first", ignore_errors=True)
        (store / "objects/info").mkdir(parents=True, exist_ok=True)
        start = Snapshot("", str(cwd), ".", None, guards_checks=True, is_partial=True)
        with _scratch(store) as scratch:
            snapshotter = _Snapshotter(
                start, store, scratch, Path(os.path.realpath(home)), search_path([cwd]), bounds, None
            )
            tree, nested = snapshotter.tree(cwd, snapshotter.remember(cwd), is_first=True)
    return replace(start, tree=tree, origin=tree, work=tree, nested=nested)


def without_setup(
    start: Snapshot, run_folder: Path, check_cancelled: CheckCancelled, restores: str | None = None
) -> Snapshot:
    """The first snapshot of a worktree, whose work does not have what the setup left."""
    assert start.base
    with reading("take a snapshot", start, run_folder, check_cancelled) as git:
        origin = work.as_in_snapshot(git, start.base, start)
        return replace(start, origin=origin, work=work.as_in_snapshot(git, restores, start) if restores else origin)


def carrying(start: Snapshot, earlier: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> Snapshot:
    """A first snapshot whose work has that of an `earlier` one, but for the files that someone has changed since."""
    if (start.root, start.is_partial) != (earlier.root, earlier.is_partial):
        return start
    with reading("take a snapshot", start, run_folder, check_cancelled) as git:
        since = work.differences(git, earlier.work, start.tree)
        done = work.differences(git, earlier.origin, earlier.work)
        undone = {path: change.before for path, change in done.items() if path not in since}
        return replace(start, origin=work.edited(git, start.tree, undone))


def again(files: Files, run_folder: Path, home: Path, check_cancelled: CheckCancelled) -> Snapshot:
    """The files as they are now, and the work in them."""
    start = files.first
    assert start and files.latest
    store = store_of(run_folder)
    root = Path(start.root)
    seconds = WORKTREE_SECONDS if files.worktree else SECONDS
    with bounded("take a snapshot", seconds, check_cancelled) as bounds, _scratch(store) as scratch:
        home = Path(os.path.realpath(home))
        snapshotter = _Snapshotter(start, store, scratch, home, _search_path(start, store), bounds, files.worktree)
        tree, nested = snapshotter.tree(root, snapshotter.recall(root), is_first=False)
    with reading("take a snapshot", start, run_folder, check_cancelled) as git:
        done = work.advance(git, start, files.latest, tree, files.is_checks_doing)
    return replace(start, tree=tree, work=done, nested=nested)


@contextmanager
def reading(what: str, start: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> Iterator[Git]:
    """Git for comparing and editing trees, with an index of its own. Its working tree has only the job's folder."""
    store = store_of(run_folder)
    with bounded(what, WORKTREE_SECONDS, check_cancelled) as bounds, _scratch(store) as scratch:
        root = scratch / "root"
        (root / start.directory).mkdir(parents=True)
        git = standin.git(_first_standin(store, "."), root, store / "objects", _search_path(start, store), bounds)
        lfs = [f"lfs.storage={Path(lender).with_name('lfs')}" for lender in _lenders(store)[:1]]
        yield git.using(*lfs, GIT_INDEX_FILE=scratch / "index")


def lfs_objects(run_folder: Path) -> Path:
    return store_of(run_folder) / "lfs/objects"


def has_the_same_settings(found: Repository, checkout: Path, store: Git) -> bool:
    """As at the first snapshot of a worktree. A new one would take a filter of the agent's for the user's."""
    settings = found.settings(store.bounds, store.search_path)
    config = standin.config(settings) + filters.in_checkout(filters.commands_in(settings), checkout, found.git_dir)
    return repository.read_small(store.git_dir / "first-config") == os.fsencode(config)


def _through_links(pathspec: str, cwd: Path, root: Path) -> str:
    """To git a link is a file, so a pathspec reaches nothing behind one."""
    real = Path(os.path.realpath(cwd / pathspec))
    is_linked = str(real) != os.path.normpath(cwd / pathspec)
    return os.path.relpath(real, cwd) if is_linked and real.is_relative_to(root) else pathspec


def store_of(run_folder: Path) -> Path:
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
    worktree: Worktree | None

    def remember(self, root: Path) -> Git:
        """In a worktree, a nested repository may come from an agent's code that the setup has run."""
        is_the_users = root == Path(self.start.root) or not self.worktree
        git = self._new_standin(root, self._first_standin(root), is_the_users)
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
            return self._new_standin(root, own, is_the_users=False)
        shutil.copy2(folder / "index", own)
        return self._git(root, folder).using(GIT_INDEX_FILE=own / "index")

    def tree(self, root: Path, git: Git, is_first: bool) -> tuple[str, tuple[str, ...]]:
        """With the paths of the repositories that are nested in it."""
        also = self._named_files(root)
        if self.start.protect and not is_first:
            also += self._newly_ignored(root, git)
        forced, untracked = ([], []) if is_first else self._by_the_agents_index(root, git)
        if self.start.guards_checks and not self.worktree:  # In a worktree, the checks run without what git ignores.
            ignored = git.records("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
            also += filter(names.is_runner_config, ignored)
        pending = staging.survey(git, also, self.home, forced, _may_be_a_checks_file if self.start.is_partial else bool)
        pending = replace(pending, written=sorted(set(pending.written) - set(untracked)), gone=pending.gone + untracked)
        staging.refuse_more_than(WORKTREE_MAX_BYTES if self.worktree else MAX_BYTES, git, pending)
        if not is_first:
            filters.refuse_plain_text(git, git.git_dir / "index", pending.written, pending.gone)
        if self.worktree and not is_first:
            _make_links_relative(root, pending.written, Path(self.start.root))
        tree = staging.stage(git, pending)
        if not (git.git_dir / "index").exists():
            git.run("read-tree", "--empty")
        for path in pending.nested:
            nested = self.remember(root / path) if is_first else self.recall(root / path)
            tree = _graft(git, tree, path, self.tree(root / path, nested, is_first)[0])
        return tree, tuple(pending.nested)

    def _by_the_agents_index(self, root: Path, git: Git) -> tuple[list[str], list[str]]:
        """In a worktree: the files that git was told to track, and the ignored ones that it was told to let go."""
        if not self.worktree or root != Path(self.start.root):
            return [], []
        git_dir = Path(self.worktree.common_dir, "worktrees", root.name)
        if not (git_dir / "index").is_file():
            return [], []
        for shared in filter(Path.is_file, git_dir.glob("sharedindex.*")):
            shutil.copy(shared, git.git_dir)
        listing = ("diff-index", "--cached", "-z", "--name-only", "--no-renames", self.worktree.start)
        agents = git.using(GIT_INDEX_FILE=git_dir / "index")
        let_go = [path for path in agents.records(*listing, "--diff-filter=D") if _is_plainly_at(root / path)]
        forced = [path for path in agents.records(*listing, "--diff-filter=A") if _is_plainly_at(root / path)]
        return forced, _ignored_among(git, let_go)

    def _first_standin(self, root: Path) -> Path:
        return _first_standin(self.store, str(root.relative_to(self.start.root)))

    def _git(self, root: Path, folder: Path) -> Git:
        git = standin.git(folder, root, self.store / "objects", self.search_path, self.bounds)
        return git.using(f"lfs.storage={self.store / 'lfs'}", "core.looseCompression=1", "index.skipHash=true")

    def _new_standin(self, root: Path, folder: Path, is_the_users: bool) -> Git:
        """The filters of a repository that the agent has made are the agent's programs, and never run."""
        found = repository.at(root)
        if not found and self.start.is_partial:
            standin.make(folder, Repository(root, folder, folder), {}, "")
            return self._git(root, folder)
        if not found:
            raise WorkspaceError(f"{str(root)!r} is no longer a repository")
        lenders = dict.fromkeys([*_lenders(self.store), str(found.common_dir / "objects")])
        (self.scratch / "alternates").write_bytes(os.fsencode("".join(f"{lender}\n" for lender in lenders)))
        os.replace(self.scratch / "alternates", self.store / "objects/info/alternates")
        settings = found.settings(self.bounds, self.search_path)
        commands = filters.commands_in(settings) if is_the_users else {}
        if self.worktree:
            config = filters.in_checkout(commands, Path(self.worktree.checkout), found.git_dir)
        else:
            if commands:
                found.check_owner(self.bounds)
            config = filters.among_copies(commands, found, folder / "filters")
        standin.make(folder, found, settings, config)
        shutil.copy(folder / "config", folder / "first-config")  # Git LFS writes to the other.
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
        excused = set(_ignored_among(replace(git, cwd=rules).using(GIT_WORK_TREE=rules), ignored))
        return [path for path in ignored if path not in excused]


def _may_be_a_checks_file(path: str) -> bool:
    from . import check_files  # It brings a parser for each kind of settings, which most runs do not need.

    return check_files.may_be_one(path)


def _ignored_among(git: Git, paths: Sequence[str]) -> list[str]:
    asked = nul_separated(f"./{path}" for path in paths)  # So that a leading colon is no magic.
    found = git.records("check-ignore", "-z", "--stdin", "--no-index", stdin=asked, allow=1) if paths else []
    return [path.removeprefix("./") for path in found]


def _make_links_relative(root: Path, paths: Sequence[str], worktree: Path) -> None:
    """One that leads into the worktree by its whole path would lead nowhere on the branch."""
    for link in (root / path for path in paths):
        if link.is_symlink() and link.readlink().is_relative_to(worktree):
            draft = link.with_name(f".agentsup-{os.getpid()}")
            draft.symlink_to(os.path.relpath(link.readlink(), link.parent))
            draft.replace(link)


def _is_plainly_at(file: Path) -> bool:
    """Git refuses a path that leads through a link."""
    return os.path.lexists(file) and os.path.realpath(file.parent) == str(file.parent)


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
