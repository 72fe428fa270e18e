"""Whatever is done in a worktree, its branch is the base plus the patch."""

import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from agentsup import CheckStarted
from agentsup.workspace import changes
from tests.workspace.project import InWorktree, Project, git, never, write

BASE = {
    ".gitignore": "*.log\nbuild/\n",
    ".gitattributes": "*.secret filter=rot13\n*.bat text eol=crlf\n*.txt text\n",
    "a.txt": "one\n",
    "b.bat": "one\r\n",
    "key.secret": "key\n",
    "src/main": "main\n",
}
PATHS = [*list(BASE)[2:], "src", "src/main/inner", "new.secret", "x.log", "build/out", "é \n*.txt", "-dash"]
CONTENTS = [b"", b"one\n", b"one\r\ntwo\r\n", b"mixed\r\nends\n", b"no end", b"\0\xff"]
EDITS = st.one_of(
    st.tuples(st.just("write"), st.sampled_from(PATHS), st.sampled_from(CONTENTS)),
    st.tuples(st.just("force"), st.sampled_from(PATHS), st.sampled_from(CONTENTS)),
    st.tuples(st.just("link"), st.sampled_from(PATHS), st.sampled_from(["a.txt", "nowhere", "src"])),
    st.tuples(st.just("chmod"), st.sampled_from(PATHS), st.sampled_from([0o755, 0o600, 0o444, 0o4711])),
    st.tuples(st.sampled_from(["delete", "touch", "commit", "snapshot"]), st.sampled_from(PATHS), st.none()),
)


def clear(root, name):
    """Makes room for a file."""
    for path in [*reversed(Path(name).parents[:-1]), Path(name)]:
        if (root / path).is_symlink() or (root / path).is_file():
            (root / path).unlink()
    shutil.rmtree(root / name, ignore_errors=True)


def edit(job, kind, name, value):
    file = job.path / name
    if kind in ("write", "force", "link", "delete"):
        clear(job.path, name)
    if kind in ("write", "force"):
        write(job.path, {name: value})
    if kind == "force":
        git(job.path, "--literal-pathspecs", "add", "-f", "--", name)
    elif kind == "link":
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(value)
    elif kind == "chmod" and file.is_file():
        file.chmod(value)
    elif kind == "touch" and file.is_file():
        os.utime(file, (1, 1))
    elif kind == "commit":
        git(job.path, "add", "-A")
        git(job.path, "commit", "--allow-empty", "-m", "Mine")
    elif kind == "snapshot":
        job.snapshot()


def as_git_would_commit(job):
    git(job.path, "add", "-A")
    git(job.path, "rm", "--cached", "--ignore-unmatch", "--force", "--", ".env", "coverage")
    return git(job.path, "write-tree")


@settings(max_examples=settings().max_examples // 4)
@given(st.lists(EDITS, min_size=3, max_size=12))
def test_the_branch_is_the_base_plus_the_patch(empty, edits):
    project = Project(Path(tempfile.mkdtemp(dir=empty.root.parent), "project"))
    for kind in ("clean", "smudge"):
        project.git("config", f"filter.rot13.{kind}", "tr a-z n-za-m")
    project.commit(BASE)
    job = InWorktree(project.plan(), setup=lambda path: write(path, {".env": "KEY=1\n"}))
    for each in edits:
        edit(job, *each)
    job.snapshot()
    job.files.apply(CheckStarted("command", "make test"))
    write(job.path, {"coverage": "100\n"})
    saved = job.commit()

    changes.record(job.files.latest, job.run, never)
    project.git("apply", "--cached", "--allow-empty", str(changes.patch_file(job.run)))
    on_the_branch = project.git("rev-parse", f"{saved.branch or 'main'}^{{tree}}")
    assert project.git("write-tree") == on_the_branch == as_git_would_commit(job)
    assert ".env" not in project.git("log", "--format=", "--name-only", saved.branch or "main")
