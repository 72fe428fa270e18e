"""The user's own clean and smudge filters, such as git-crypt's and nbstripout's.

Without them a secret would be committed in plain text, and a file that was only touched would count as changed. But a
filter is a program, and we run outside the agent's sandbox. So the commands are copied into a stand-in before the agent
starts, and they never run among the agent's files. For a worktree they run in the user's own checkout. For a run in
place, they run among copies of the files that they name. A filter that fails is an error, whatever its settings say.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from . import WorkspaceError
from .git import USERS_PATH, Git, nul_separated
from .repository import Repository, at

KEYS = "git-crypt/keys"  # In a git directory.
_OURS = "GIT_DIR GIT_WORK_TREE GIT_OBJECT_DIRECTORY GIT_INDEX_FILE GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM"
_ENCRYPTS = r"(?i)crypt|secret|sops|vault|seal|gpg|\bage\b"
_NO_FILTER = ("unspecified", "unset", "set")

Commands = dict[str, dict[str, str]]  # For each filter: its `clean`, `smudge` and `process`.


def commands_in(settings: dict[str, str]) -> Commands:
    """But for Git LFS, for which a stand-in has a command of ours."""
    filters: Commands = {}
    for name, command in settings.items():
        found = re.fullmatch(r"filter\.(.+)\.(clean|smudge|process)", name)
        if found and command and found[1] != "lfs":
            filters.setdefault(found[1], {})[found[2]] = command
    return filters


def in_checkout(filters: Commands, checkout: Path, git_dir: Path) -> str:
    """The configuration that runs them as the user's own git would. `git_dir` is that of the files."""
    prelude = f"cd {shlex.quote(str(checkout))} || exit; PATH=${USERS_PATH}"
    if (git_dir / "git-crypt").is_dir():  # It keeps a key for each worktree, and the setup may have unlocked this one.
        prelude += f"; export GIT_DIR={shlex.quote(str(git_dir))}"
    return _config(_unlocked(filters, checkout, git_dir), prelude)


def git_crypt_keys(checkout: Path, git_dir: Path) -> Path | None:
    """Their folder: that of the files' own git directory, or else the checkout's."""
    found = at(checkout)
    folders = [folder / KEYS for folder in (git_dir, *((found.git_dir, found.common_dir) if found else ()))]
    return next((folder for folder in folders if any(folder.glob("*"))), None)


def _unlocked(filters: Commands, checkout: Path, git_dir: Path) -> Commands:
    """With no key, git-crypt's files stay as they are stored, for a setup to unlock."""
    if git_crypt_keys(checkout, git_dir):
        return filters
    return {name: each for name, each in filters.items() if not re.search(r"git-crypt\W* clean", each.get("clean", ""))}


def among_copies(filters: Commands, repository: Repository, folder: Path) -> str:
    """The configuration that runs them in `folder`, which takes the place of the working tree."""
    own_files = rf"{re.escape(str(repository.root))}(?![\w.-]|/\.git/)"
    moved: Commands = {}
    for name, commands in _unlocked(filters, repository.root, repository.git_dir).items():
        folder.mkdir(parents=True, exist_ok=True)
        moved[name] = {kind: re.sub(own_files, ".", command) for kind, command in commands.items()}
        for word in re.findall(r"[\w.][\w./-]*", " ".join(moved[name].values())):
            file = repository.root / word
            if file.is_file() and os.path.realpath(file) == str(file):
                (folder / word).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, folder / word)
    git_dir = shlex.quote(str(repository.git_dir))
    return _config(moved, f"cd {shlex.quote(str(folder))} || exit; export GIT_DIR={git_dir}")


def _config(filters: Commands, prelude: str) -> str:
    lines = []
    for name, commands in filters.items():
        lines += [f"[filter {quoted(name)}]", "required = true"]
        for kind, command in ({"clean": "cat", "smudge": "cat"} | commands).items():
            start = prelude if kind == "process" else prelude.replace("%", "%%")
            lines.append(f"{kind} = {quoted(f'unset {_OURS}; {start}; {command}')}")
    return "".join(f"{line}\n" for line in lines)


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def refuse_plain_text(git: Git, first_index: Path, written: Sequence[str], gone: Sequence[str]) -> None:
    """Raises if one of these files would not go through the filter that it had before the run."""
    paths = list(written)
    if any(os.path.basename(path) == ".gitattributes" for path in (*written, *gone)):
        paths += set(git.records("ls-files", "-z")) - set(gone)
    before = filtered(git.using(GIT_INDEX_FILE=first_index), paths, "--cached")
    now = filtered(git, list(before))
    for path, name in before.items():
        if now.get(path) != name:
            problem = f"the run has taken the filter {name!r} off {path!r}, so that would be kept in plain text"
            raise WorkspaceError(problem, "put .gitattributes back as it was")
    for name, path in {name: path for path, name in before.items() if re.search(_ENCRYPTS, name)}.items():
        if not git.text("config", "--get", f"filter.{name}.required", allow=1):
            problem = f"{path!r} needs the filter {name!r}, which was not set up when the run began"
            raise WorkspaceError(problem, "unlock the checkout and run the job again, or take that file out")


def filtered(git: Git, paths: Sequence[str], *flags: str) -> dict[str, str]:
    """Those of the paths that have a filter of the user's, with its name."""
    return {path: name for path, name in _filters_of(git, paths, *flags).items() if name not in (*_NO_FILTER, "lfs")}


def unfiltered(git: Git, paths: Sequence[str]) -> list[str]:
    """By the attributes in the index."""
    return [path for path, name in _filters_of(git, paths, "--cached").items() if name in _NO_FILTER]


def _filters_of(git: Git, paths: Sequence[str], *flags: str) -> dict[str, str]:
    records = git.records("check-attr", *flags, "-z", "--stdin", "filter", stdin=nul_separated(paths)) if paths else []
    return dict(zip(records[::3], records[2::3], strict=True))
