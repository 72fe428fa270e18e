"""Fills a new worktree with files, its submodules too, from what is on this machine. Nothing is fetched."""

import os
import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from . import repository, standin
from .git import Git
from .repository import Repository


def fill(target: Repository, commit: str, source: Path, scratch: Path, outer: Git, keeps_staged: bool) -> list[Path]:
    """Checks `commit` out. Submodules come from those under `source`; the result lists those that stay empty."""
    return _fill(target, target, commit, source, scratch, outer, keeps_staged)


def _fill(
    target: Repository,
    lender: Repository,
    commit: str,
    source: Path,
    scratch: Path,
    outer: Git,
    keeps_staged: bool = False,
) -> list[Path]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    git = standin.writing_to(replace(lender, root=target.root), folder, outer, source)
    staged = keeps_staged and git.text("write-tree", allow=128)  # An index with conflicts has no tree.
    (folder / "index").unlink(missing_ok=True)
    git.run("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    records = git.records("ls-files", "-z", "--stage")
    if staged:
        git.run("read-tree", "-m", "-i", staged)
    os.replace(shutil.copy2(folder / "index", target.git_dir / "index.new"), target.git_dir / "index")
    empty = []
    for record in records:
        if not record.startswith("160000"):
            continue
        entry, _, path = record.partition("\t")
        pinned = entry.split()[1]
        root = target.root / path
        if not root.is_dir():  # Outside a sparse checkout.
            continue
        original = repository.at(source / path)
        if original and original.git(outer.bounds, outer.search_path).resolve(f"{pinned}^{{commit}}"):
            empty += _fill(_borrow(original, root, pinned, outer), original, pinned, source / path, scratch, outer)
        else:
            empty.append(root)
    return empty


def _borrow(original: Repository, root: Path, commit: str, outer: Git) -> Repository:
    """A repository at `root` that has the objects of `original`, and none of its configuration but its remote."""
    settings = original.settings(outer.bounds, outer.search_path)
    git = replace(outer, git_dir=root / ".git", cwd=root)
    git.run("init", "--quiet", "--template=", f"--object-format={settings.get('extensions.objectformat', 'sha1')}")
    (git.git_dir / "objects/info/alternates").write_bytes(os.fsencode(f"{original.common_dir / 'objects'}\n"))
    if (original.common_dir / "shallow").is_file():
        shutil.copy(original.common_dir / "shallow", git.git_dir)
    if "remote.origin.url" in settings:
        git.run("remote", "add", "--", "origin", settings["remote.origin.url"])
    git.run("update-ref", "--no-deref", "HEAD", commit)
    return Repository(root, git.git_dir, git.git_dir)
