"""The policy files that hold Gemini CLI to an access level, and to the commands of `--allow`.

An approval mode alone limits nothing, since the model can reach yolo through plan mode. A rule of the admin tier beats
all of the user's, so ours there only deny. What is allowed gets the lowest priority of the user's tier.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from ..errors import UsageError
from ..harness import AttemptRequest, Home, allowed_prefixes
from ..parsing.command_lines import Args

HOME = Home(".gemini", "GEMINI_CLI_HOME", below_variable=".gemini")

SYSTEM = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")
LINKED = r'"type"\s*:\s*"link"'  # An extension whose files are out of our sight.
_SHELL = "run_shell_command"
_NAMES_THE_SHELL = rf"""{_SHELL}|ShellTool|["']\*["']"""
_MOUNTS = "SANDBOX_MOUNTS"
_DENYING = "deny.toml"
_ALLOWING = "allow.toml"


def limits(request: AttemptRequest, native: Args) -> tuple[list[str], dict[str, str]]:
    """The flags, and the files that they name in the attempt's folder."""
    if request.access not in ("read", "edit"):
        return [], {}
    _check_admin_tier(request)
    prefixes = allowed_prefixes(request)
    if not prefixes:
        return _flag("--admin-policy", PurePath(__file__).with_name(f"{request.access}.toml")), {}
    _check_user_tier(request, native)
    flags = _flag("--admin-policy", PurePath(request.folder, _DENYING))
    if not native.has("--policy"):  # The flag replaces the user's folder. Of two equal rules, the first wins.
        flags += _flag("--policy", HOME.path(request.env, request.cwd) / "policies")
    flags += _flag("--policy", PurePath(request.folder, _ALLOWING))
    denying = [_rule(toolName=["enter_plan_mode", "exit_plan_mode"], decision="deny", priority=999)]
    for pattern in _other_commands(prefixes):
        denying.append(_rule(toolName=_SHELL, commandRegex=pattern, decision="deny", priority=999))
    allowing = _rule(toolName=_SHELL, commandPrefix=prefixes, decision="allow", priority=0)
    return flags, {_DENYING: "\n".join(denying), _ALLOWING: allowing}


def mounts(request: AttemptRequest, flags: Sequence[str]) -> dict[str, str]:
    """Gemini ignores a policy file that is missing, as ours would be in its container."""
    ours = [path for path in flags if path.endswith(".toml")]
    return {_MOUNTS: ",".join(filter(None, [request.env.get(_MOUNTS), *ours]))} if ours else {}


def _flag(name: str, path: PurePath) -> list[str]:
    if "," in str(path) or ":" in str(path):  # It would take it for two paths, and go on without either.
        raise UsageError(f"Gemini CLI cannot load a policy from {path}", "use a path without a comma or a colon")
    return [name, str(path)]


def _rule(**fields: object) -> str:
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in fields.items()]
    return "".join(["[[rule]]\n", *lines])


def _other_commands(prefixes: Sequence[str]) -> Iterator[str]:
    """Patterns for a command that leaves the prefixes at its first character, or at its second, and so on.

    Gemini's patterns cannot look ahead. They are matched against JSON, so a command ends with a quote.
    """
    starts = [prefix + end for prefix in prefixes for end in ' "']
    stems = {start[:length] for start in starts for length in range(len(start))}
    for stem in sorted(stems):
        if stem.startswith(tuple(starts)):  # Beside `git`, the prefix `git diff` adds nothing.
            continue
        following = {start[len(stem)] for start in starts if start.startswith(stem)}
        yield f"{re.escape(stem)}[^{re.escape(''.join(sorted(following)))}]"


def _check_admin_tier(request: AttemptRequest) -> None:
    """`--admin-policy` is ignored beside a system policy, and replaces the `adminPolicyPaths` of a settings file."""
    for path, text in request.files.items():
        is_system_policy = path.startswith(SYSTEM) and path.endswith(".toml")
        if is_system_policy or '"adminPolicyPaths"' in text:
            raise UsageError(
                f"Gemini CLI cannot enforce --access {request.access} beside the admin policy in {path}",
                "leave out --access, and that policy decides",
            )


def _check_user_tier(request: AttemptRequest, native: Args) -> None:
    """`--policy` replaces the `policyPaths` of a settings file, and beats the rules of an extension."""
    for path, text in request.files.items():
        if re.search(r'"policyPaths"\s*:\s*\[\s*[^\s\]]', text) and not native.has("--policy"):
            raise UsageError(
                f"Gemini CLI cannot enforce --allow beside the policyPaths in {path}",
                "give those paths as native arguments too: -- --policy PATH",
            )
        if re.search(_NAMES_THE_SHELL if path.endswith(".toml") else LINKED, text):
            raise UsageError(
                f"Gemini CLI cannot enforce --allow, since it would overrule the extension of {path}",
                "leave out --allow, or move that extension's rules to ~/.gemini/policies",
            )
