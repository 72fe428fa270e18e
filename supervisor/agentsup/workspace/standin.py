"""A git directory of our own, through which git works on the user's files.

It has a copy of the index and of the ignore rules, and only those settings that name no program. So no hook or driver
can run, whatever the repository or its attributes say. Git LFS runs by a command of ours, and the user's own filters as
`filters.py` arranges.
"""

import os
import re
import shutil
from pathlib import Path

from msgspec.structs import replace

from . import filters
from .git import Bounds, Git
from .repository import Repository, read_small

_COPIED_SETTINGS = (
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.sharedrepository",
    "core.symlinks",
    "extensions.objectformat",
)
# It never downloads: a committed .lfsconfig could name any server.
_LFS = f"""
[filter "lfs"]
process = git-lfs filter-process
required = true
[lfs]
url = file://{os.devnull}
skipdownloaderrors = true
"""


def make(folder: Path, repository: Repository, settings: dict[str, str], filter_config: str) -> None:
    for name in ("info", "objects", "refs"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    (folder / "config").write_bytes(os.fsencode(config(settings) + filter_config))
    info = repository.common_dir / "info"
    ignored = _users_file(repository, settings.get("core.excludesfile"), "ignore")
    (folder / "info/exclude").write_bytes(ignored + b"\n" + read_small(info / "exclude"))
    (folder / "info/attributes").write_bytes(read_small(info / "attributes"))
    (folder / "attributes").write_bytes(_users_file(repository, settings.get("core.attributesfile"), "attributes"))
    for index in (repository.git_dir / "index", *repository.git_dir.glob("sharedindex.*")):
        if index.is_file():
            shutil.copy2(index, folder)  # With its time, by which git knows which entries it may trust.


def git(folder: Path, root: Path, objects: Path, search_path: str, bounds: Bounds) -> Git:
    """Git for the files under `root`, which writes new objects into `objects`."""
    return Git(bounds, folder, root, search_path).using(
        f"core.attributesFile={folder / 'attributes'}",
        f"core.excludesFile={os.devnull}",
        "core.splitIndex=false",
        "core.untrackedCache=false",
        "core.safecrlf=false",
        GIT_WORK_TREE=root,
        GIT_OBJECT_DIRECTORY=objects,
        GIT_CONFIG_GLOBAL=os.devnull,
        GIT_CONFIG_NOSYSTEM="1",
    )


def writing_to(repository: Repository, folder: Path, outer: Git, checkout: Path | None) -> Git:
    """A new stand-in that shares the repository's objects, those of Git LFS too. It has the bounds of `outer`.

    Its filters run in `checkout`. With none, they run among copies of the files that they name.
    """
    settings = repository.settings(outer.bounds, outer.search_path)
    commands = filters.commands_in(settings)
    if checkout:
        make(folder, repository, settings, filters.in_checkout(commands, checkout, repository.git_dir))
    else:
        make(folder, repository, settings, filters.among_copies(commands, repository, folder / "filters"))
    sparse = []
    if settings.get("core.sparsecheckout") == "true" and (repository.git_dir / "info/sparse-checkout").is_file():
        (folder / "info/sparse-checkout").write_bytes(read_small(repository.git_dir / "info/sparse-checkout"))
        sparse.append("core.sparseCheckout=true")
    shared = git(folder, repository.root, repository.common_dir / "objects", outer.search_path, outer.bounds)
    shared = replace(shared, locks=outer.locks)
    return shared.using(f"lfs.storage={repository.common_dir / settings.get('lfs.storage', 'lfs')}", *sparse)


def config(settings: dict[str, str]) -> str:
    lines = ["[core]", "repositoryformatversion = 1"]
    for name in _COPIED_SETTINGS:
        if re.fullmatch(r"\w+", settings.get(name, "")):
            section, key = name.split(".")
            lines += [f"[{section}]", f"{key} = {settings[name]}"]
    uses_lfs = "filter.lfs.process" in settings or "filter.lfs.clean" in settings
    return "\n".join(lines) + (_LFS if uses_lfs else "\n")


def _users_file(repository: Repository, configured: str | None, name: str) -> bytes:
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", name)
    return read_small(repository.root / os.path.expanduser(configured or usual))
