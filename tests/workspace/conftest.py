import os
import shutil

import pytest

from tests.workspace.project import Project


@pytest.fixture
def empty(tmp_path, monkeypatch):
    """A repository with no commit, of a user who has no git configuration."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_", "EMAIL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Project(tmp_path / "project")


@pytest.fixture
def project(empty):
    empty.commit({"a.txt": "one\n", "tests/test_a.py": "assert a\n", ".gitignore": "*.log\n"})
    return empty


@pytest.fixture
def with_submodule(project):
    library = Project(project.root.with_name("library"))
    library.commit({"lib.py": "old\n"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "vendor/lib")
    project.commit({})
    return project


@pytest.fixture
def with_lfs(project):
    if not shutil.which("git-lfs"):
        pytest.skip("needs git-lfs")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.commit({"big.bin": b"\0old", "same.bin": b"\0same"})
    return project
