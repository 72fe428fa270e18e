import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from agentsup.history.records import SavedWork
from agentsup.workspace import WorkspaceError, bases, worktrees
from tests.workspace.project import InWorktree, Project, contents, git, never, write


def opened(project, **options):
    job = InWorktree(project.plan(**options))
    assert job.warnings == []
    return job, job.path


def test_the_work_ends_on_a_branch_and_the_checkout_is_untouched(project):
    project.write({"a.txt": "mine\n"})
    job, path = opened(project, job="fix login")
    assert (path / "a.txt").read_text() == "one\n" and git(path, "status", "--porcelain") == ""
    write(path, {"a.txt": "agent\n", "new": "new\n", "debug.log": "", "cache.log/read-only/file": ""})
    (path / "cache.log/read-only").chmod(0o500)
    saved = job.commit()
    assert saved == job.finish() == SavedWork("agentsup/fix-login-0123abcd", project.git("rev-parse", saved.branch))
    assert project.git("show", "--format=%an: %s", "--name-only", saved.commit) == "agentsup: Do the job\n\na.txt\nnew"
    assert project.git("status", "--porcelain") == "M a.txt" and project.has_no_worktree()


def test_no_change_leaves_no_branch(project):
    job, _ = opened(project)
    assert job.finish() == SavedWork()
    assert project.branches() == ["main"] and project.has_no_worktree()


def test_the_users_identity_is_used(project):
    project.git("config", "user.name", "Configured")
    job, path = opened(project)
    write(path, {"new": ""})
    assert project.git("log", "-1", "--format=%an", job.finish().commit) == "Configured"


def test_any_job_id_gives_a_valid_branch(project):
    project.git("branch", "agentsup")
    for job in ("a..b.lock", "-x ~^:?*[\\@{", "задача", "/", "x" * 999, "a\nb"):
        project.git("branch", project.plan(job).branch)
        project.git("branch", "-D", project.branches()[1])


def test_what_cannot_have_a_worktree_is_told_why(empty):
    with pytest.raises(WorkspaceError, match="has no commit yet"):
        empty.plan()
    with pytest.raises(WorkspaceError, match="is not in a git repository"):
        empty.plan(cwd="..")


def test_the_jobs_directory_may_be_a_link_to_an_uncommitted_subfolder(project):
    (project.root / "tests/new").mkdir()
    project.root.with_name("link").symlink_to(project.root / "tests/new")
    job, path = opened(project, cwd="../link")
    assert Path(job.worktree.cwd) == path / "tests/new" and (path / "tests/new").is_dir()


@pytest.mark.parametrize("file", ["a.txt", "new", "vendor/lib/lib.py"])
def test_uncommitted_work_is_noticed(with_submodule, file):
    def uncommitted():
        found = bases.uncommitted(project.root, project.home, never)
        return [*found.changed, *found.untracked]

    project = with_submodule
    project.write({"debug.log": ""})
    assert uncommitted() == []
    project.write({file: "edited\n"})
    assert uncommitted() == [file.removesuffix("/lib.py")]
    project.git("add", "-A")
    assert uncommitted() == [file.removesuffix("/lib.py")]


@pytest.mark.parametrize("move", [["--detach", "main"], ["-c", "own", "main"], ["--orphan", "own"]])
def test_no_commit_is_lost_when_the_agent_leaves_the_branch(project, move):
    job, path = opened(project)
    git(path, "commit", "--allow-empty", "-m", "First")
    git(path, "switch", *move)
    git(path, "commit", "--allow-empty", "-m", "Second")
    write(path, {"left": "over\n"})
    saved = job.finish()
    assert {"First", "Second"} < set(project.git("log", "--format=%s", saved.branch).splitlines())
    assert project.git("show", f"{saved.branch}:left") == "over"


def test_a_worktree_that_git_has_forgotten_is_still_saved(project):
    job, path = opened(project)
    (path / ".git").unlink()
    project.git("worktree", "prune")
    write(path, {"new": ""})
    assert project.git("diff", "--name-only", "main", job.finish().branch) == "new"


def test_a_follow_up_gets_the_work_back_at_the_same_path(project):
    job, path = opened(project)
    write(path, {"new": "first\n"})
    saved = job.finish()
    job = InWorktree(worktrees.plan_follow_up(job.worktree, None, never), run="2")
    assert (path / "new").read_text() == "first\n" and job.finish() == saved
    project.git("merge", saved.branch)
    project.git("branch", "-d", saved.branch)
    job = InWorktree(worktrees.plan_follow_up(job.worktree, None, never), run="3")
    assert (path / "new").read_text() == "first\n" and job.finish() == SavedWork()


