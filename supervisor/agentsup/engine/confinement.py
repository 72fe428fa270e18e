"""What an agent's code may see and do when agentsup runs it.

A check runs code that the agent wrote, so it must not have more rights than the agent had. It gets no key, cannot read
a login, and writes only where a build needs to. The same goes for a setup once the tree has an agent's work in it, and
for a CLI that has no sandbox of its own. All of this blocks.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.harness import Home

from ..history.records import Worktree
from ..job import Target, is_confined, target_called, targets
from ..options import Job
from ..process import sandbox
from ..process.sandbox import Sandbox, is_below
from .keys import settings_text
from .machine import PYTHON_PATH, environment, other_directory

# A model can be reached through these, so a CLI may need them.
_OF_MODEL_CLOUDS = (
    Home(".aws", "AWS_SHARED_CREDENTIALS_FILE"),
    Home(".config/gcloud", "CLOUDSDK_CONFIG"),
    Home(".config/gcloud", "GOOGLE_APPLICATION_CREDENTIALS"),
)
_CREDENTIALS = (
    *_OF_MODEL_CLOUDS,
    Home(".azure", "AZURE_CONFIG_DIR"),
    Home(".kube", "KUBECONFIG"),
    Home(".gnupg", "GNUPGHOME"),
    Home(".docker/config.json", "DOCKER_CONFIG", "config.json"),
    Home(".cargo/credentials.toml", "CARGO_HOME", "credentials.toml"),
    Home(".config/gh", "GH_CONFIG_DIR"),
    Home(".config/temporalio", "TEMPORAL_CONFIG_FILE"),
    *(Home(f".config/{name}", "XDG_CONFIG_HOME", name) for name in ("gh", "agentsup", "git/credentials", "doctl")),
    *(Home(path, "") for path in (".ssh", ".git-credentials", ".netrc", ".pypirc", ".oci", ".vault-token")),
    *(Home(path, "") for path in (".terraform.d/credentials.tfrc.json", ".password-store", ".local/share/keyrings")),
    Home("Library/Keychains", ""),
)
_SOCKETS = ("/run/postgresql", "/run/mysqld", "/run/redis", "/run/nscd", "/run/systemd/resolve")
# By the program that needs them, which cannot make them from inside.
_CACHES = {
    "sh": (Home(".cache", "XDG_CACHE_HOME"), Home(".cache", "UV_CACHE_DIR"), Home(".cache", "PIP_CACHE_DIR")),
    "sw_vers": (Home("Library/Caches", ""),),
    "npm": (Home(".npm", "npm_config_cache"),),
    "pnpm": (Home(".local/share/pnpm/store", "PNPM_HOME", "store"),),
    "yarn": (Home(".yarn/berry", "YARN_CACHE_FOLDER"),),
    "bun": (Home(".bun/install/cache", "BUN_INSTALL_CACHE_DIR"),),
    "cargo": (
        *(Home(f".cargo/{name}", "CARGO_HOME", name) for name in ("registry", "git")),
        Home(".cache", "CARGO_TARGET_DIR"),
    ),
    "go": (Home("go/pkg", "GOPATH", "pkg"), Home("go/pkg", "GOMODCACHE"), Home(".cache", "GOCACHE")),
    "mvn": (Home(".m2/repository", ""),),
    "java": (Home(".gradle", "GRADLE_USER_HOME"),),
    "dotnet": (Home(".nuget/packages", "NUGET_PACKAGES"),),
    "ccache": (Home(".cache", "CCACHE_DIR"),),
}
_USUAL_IN_THE_CACHE = ("pip", "uv", "go-build", "yarn", "node", "ccache", "pre-commit")
_CARGO_LOCKS = [
    Home(f".cargo/{name}", "CARGO_HOME", name) for name in (".package-cache", ".package-cache-mutate", ".global-cache")
]


def needs_our_sandbox(job: Job, target: Target) -> bool:
    """Whether the CLI itself runs in our sandbox, outside `wrap`."""
    return is_confined(job) and bool(harnesses.get(target.harness).data_folders)


def require_a_sandbox(job: Job, is_wrapped: bool) -> None:
    runs_agents_code = is_confined(job) and (job.verify or (job.setup and job.resume))
    if not runs_agents_code and (is_wrapped or not any(needs_our_sandbox(job, target) for target in targets(job))):
        return
    trial = sandbox.tried()
    if not trial.holds:
        problem = f"there is no sandbox on this system for the agent's code ({trial.complaint or 'it stops nothing'})"
        raise UsageError(problem, "pass --no-sandbox to run that with your own rights")


def for_checks(job: Job, state: Path, worktree: Worktree | None, commands: Sequence[str]) -> Sandbox:
    """In a worktree, the tracked files of the user's checkout are hidden too, or a check could test those instead."""
    from ..workspace import as_cloned, bases

    env = environment(job)
    own = [worktree.path, str(as_cloned.git_dir_of(worktree))] if worktree else [str(job.cwd)]
    writable = [*own, *_caches(job, env), *_SOCKETS]
    confined = _sandbox(job, writable, [*_places(job, [*_CREDENTIALS, *_logins()]), str(state)], [str(PYTHON_PATH)])
    if not worktree or not os.path.isdir(worktree.checkout):
        return confined
    words = [
        os.path.expanduser(word) for word in re.findall(r"""(?<=["'])/[^"']+|[~/][^\s"';&|)]*""", " ".join(commands))
    ]
    scripts = [
        path for path in map(os.path.realpath, words) if is_below(path, [worktree.checkout]) and os.path.isfile(path)
    ]
    others = [
        path for path in bases.not_tracked(Path(worktree.checkout), lambda: None) if not _meets(path, confined.hidden)
    ]
    readable = [*confined.readable, worktree.common_dir, *scripts, *others]
    return replace(confined, hidden=[*confined.hidden, worktree.checkout], readable=readable)


