import os
import shutil
import subprocess

import msgspec
import psutil
import pytest

from agentsup.history.records import Snapshot
from agentsup.result import ChangedFile, Changes
from agentsup.workspace import WorkspaceError, changes, snapshots, staging
from tests.workspace.project import Project, contents, git, never


def copy_of(project):
    return shutil.copytree(project.root, project.root.with_name("copy"), symlinks=True)


def test_commits_count_and_earlier_edits_do_not(project):
    project.write({"a.txt": "one\nmine\n", "notes": "mine\n"})
    base = project.git("rev-parse", "HEAD")
    first = project.begin()
    assert msgspec.json.decode(msgspec.json.encode(first), type=Snapshot) == first
    assert project.now() == first
    project.commit({"a.txt": "one\nmine\nagent\n"})
    project.write({"image": b"\0\1", "debug.log": "ignored"})
    (project.root / "tests/test_a.py").unlink()
    files = (("a.txt", "modified", 1, 0), ("image", "added", None, None), ("tests/test_a.py", "deleted", 0, 1))
    assert project.changes() == Changes(tuple(ChangedFile(*file) for file in files), base)
    assert project.changes().stat().splitlines()[1:] == [
        "added     binary       image",
        "deleted   +0 -1        tests/test_a.py",
        "3 files changed, +1 -1",
    ]


def test_the_repository_is_only_read(project):
    project.write({"a.txt": "stashed\n"})
    project.git("stash")
    project.write({"a.txt": "staged\n"})
    project.git("add", "a.txt")
    project.git("update-index", "--split-index")
    project.write({"a.txt": "edited\n", "new": "new\n"})
    before = contents(project.root, with_git=True)
    project.begin()
    project.write({"more": "more\n"})
    assert project.changed() == {"more": "added"}
    assert contents(project.root, with_git=True) == before | {"more": b"more\n"}


def test_the_patch_applies_after_the_repository_is_gone(project):
    project.commit({"folder/file": "x\n", "linked/file": "x\n", "file": "x\n", "crlf": "a\r\nb\r\n"})
    copy = copy_of(project)
    project.begin("tests")
    for name in ("folder", "linked"):
        shutil.rmtree(project.root / name)
    (project.root / "linked").symlink_to("tests")
    (project.root / "file").unlink()
    (project.root / "a.txt").chmod(0o755)
    odd = [os.fsdecode(b"caf\xe9"), "two\nlines", "\x1b[31m", ":(top)*", "-rf", 'q"\\\t', "é"]
    project.write(dict.fromkeys([*odd, "folder", "file/inner"], bytes(range(256))) | {"crlf": "a\r\nc", "none": ""})
    recorded = project.changes()
    expected = contents(project.root)
    shutil.rmtree(project.root)
    git(copy, "apply", str(changes.patch_file(project.run)))
    assert contents(copy) == expected
    assert os.access(copy / "a.txt", os.X_OK) and (copy / "linked").is_symlink()
    assert msgspec.json.decode(msgspec.json.encode(recorded), type=Changes) == recorded
    assert "\x1b" not in recorded.stat() and len(recorded.stat().splitlines()) == len(recorded.files) + 1


def test_a_change_that_is_undone_leaves_an_empty_patch(project):
    project.write({"kept.log": "tracked\n"})
    project.git("add", "-f", "kept.log")
    project.begin()
    (project.root / "kept.log").unlink()
    assert project.changes().summary() == "1 file changed, +0 -1"
    project.write({"kept.log": "tracked\n"})
    assert project.changes().summary() == "no files changed"
    assert changes.patch_file(project.run).read_bytes() == b""


def test_finding_no_repository_or_no_git_starts_no_process(project, tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    (tmp_path / "plain/.git").mkdir(parents=True)
    assert project.begin("../plain") is None
    monkeypatch.setenv("PATH", str(tmp_path / "plain"))
    assert project.begin() is None


def test_an_ignored_directory_has_no_snapshot(project):
    project.write({"scratch.log/file": ""})
    assert project.begin("scratch.log") is None


def test_no_commit_yet(empty):
    empty.begin()
    empty.commit({"a": "a\n"})
    assert empty.changes() == Changes((ChangedFile("a", "added", 1, 0),), None)


def test_sha256(empty):
    shutil.rmtree(empty.root / ".git")
    empty.git("init", "--object-format=sha256")
    empty.commit({"a": "a\n"})
    empty.begin()
    empty.write({"a": "b\n"})
    assert empty.changed() == {"a": "modified"}


def test_a_merge_in_progress(project):
    project.git("switch", "-c", "other")
    project.commit({"a.txt": "theirs\n", "tests/test_a.py": "theirs\n"})
    project.git("switch", "main")
    project.git("rm", "tests/test_a.py")
    project.commit({"a.txt": "ours\n"})
    project.git("merge", "other", check=False)
    (project.root / "tests/test_a.py").unlink()
    project.begin()
    project.write({"a.txt": "ours\n"})
    assert project.changes().files == (ChangedFile("a.txt", "modified", 0, 4),)
    assert project.git("ls-files", "--unmerged")


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkout(project, index):
    project.commit({"far/one": "1\n", "far/two": "2\n"})
    project.git("sparse-checkout", "set", "--cone", index, "tests")
    project.begin()
    assert project.changed() == {}
    project.git("sparse-checkout", "disable")
    project.write({"far/one": "edited\n"})
    assert project.changed() == {"far/one": "modified"}


def test_files_in_submodules_and_nested_repositories_count(with_submodule):
    project = with_submodule
    project.begin(protect=["vendor/lib/*.py"])
    assert project.changed() == {}
    copy = copy_of(project)
    project.write({"vendor/lib/lib.py": "new\n", "apps/new/main.py": "main\n"})
    Project(project.root / "apps/new")
    assert project.changed() == {"apps/new/main.py": "added", "vendor/lib/lib.py": "modified"}
    assert project.protected() == ("vendor/lib/lib.py",)
    git(copy, "apply", str(changes.patch_file(project.run)))
    assert contents(copy) == contents(project.root)


def test_a_state_directory_inside_the_repository_is_left_out(project):
    project.home = project.root / "state"
    project.begin(protect=["."])
    project.write({"state/runs/1/journal": "{}", "statement": ""})
    assert project.changed() == {"statement": "added"}


def test_the_users_own_ignore_rules_hold(project, tmp_path):
    project.write({".git/info/exclude": "local", "../.config/git/ignore": "global"})
    project.begin()
    project.write({"local": "", "global": ""})
    assert project.changed() == {}


def test_the_variables_of_a_git_hook_do_not_mislead(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "elsewhere"))
    project.begin()
    project.write({"a.txt": "two\n"})
    assert project.changed() == {"a.txt": "modified"} and not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.parametrize("by_the_user", [True, False])
