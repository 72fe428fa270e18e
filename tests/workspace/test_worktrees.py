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
from agentsup.workspace import WorkspaceError, worktrees
from tests.workspace.project import Project, contents, git, never, write


def opened(project, **options):
    worktree = project.plan(**options)
    assert worktrees.create(worktree, never) == []
    return worktree, Path(worktree.path)


def finish(worktree):
    return worktrees.finish(worktree, "Do the job", never)


def test_the_work_ends_on_a_branch_and_the_checkout_is_untouched(project):
    project.write({"a.txt": "mine\n"})
    worktree, path = opened(project, job="fix login")
    assert (path / "a.txt").read_text() == "one\n" and git(path, "status", "--porcelain") == ""
    write(path, {"a.txt": "agent\n", "new": "new\n", "debug.log": "", "cache.log/read-only/file": ""})
    (path / "cache.log/read-only").chmod(0o500)
    worktrees.create(worktree, never)
    saved = finish(worktree)
    assert saved == finish(worktree) == SavedWork("agentsup/fix-login-0123abcd", project.git("rev-parse", saved.branch))
    assert project.git("show", "--format=%an: %s", "--name-only", saved.commit) == "agentsup: Do the job\n\na.txt\nnew"
    assert project.git("status", "--porcelain") == "M a.txt" and project.has_no_worktree()


def test_no_change_leaves_no_branch(project):
    worktree, _ = opened(project)
    assert finish(worktree) == SavedWork()
    assert project.branches() == ["main"] and project.has_no_worktree()


def test_the_users_identity_is_used(project):
    project.git("config", "user.name", "Configured")
    worktree, path = opened(project)
    write(path, {"new": ""})
    assert project.git("log", "-1", "--format=%an", finish(worktree).commit) == "Configured"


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
    worktree, path = opened(project, cwd="../link")
    assert Path(worktree.cwd) == path / "tests/new" and (path / "tests/new").is_dir()


@pytest.mark.parametrize("file", ["a.txt", "new", "vendor/lib/lib.py"])
def test_uncommitted_work_is_noticed(with_submodule, file):
    project = with_submodule
    project.write({"debug.log": ""})
    assert not worktrees.has_uncommitted_work(project.root, project.home, never)
    project.write({file: "edited\n"})
    assert worktrees.has_uncommitted_work(project.root, project.home, never)
    project.git("add", "-A")
    assert worktrees.has_uncommitted_work(project.root, project.home, never)


@pytest.mark.parametrize("move", [["--detach", "main"], ["-c", "own", "main"], ["--orphan", "own"]])
def test_no_commit_is_lost_when_the_agent_leaves_the_branch(project, move):
    worktree, path = opened(project)
    git(path, "commit", "--allow-empty", "-m", "First")
    git(path, "switch", *move)
    git(path, "commit", "--allow-empty", "-m", "Second")
    write(path, {"left": "over\n"})
    saved = finish(worktree)
    assert {"First", "Second"} < set(project.git("log", "--format=%s", saved.branch).splitlines())
    assert project.git("show", f"{saved.branch}:left") == "over"


def test_a_worktree_that_git_has_forgotten_is_still_saved(project):
    worktree, path = opened(project)
    (path / ".git").unlink()
    project.git("worktree", "prune")
    write(path, {"new": ""})
    assert project.git("diff", "--name-only", "main", finish(worktree).branch) == "new"


def test_a_follow_up_gets_the_work_back_at_the_same_path(project):
    worktree, path = opened(project)
    write(path, {"new": "first\n"})
    saved = finish(worktree)
    assert worktrees.plan_follow_up(worktree, never) == worktree
    worktrees.create(worktree, never)
    assert (path / "new").read_text() == "first\n" and finish(worktree) == saved
    project.git("merge", saved.branch)
    project.git("branch", "-d", saved.branch)
    worktree = worktrees.plan_follow_up(worktree, never)
    worktrees.create(worktree, never)
    assert (path / "new").read_text() == "first\n" and finish(worktree) == SavedWork()


def test_submodules_come_filled_and_work_in_them_is_never_deleted(with_submodule):
    project = with_submodule
    worktree, path = opened(project)
    assert contents(path) == contents(project.root) and git(path, "status", "--porcelain") == ""
    write(path, {"vendor/lib/lib.py": "new\n"})
    assert "'vendor/lib' is a repository of its own" in finish(worktree).warning
    with pytest.raises(WorkspaceError, match="was kept"):
        worktrees.salvage(worktree, "Save", never)
    git(path / "vendor/lib", "restore", "lib.py")
    assert finish(worktree) == SavedWork() and project.has_no_worktree()


def test_a_submodule_that_the_checkout_lacks_gets_a_warning(with_submodule):
    with_submodule.git("submodule", "deinit", "--all")
    worktree = with_submodule.plan()
    (warning,) = worktrees.create(worktree, never)
    assert "'vendor/lib' is empty" in warning and finish(worktree) == SavedWork()


def test_a_repository_that_the_agent_made_is_never_deleted(project):
    worktree, path = opened(project)
    Project(path / "app").commit({"main.py": ""})
    assert "'app'" in finish(worktree).warning and (path / "app/main.py").exists()


def test_a_sparse_checkout_stays_sparse_and_loses_nothing(project):
    project.commit({"far/one": "1\n"})
    project.git("sparse-checkout", "set", "--cone", "tests")
    worktree, path = opened(project)
    assert contents(path) == contents(project.root) and git(path, "status", "--porcelain") == ""
    write(path, {"outside/new": ""})
    assert project.git("diff", "--name-only", "main", finish(worktree).branch) == "outside/new"


def test_lfs_files_are_checked_out_and_committed_as_such(with_lfs):
    project = with_lfs
    worktree, path = opened(project)
    assert contents(path) == contents(project.root)
    write(path, {"big.bin": b"\0new"})
    saved = finish(worktree)
    assert "oid sha256:" in project.git("show", f"{saved.commit}:big.bin")
    project.git("merge", saved.branch)
    assert (project.root / "big.bin").read_bytes() == b"\0new"


def test_an_lfs_file_that_was_never_fetched_stays_a_pointer(with_lfs):
    shutil.rmtree(with_lfs.root / ".git/lfs/objects")
    worktree, path = opened(with_lfs)
    assert "oid sha256:" in (path / "big.bin").read_text() and finish(worktree) == SavedWork()


def test_salvage_keeps_a_worktree_whose_repository_is_gone(project):
    worktree, path = opened(project)
    shutil.rmtree(project.root)
    with pytest.raises(WorkspaceError, match="is gone"):
        worktrees.salvage(worktree, "Save", never)
    shutil.rmtree(path)
    assert worktrees.salvage(worktree, "Save", never) == SavedWork()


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
    git(path, "switch", "--detach")
    write(path, {"new": ""})
    saved = interrupted_ever_later(lambda check: worktrees.finish(worktree, "Do the job", check))
    assert project.git("log", "--format=%s", "--name-only", f"main..{saved.branch}") == "Do the job\n\nnew"
    assert project.has_no_worktree()


JOBS = """
import sys, msgspec, pathlib, concurrent.futures
from agentsup.history.records import Worktree
from agentsup.workspace import worktrees

def job(worktree):
    worktrees.create(worktree, lambda: None)
    pathlib.Path(worktree.path, "a.txt").write_text(worktree.branch)
    worktrees.finish(worktree, "Do the job", lambda: None)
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