def for_cli(job: Job, target: Target, state: Path, worktree: Worktree | None) -> Sandbox:
    env = environment(job, target)
    harness = harnesses.get(target.harness)
    assert harness.home
    project = [worktree.path if worktree else str(job.cwd), os.path.join(str(job.cwd), other_directory(job) or "")]
    own = [str(folder.path(env, str(job.cwd))) for folder in harness.data_folders]
    settings = str(harness.home.path(env, str(job.cwd)))
    _make([*own, settings])
    uses_a_cloud = re.search("bedrock|vertex", settings_text(job, target))
    secret = [place for place in _CREDENTIALS if not uses_a_cloud or place not in _OF_MODEL_CLOUDS]
    hidden = [*_places(job, [*secret, *_logins(but=harness.name)]), str(state)]
    writable = own if job.access == "read" else [*own, *project, *_caches(job, env), *_SOCKETS]
    return _sandbox(job, writable, hidden, [*project, str(PYTHON_PATH)])


def _sandbox(job: Job, writable: Sequence[str], hidden: Sequence[str], readable: Sequence[str]) -> Sandbox:
    def real(paths: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(os.path.realpath, paths)))

    temporary = ["/tmp", environment(job).get("TMPDIR") or "/tmp"]
    return Sandbox(writable=real([*writable, *temporary, *job.writable]), hidden=real(hidden), readable=real(readable))


def _meets(path: str, others: Sequence[str]) -> bool:
    return is_below(path, others) or any(is_below(other, [path]) for other in others)


def _logins(but: str = "") -> list[Home]:
    others = [harness for harness in harnesses.every() if harness.name != but]
    return [place for harness in others for place in (harness.home, *harness.logins) if place]


def _places(job: Job, places: Sequence[Home]) -> Iterator[str]:
    """Where they usually are, and where a variable has moved them; for the job, for each named target, and for us."""
    for variables in (
        environment(job),
        *(environment(job, target_called(job, name)) for name in job.targets),
        os.environ,
    ):
        home = {"HOME": variables.get("HOME") or os.path.expanduser("~")}
        for place in places:
            yield from (str(place.path(each, "/")) for each in (home, {**variables, **home}))


def _caches(job: Job, env: Mapping[str, str]) -> list[str]:
    if not os.path.isabs(env.get("HOME", "")):
        return []
    present = [program for program in _CACHES if shutil.which(program, path=env.get("PATH"))]
    env = {name: value for name, value in env.items() if os.path.isabs(value)}  # A relative one is in the project.
    _make(str(cache.path(env, "/")) for program in present for cache in _CACHES[program])
    folders = {cache.path(env, "/") for caches in (*_CACHES.values(), _CARGO_LOCKS) for cache in caches}
    launched = {target.harness for target in targets(job)}
    code = [
        path
        for harness in harnesses.every()
        for path in (place.path(env, "/") for place in harness.cached_code)
        if os.path.exists(path) or (harness.name in launched and os.path.exists(os.path.dirname(path)))
    ]
    return [path for folder in sorted(folders) for path in _all_but(str(folder), list(map(str, code)))]


def _all_but(folder: str, excepted: Sequence[str]) -> list[str]:
    """A sandbox cannot except a part of a writable folder, so the other parts become writable one by one."""
    if folder not in map(os.path.dirname, excepted):
        return [folder]
    _make(os.path.join(folder, name) for name in _USUAL_IN_THE_CACHE)
    return [entry.path for entry in os.scandir(folder) if entry.path not in excepted and not entry.is_symlink()]


def _make(folders: Iterable[str]) -> None:
    for folder in folders:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
