"""Which keys each child of a run gets, and which account a CLI is using. All of this blocks.

A check runs the agent's code, so it gets no key. A CLI can be talked into printing its environment, so it does not get
the key of another vendor that the run or its batch may launch.
"""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from string import Template

from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.harness import AttemptRequest
from agentsup_harnesses.keys import EVERY_PROVIDERS

from ..job import Target, args_for, is_confined, targets
from ..options import Job
from .machine import environment, own_variables, read_files

_TOKENS = (
    r"(GH|GITHUB)_(ENTERPRISE_|PERSONAL_ACCESS_)?TOKEN|GH_PAT|ACTIONS_(RUNTIME|ID_TOKEN_REQUEST)_TOKEN|TEMPORAL_API_KEY"
)
_CLOUD_VARIABLES = (
    r"SSH_AUTH_SOCK|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_\w+)|(AZURE|ARM)_CLIENT_SECRET"
    r"|CLOUDSDK_AUTH_ACCESS_TOKEN|GOOGLE_CREDENTIALS"
)
_SCRATCH_IN_HOME = ("SPAWN_WRAP_SHIM_ROOT",)  # Without this, nyc 14 makes a temporary folder in the home directory.
_NAMES_A_KEY = r"(KEY|KEY_ID|TOKEN|TOKEN_BEDROCK|SECRET|PASSWORD|HEADERS)$"
_NO_KEYS = ("HOME", "USER", "LOGNAME", "PATH", "PWD", "TMPDIR")  # As in the path of a key's file.
_OF_AN_ACCOUNT = r"\w+_BASE_URL|\w+_USE_(BEDROCK|VERTEX|VERTEXAI|FOUNDRY)|AWS_PROFILE|GOOGLE_CLOUD_PROJECT"


def account_of(job: Job, target: Target) -> str:
    """A name for the folders, keys and server that a CLI logs in with. It is too short to give a key away."""
    harness = harnesses.get(target.harness)
    env = environment(job, target)
    keys = _keys_of(job, target)
    variables = sorted(
        (name, value) for name, value in env.items() if name in keys or re.fullmatch(_OF_AN_ACCOUNT, name)
    )
    folders = [str(place.path(env, "/")) for place in (harness.home, *harness.logins) if place]
    return sha256(ascii([folders, variables]).encode()).hexdigest()[:8]


def environment_of_checks(job: Job) -> dict[str, str]:
    every = [*targets(job), *(Target(harness.name) for harness in harnesses.every())]
    keys = EVERY_PROVIDERS.union(_keys_of_named_targets(job), *(_keys_of(job, target) for target in every))
    withheld = f"{_TOKENS}|{_CLOUD_VARIABLES}" if is_confined(job) else _TOKENS
    env = _without(job, None, [name for name in environment(job) if name in keys or re.fullmatch(withheld, name)])
    return dict.fromkeys(_SCRATCH_IN_HOME if is_confined(job) else (), env.get("TMPDIR") or "/tmp") | env


def environment_of_cli(job: Job, target: Target, neighbours: Sequence[str]) -> dict[str, str]:
    """Without the keys of the other CLIs that the run or its batch may launch, unless it is set up to use them."""
    others = [each for each in (*targets(job), *map(Target, neighbours)) if each.harness != target.harness]
    keys = {name for other in others for name in _keys_of(job, other) if name in environment(job)}
    keys = keys.union(_keys_of_named_targets(job)).difference(own_variables(job, target.name) if target.name else ())
    if keys:
        settings = settings_text(job, target)
        keys = {name for name in keys - _keys_of(job, target) if not re.search(rf"\b{name}\b", settings)}
    return _without(job, target, keys)


def _keys_of_named_targets(job: Job) -> list[str]:
    """The variables from which the named targets take their keys."""
    written = [pair for named in job.targets.values() for pair in (named.env or {}).items()]
    return [
        source
        for name, value in written
        if re.search(_NAMES_A_KEY, name)
        for source in Template(value).get_identifiers()
        if source not in _NO_KEYS
    ]


def _without(job: Job, target: Target | None, names: Iterable[str]) -> dict[str, str]:
    withheld = set(names) - set(job.pass_env)
    return {name: value for name, value in environment(job, target).items() if name not in withheld}


def _keys_of(job: Job, target: Target) -> set[str]:
    return set(harnesses.get(target.harness).keys(_with_settings(job, target)))


def settings_text(job: Job, target: Target) -> str:
    asked = _with_settings(job, target)
    return "\n".join([target.model or "", *asked.args, *asked.files.values()])


def _with_settings(job: Job, target: Target) -> AttemptRequest:
    """A safer invocation reads the most of them."""
    cwd = str(job.cwd)
    asked = AttemptRequest(
        model=target.model, args=args_for(job, target), safer=True, cwd=cwd, env=environment(job, target)
    )
    return replace(asked, files=read_files(harnesses.get(target.harness).config_files(asked)))
