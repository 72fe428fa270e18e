"""No program that the repository names runs through our calls. Each trap only touches a file in the test's folder."""

import os

import pytest

from agentsup.workspace import bases, worktrees
from tests.workspace.project import InWorktree, Project, git, never, write

HOOKS = ("post-checkout", "post-index-change", "reference-transaction", "pre-commit", "post-commit")
PROGRAMS = (
    "core.fsmonitor",
    "filter.trap.clean",
    "filter.trap.smudge",
    "filter.lfs.process",
    "lfs.extension.trap.clean",
    "lfs.extension.trap.smudge",
    "diff.external",
    "diff.trap.command",
    "diff.trap.textconv",
    "merge.trap.driver",
    "gpg.program",
    "hook.trap.command",
)


@pytest.fixture
def trap(tmp_path):
    program = tmp_path / "trap"
    program.write_text(f'#!/bin/sh\necho "$0 $*" >> {tmp_path}/sprung\nexit 1\n')
    program.chmod(0o755)
    return program


def plant(git_dir, trap):
    settings = dict.fromkeys(PROGRAMS, str(trap))
    settings |= {"commit.gpgSign": "true", "hook.trap.event": "reference-transaction", "submodule.recurse": "true"}
    for name, value in settings.items():
        git(trap.parent, "config", "--file", str(git_dir / "included"), name, value)
    with (git_dir / "config").open("a") as config:
        config.write("[include]\npath = included\n")
    write(git_dir, {"info/attributes": "*.txt filter=trap diff=trap merge=trap\n*.py filter=trap\n"})
    for hook in HOOKS:
        (git_dir / "hooks" / hook).unlink(missing_ok=True)
        (git_dir / "hooks" / hook).symlink_to(trap)


def use_everything(project, files, agent=lambda: None):
    """The filters that are there before a run are the user's. So the agent plants its traps after it has begun."""
    project.begin(protect=["."])
    job = InWorktree(project.plan(), run="2")
    agent()
    project.write(files)
    assert set(project.changed()) == set(project.protected()) == set(files)
    write(job.path, {name: content for name, content in files.items() if not name.startswith("vendor")})
    assert job.finish().commit


def assert_only_plain_git_springs(trap, cwd):
    sprung = trap.with_name("sprung")
    assert not sprung.exists(), sprung.read_text()
    git(cwd, "add", "-A", check=False)
    assert sprung.exists()


def test_nothing_in_the_repository_or_its_submodules_runs(with_submodule, trap):
    def agent():
        plant(with_submodule.root / ".git", trap)
        plant(with_submodule.root / ".git/modules/vendor/lib", trap)

    use_everything(with_submodule, {"a.txt": "two\n", "vendor/lib/lib.py": "new\n"}, agent)
    assert_only_plain_git_springs(trap, with_submodule.root)


def test_of_what_was_there_before_the_run_only_filters_run(project, trap):
    plant(project.root / ".git", trap)
    (project.root / ".git/info/attributes").write_text("*.txt diff=trap merge=trap\n")
    use_everything(project, {"a.txt": "two\n"})
    assert bases.uncommitted(project.root, project.home, never).changed == ["a.txt"]
    assert_only_plain_git_springs(trap, project.root)


def test_nothing_runs_through_lfs(with_lfs, trap):
    use_everything(with_lfs, {"big.bin": b"\0new"}, lambda: plant(with_lfs.root / ".git", trap))
    assert_only_plain_git_springs(trap, with_lfs.root)


def test_a_git_in_the_projects_own_folder_on_path_does_not_run(project, trap, monkeypatch):
    (project.root / "bin.log").mkdir()
    (project.root / "bin.log/git").symlink_to(trap)
    monkeypatch.setenv("PATH", f"{project.root}/bin.log:bin.log:{os.environ['PATH']}")
    use_everything(project, {"a.txt": "two\n"})
    assert_only_plain_git_springs(trap, project.root)


def test_a_replaced_git_file_is_not_followed(project, trap, tmp_path):
    job = InWorktree(project.plan())
    other = Project(tmp_path / "other")
    plant(other.root / ".git", trap)
    write(job.path, {".git": f"gitdir: {other.root}/.git\n", "a.txt": "two\n"})
    assert project.git("show", f"{job.finish().branch}:a.txt") == "two"
    assert_only_plain_git_springs(trap, other.root)


def test_a_missing_object_is_not_fetched(project, trap):
    worktree = project.plan()
    for name, value in {"url": ".", "promisor": "true", "uploadpack": str(trap)}.items():
        project.git("config", f"remote.origin.{name}", value)
    (project.root / ".git/objects" / worktree.base[:2] / worktree.base[2:]).unlink()
    with pytest.raises(worktrees.WorkspaceError, match="cannot make a worktree"):
        worktrees.create(worktree, never)
    assert not trap.with_name("sprung").exists()
