"""The user's own clean and smudge filters hold, and plain text is never stored."""

import os
import shutil
import subprocess

import pytest

from agentsup.workspace import WorkspaceError, bases, changes
from tests.workspace.project import InWorktree, git, never, write


@pytest.fixture(params=["a script of the project", "git-crypt"])
def encrypted(request, project):
    if request.param == "git-crypt":
        if not shutil.which("git-crypt"):
            pytest.skip("needs git-crypt")
        project.git("crypt", "init")
    else:
        project.write({"tools/rot13": "tr a-z n-za-m\n"})
        for kind in ("clean", "smudge"):
            project.git("config", f"filter.git-crypt.{kind}", "sh tools/rot13")
    project.commit({".gitattributes": "secrets/* filter=git-crypt\n", "secrets/old": "oldpassword\n"})
    return project


def every_object(project):
    return project.git("cat-file", "--batch-all-objects", "--batch")


def test_a_new_secret_is_committed_as_the_user_would_commit_it(encrypted):
    job = InWorktree(encrypted.plan())
    assert (job.path / "secrets/old").read_text() == "oldpassword\n"
    write(job.path, {"secrets/new": "newpassword\n", "secrets/old": "oldpassword\n"})
    saved = job.finish()
    assert encrypted.git("diff", "--name-only", "main", saved.branch) == "secrets/new"
    assert "password" not in every_object(encrypted)
    encrypted.git("merge", saved.branch)
    assert (encrypted.root / "secrets/new").read_text() == "newpassword\n"


def test_a_file_that_was_only_touched_has_not_changed_and_no_patch_has_plain_text(encrypted):
    encrypted.begin(protect=["secrets"])
    os.utime(encrypted.root / "secrets/old", (1, 1))
    assert (encrypted.changed(), encrypted.protected()) == ({}, ())
    assert bases.uncommitted(encrypted.root, encrypted.home, never).changed == []
    encrypted.write({"secrets/old": "newpassword\n"})
    assert encrypted.changed() == {"secrets/old": "modified"}
    assert b"password" not in changes.patch_file(encrypted.run).read_bytes()


def test_the_agents_edit_to_a_filters_script_does_not_run(encrypted):
    encrypted.begin()
    job = InWorktree(encrypted.plan(), run="2")
    files = {"tools/rot13": f"touch {encrypted.home}/sprung; cat\n", "secrets/new": "newpassword\n"}
    write(job.path, files)
    assert job.finish().commit and "password" not in every_object(encrypted)
    encrypted.write(files)
    assert "secrets/new" in encrypted.changed() and not (encrypted.home / "sprung").exists()


def test_a_filter_that_the_agent_takes_off_stops_the_commit(encrypted):
    job = InWorktree(encrypted.plan())
    write(job.path, {".gitattributes": "", "secrets/new": "newpassword\n"})
    with pytest.raises(WorkspaceError, match="plain text"):
        job.finish()
    assert "password" not in every_object(encrypted) and (job.path / "secrets/new").exists()


def test_the_agents_own_commit_of_plain_text_is_not_on_the_branch(encrypted):
    job = InWorktree(encrypted.plan())
    write(job.path, {"secrets/new": "newpassword\n"})
    off = ["-c", "filter.git-crypt.clean=cat", "-c", "filter.git-crypt.smudge=cat"]
    git(job.path, *off, "add", "secrets/new")
    git(job.path, *off, "commit", "-m", "Mine")
    history = encrypted.git("log", "--patch", "--text", "--no-textconv", job.finish().branch)
    assert "password" not in history and "Mine" in history


def test_a_new_secret_in_a_locked_checkout_stops_the_commit(encrypted):
    encrypted.git("config", "--remove-section", "filter.git-crypt")
    job = InWorktree(encrypted.plan())
    write(job.path, {"secrets/new": "newpassword\n"})
    with pytest.raises(WorkspaceError, match="was not set up"):
        job.finish()


def test_a_filter_that_fails_stops_the_commit(encrypted):
    encrypted.git("config", "filter.git-crypt.clean", "false")
    encrypted.git("config", "filter.git-crypt.required", "false")
    with pytest.raises(WorkspaceError, match="filter"):
        job = InWorktree(encrypted.plan())
        write(job.path, {"secrets/new": "newpassword\n"})
        job.finish()
    assert "password" not in every_object(encrypted)


@pytest.mark.parametrize("encrypted", ["git-crypt"], indirect=True)
def test_secrets_that_the_setup_unlocks_stay_encrypted(encrypted, tmp_path):
    encrypted.git("crypt", "export-key", str(tmp_path / "key"))
    encrypted.git("crypt", "lock")

    def unlock(path):
        subprocess.run(["git", "crypt", "unlock", tmp_path / "key"], cwd=path, check=True)

    job = InWorktree(encrypted.plan(), unlock)
    assert (job.path / "secrets/old").read_text() == "oldpassword\n"
    write(job.path, {"secrets/new": "newpassword\n"})
    assert encrypted.git("diff", "--name-only", "main", job.finish().branch) == "secrets/new"
    assert "password" not in every_object(encrypted)
