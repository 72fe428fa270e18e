import os
import subprocess
from pathlib import Path

from agentsup.history.files import Files
from agentsup.history.records import Snapshotted, WorktreePlanned
from agentsup.workspace import changes, commits, snapshots, strays, worktrees


def never():
    """Nothing is cancelled."""


def git(cwd, *args, check=True):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *args]
    done = subprocess.run(argv, cwd=cwd, capture_output=True)
    assert done.returncode == 0 or not check, done.stderr
    return os.fsdecode(done.stdout).strip()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def contents(root, with_git=False):
    files = [path for path in root.rglob("*") if path.is_file() and (with_git or ".git" not in path.parts)]
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


class Project:
    """A user's repository, and one run in it."""

    def __init__(self, root):
        self.root = root
        self.home = root.with_name("state")
        root.mkdir(exist_ok=True)
        self.git("init", "-b", "main")

    @property
    def run(self):
        return self.home / "runs/1"

    def git(self, *args, check=True):
        return git(self.root, *args, check=check)

    def write(self, files):
        write(self.root, files)

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-m", "Work")

    def begin(self, cwd=".", protect=()):
        self.first = snapshots.first(self.root / cwd, self.run, self.home, never, protect)
        return self.first

    def now(self):
        return snapshots.again(Files([Snapshotted(self.first)]), self.run, self.home, never)

    def changes(self):
        return changes.record(self.now(), self.run, never)

    def changed(self):
        return {file.path: file.status for file in self.changes().files}

    def protected(self):
        return changes.from_job(changes.protected(self.first, self.now(), self.run, never), self.first)

    def plan(self, job=None, cwd=".", run="20260101-000000-0123abcd"):
        return worktrees.plan(self.root / cwd, self.home, run, job, None, never)

    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    def has_no_worktree(self):
        return len(self.git("worktree", "list").splitlines()) == 1 and not list(self.home.glob("worktrees/*"))


class InWorktree:
    """The steps that a run takes on its worktree, with no agent."""

    def __init__(self, worktree, setup=lambda path: None, run="1"):
        self.worktree = worktree
        self.path = Path(worktree.path)
        self.home = self.path.parent.parent
        self.run = self.home / "runs" / run
        self.warnings = worktrees.create(worktree, never)
        setup(self.path)
        first = snapshots.first(Path(worktree.cwd), self.run, self.home, never, worktree=worktree)
        with strays.of(first, self.run, never) as found:
            found.note_as_setups()
        self.files = Files([WorktreePlanned(worktree, None), Snapshotted(first, is_first=True)])

    def snapshot(self, check_cancelled=never):
        self.files.apply(Snapshotted(snapshots.again(self.files, self.run, self.home, check_cancelled)))
        return self.files.latest

    def commit(self, check_cancelled=never):
        latest = self.snapshot(check_cancelled)
        return commits.commit(self.worktree, self.files.first, latest, self.run, "Do the job", check_cancelled)

    def finish(self):
        saved = self.commit()
        worktrees.remove(self.worktree, never)
        return saved