def test_submodules_come_filled_and_work_in_them_is_never_deleted(with_submodule):
    project = with_submodule
    job, path = opened(project)
    assert contents(path) == contents(project.root) and git(path, "status", "--porcelain") == ""
    write(path, {"vendor/lib/lib.py": "new\n"})
    with pytest.raises(WorkspaceError, match="'vendor/lib' is a repository of its own"):
        job.finish()
    git(path / "vendor/lib", "restore", "lib.py")
    assert job.finish() == SavedWork() and project.has_no_worktree()


def test_a_submodule_that_the_checkout_lacks_gets_a_warning(with_submodule):
    with_submodule.git("submodule", "deinit", "--all")
    job = InWorktree(with_submodule.plan())
    (warning,) = job.warnings
    assert "'vendor/lib' is empty" in warning and job.finish() == SavedWork()


def test_a_repository_that_the_agent_made_is_never_deleted(project):
    job, path = opened(project)
    Project(path / "app").commit({"main.py": ""})
    with pytest.raises(WorkspaceError, match="'app' is a repository of its own"):
        job.finish()
    assert (path / "app/main.py").exists()


def test_a_sparse_checkout_stays_sparse_and_loses_nothing(project):
    project.commit({"far/one": "1\n"})
    project.git("sparse-checkout", "set", "--cone", "tests")
    job, path = opened(project)
    assert contents(path) == contents(project.root) and git(path, "status", "--porcelain") == ""
    write(path, {"outside/new": ""})
    assert project.git("diff", "--name-only", "main", job.finish().branch) == "outside/new"


def test_lfs_files_are_checked_out_and_committed_as_such(with_lfs):
    project = with_lfs
    job, path = opened(project)
    assert contents(path) == contents(project.root)
    write(path, {"big.bin": b"\0new"})
    saved = job.finish()
    assert "oid sha256:" in project.git("show", f"{saved.commit}:big.bin")
    project.git("merge", saved.branch)
    assert (project.root / "big.bin").read_bytes() == b"\0new"


def test_an_lfs_file_that_was_never_fetched_stays_a_pointer(with_lfs):
    shutil.rmtree(with_lfs.root / ".git/lfs/objects")
    job, path = opened(with_lfs)
    assert "oid sha256:" in (path / "big.bin").read_text() and job.finish() == SavedWork()


def interrupted_ever_later(function):
    """Stops it at its first check for a cancel, then at its second, and so on, until it gets through."""
    for allowed in range(200):
        checks = iter(range(allowed))
        try:
            return function(checks.__next__)
        except (StopIteration, RuntimeError):
            continue
    raise AssertionError("it never got through")


def test_each_step_can_be_interrupted_and_done_again(project):
    worktree = project.plan()
    interrupted_ever_later(lambda check: worktrees.create(worktree, check))
    path = Path(worktree.path)
    assert contents(path) == contents(project.root)
    job = InWorktree(worktree)
    git(path, "switch", "--detach")
    write(path, {"new": ""})
    saved = interrupted_ever_later(job.commit)
    interrupted_ever_later(lambda check: worktrees.remove(worktree, check))
    assert project.git("log", "--format=%s", "--name-only", f"main..{saved.branch}") == "Do the job\n\nnew"
    assert project.has_no_worktree()


JOBS = """
import os, sys, msgspec, concurrent.futures
from agentsup.history.records import Worktree
from tests.workspace.project import InWorktree

def job(worktree):
    work = InWorktree(worktree, run=f"{worktree.branch[-8:]}-{os.getpid()}")
    (work.path / "a.txt").write_text(worktree.branch)
    work.finish()
    print(flush=True)

with concurrent.futures.ThreadPoolExecutor(8) as pool:
    list(pool.map(job, msgspec.json.decode(sys.argv[1], type=list[Worktree])))
"""


def test_fifty_jobs_at_sixteen_at_once_through_a_sigkill(project):
    with ThreadPoolExecutor(4) as pool:
        planned = list(pool.map(lambda number: project.plan("job", run=f"{number:08}"), range(50)))
    commands = [[sys.executable, "-c", JOBS, msgspec.json.encode(half)] for half in (planned[:25], planned[25:])]
    for process in [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]:
        with process:
            assert process.stdout.readline()
            os.kill(process.pid, signal.SIGKILL)
    again = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in again] == [0, 0]
    branches = [worktree.branch for worktree in planned]
    assert project.git("grep", "", *branches, "--", "a.txt").split() == [f"{name}:a.txt:{name}" for name in branches]
    assert project.git("rev-list", "--count", "--all") == "51"
    assert project.git("status", "--porcelain") == "" and project.has_no_worktree()