def test_a_flag_in_the_index_hides_nothing(project, flag, by_the_user):
    if by_the_user:
        project.git("update-index", flag, "tests/test_a.py")
    project.begin(protect=["tests"])
    project.git("update-index", flag, "tests/test_a.py")
    project.write({"tests/test_a.py": "pass\n", "a.txt": "free\n"})
    assert project.protected() == ("tests/test_a.py",)


@pytest.mark.parametrize("rules", [".gitignore", "tests/.gitignore", ".git/info/exclude", "../.config/git/ignore"])
def test_a_new_ignore_rule_hides_no_protected_file(project, rules):
    project.write({"tests/.cache/.gitignore": "*"})
    project.begin(protect=["tests/*.py", "tests/*.log"])
    project.write({rules: "*\n", "tests/conftest.py": "skip\n", "tests/run.log": "", "tests/.cache/new.py": ""})
    assert project.protected() == ("tests/conftest.py",)


def test_pathspecs_start_at_the_jobs_directory(project):
    project.write({"tests/named.log": "ignored\n"})
    project.begin("tests", ["*.py", ":!free.py", "named.log", "../a.txt"])
    assert project.protected() == ()
    project.write(dict.fromkeys(["a.txt", "top.py", "tests/test_a.py", "tests/free.py", "tests/named.log"], "new\n"))
    assert project.protected() == ("../a.txt", "named.log", "test_a.py")


def test_a_bad_pathspec_can_be_refused_before_the_run(project):
    first = project.begin(protect=["../outside"])
    with pytest.raises(WorkspaceError, match="outside repository"):
        changes.unmatched(first, project.run, never)


@pytest.mark.parametrize("pathspec", ["link", "link/test_a.py", "link/*.py"])
def test_a_protected_path_is_followed_through_a_link(project, pathspec):
    (project.root / "link").symlink_to("tests")
    first = project.begin(protect=[pathspec])
    project.write({"tests/test_a.py": "pass\n"})
    assert (project.protected(), changes.unmatched(first, project.run, never)) == (("tests/test_a.py",), [])


def test_pathspecs_that_match_nothing_are_found(project):
    project.write({".gitignore": "out\n*.log\n", "out/test_b.py": "", "named.log": ""})
    first = project.begin(protect=["tests", "Tests", "*.py", ":!free.py", "out", "named.log"])
    assert changes.unmatched(first, project.run, never) == ["Tests", "out"]


def test_the_patch_has_the_content_of_lfs_files(with_lfs):
    project = with_lfs
    copy = copy_of(project)
    project.begin()
    stored = contents(project.root / ".git", with_git=True)
    project.write({"big.bin": b"\0new", "same.bin": b"\0same", "more.bin": b"\0more"})
    assert project.changed() == {"big.bin": "modified", "more.bin": "added"}
    assert contents(project.root / ".git", with_git=True) == stored
    git(copy, "apply", str(changes.patch_file(project.run)))
    assert contents(copy) == contents(project.root)


def test_too_much_is_refused_by_name(project, monkeypatch):
    project.begin()
    with (project.root / "huge").open("wb") as file:
        file.truncate(snapshots.MAX_BYTES + 1)
    with pytest.raises(WorkspaceError, match="more than 256 MiB; the largest is 'huge'"):
        project.now()
    monkeypatch.setattr(staging, "MAX_FILES", 0)
    with pytest.raises(WorkspaceError, match="more than 0 files"):
        project.now()


def test_a_corrupt_index_is_named(project):
    project.write({".git/index": "garbage"})
    with pytest.raises(WorkspaceError, match=r"cannot take a snapshot: git ls-files: .*index"):
        project.begin()


def test_a_git_that_hangs_is_ended_by_a_cancel_or_the_time_limit(project, monkeypatch):
    def cancel_once_git_runs():
        if set(psutil.Process().children()) - others:
            raise KeyboardInterrupt

    others = set(psutil.Process().children())
    project.git("config", "include.path", "pipe")
    os.mkfifo(project.root / ".git/pipe")
    with pytest.raises(KeyboardInterrupt):
        snapshots.first(project.root, project.run, project.home, cancel_once_git_runs)
    monkeypatch.setattr(snapshots, "SECONDS", 0.1)
    with pytest.raises(WorkspaceError, match=r"took more than 0\.1 s"):
        project.begin()
    assert set(psutil.Process().children()) <= others


def test_a_branch_with_commits_is_not_said_to_have_changed_nothing():
    assert Changes(branch="agentsup/job", commit="abc").summary().startswith("the branch has commits")
