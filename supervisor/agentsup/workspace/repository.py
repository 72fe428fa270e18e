"""Finds a repository without starting a process, and asks it for what is safe to ask."""

import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from . import WorkspaceError
from .git import Bounds, Git, search_path

_MAX_FILE_BYTES = 2**20


class Repository(Struct, frozen=True):
    root: Path
    git_dir: Path
    common_dir: Path  # Another than `git_dir` in a linked worktree.

    def search_path(self) -> str:
        return search_path([self.root, self.common_dir.parent if self.common_dir.name == ".git" else self.common_dir])

    def git(self, bounds: Bounds, trusted_path: str | None = None) -> Git:
        """For reading settings, refs and commits. It must never be given a command that touches working files."""
        main = self.root if self.git_dir == self.common_dir else None
        return Git(bounds, self.git_dir, self.git_dir, trusted_path or self.search_path(), main_checkout=main)

    def settings(self, bounds: Bounds, trusted_path: str | None = None) -> dict[str, str]:
        settings = {}
        for record in self.git(bounds, trusted_path).records("config", "--list", "-z"):
            name, has_value, value = record.partition("\n")
            settings[name] = value if has_value else "true"
        return settings

    def git_for_refs(self, bounds: Bounds) -> Git:
        """For writing refs and commits too. Newer gits also take hooks from the configuration."""
        settings = self.settings(bounds)
        hooks = [name.removesuffix(".command") for name in settings if re.fullmatch(r"hook\..+\.command", name)]
        if any("=" in hook for hook in hooks):
            raise WorkspaceError("the repository configures a hook that cannot be switched off")
        identity = {"user.name": "agentsup", "user.email": os.environ.get("EMAIL") or "agentsup@localhost"}
        return self.git(bounds).using(
            *[f"{hook}.enabled=false" for hook in hooks],
            *[f"{name}={fallback}" for name, fallback in identity.items() if not settings.get(name)],
        )

    def check_owner(self, bounds: Bounds) -> None:
        """Git distrusts another user's repository. What we wrote there, its owner could not change."""
        if {os.stat(path).st_uid for path in (self.root, self.git_dir, self.common_dir)} == {os.geteuid()}:
            return
        try:
            replace(self.git(bounds), cwd=self.root).discovering().run("rev-parse", "--git-dir")
        except WorkspaceError as error:
            raise WorkspaceError(
                f"{self.root} belongs to another user ({error})", "run agentsup as that user"
            ) from None


def read_small(path: Path) -> bytes:
    """Nothing, unless it is a regular file: an agent may have left a pipe or a device in its place."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_MAX_FILE_BYTES)


def _pointed_to(file: Path, prefix: str = "") -> Path:
    target = os.fsdecode(read_small(file).partition(b"\0")[0]).removeprefix(prefix).rstrip("\r\n")
    return Path(os.path.realpath(file.parent / target))


def at(root: Path) -> Repository | None:
    """The repository whose working tree starts exactly here."""
    git_dir = root / ".git"
    if os.path.isfile(git_dir):
        git_dir = _pointed_to(git_dir, "gitdir: ")
    if not os.path.isfile(git_dir / "HEAD"):
        return None
    return Repository(root, git_dir, _pointed_to(git_dir / "commondir"))


def around(directory: Path) -> Repository | None:
    """`directory` has no symbolic link in it."""
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    for folder in (directory, *directory.parents):
        if folder != directory and str(folder) in ceilings:
            break
        repository = at(folder)
        if repository:
            return repository
    return None
