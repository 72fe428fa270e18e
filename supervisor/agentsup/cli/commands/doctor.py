"""`doctor`: what is installed here, and what holds."""

import os
import platform
import re
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory

import trio

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.harness import Harness

from ... import __version__
from ...engine import confinement
from ...options import Job
from ...process import commands, sandbox, tree
from ...store import home
from ...workspace import storable
from ..views import terminal

# Orphans a process in a session of its own, without our marker: only a subreaper can still find it.
_ESCAPE = "env -i setsid sleep 2 >/dev/null 2>&1 & echo $!"


def doctor_flags(parser: ArgumentParser) -> None:
    live = "try agentsup's promises on these installed CLIs, or on all, with a scripted model"
    parser.add_argument("--live", nargs="*", metavar="HARNESS", help=live)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def doctor_command(args: Namespace) -> int:
    """Show which CLIs are found, their versions, and how well this system contains them. No tokens are spent.

    With --live, run them too, in a scratch home and against a scripted API: no key, no login and no spend.
    It exits 1 if a promise does not hold.

    examples:
      agentsup doctor
      agentsup doctor --live codex claude
    """
    if args.live is not None:
        return _live([harnesses.get(name) for name in args.live], args.json)
    clis, contained = trio.run(_examine)
    state = home.default()
    named = bytes(state).decode(errors="backslashreplace")
    existing = next(folder for folder in (state, *state.parents) if os.path.exists(folder))
    writable = existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)
    containment = "full" if contained else "best_effort"
    trial = sandbox.tried()
    exposed = confinement.for_checks(Job("", "", cwd="/tmp"), state, None, ()).exposed() if trial.holds else []
    confined = {"holds": trial.holds, "stops": trial.stops, "exposed": list(map(storable, exposed))}
    if args.json:
        terminal.out_json(
            {"clis": clis, "containment": containment, "sandbox": confined, "home": named, "writable": writable}
        )
        return int(not writable)
    for cli in clis:
        _print(cli)
    how = "a daemon that tried to escape was ended" if contained else "a daemon that clears its environment can escape"
    terminal.out(f"\ncontainment: {containment.replace('_', ' ')} ({how})")
    terminal.out(f"sandbox: {_about(trial)}")
    if exposed:
        terminal.out("  These are not hidden, since they lie in a folder that checks may write to:")
    for path in exposed:
        terminal.out(terminal.inert(f"  {storable(path)}"))
    terminal.out(f"state: {named}" + ("" if writable else " is not writable; set AGENTSUP_HOME"))
    return int(not writable)


def _live(named: Sequence[Harness], as_json: bool) -> int:
    from ...testing import promises

    found = {harness.name: shutil.which(harness.programs[0]) for harness in named or harnesses.every()}
    installed = {name: os.path.abspath(path) for name, path in found.items() if path}
    if not installed or (named and len(installed) < len(found)):
        missing = ", ".join(name for name in found if name not in installed)
        raise UsageError(f"these are not installed: {missing}", "`agentsup doctor` says how to install them")
    findings = []
    for name, program in installed.items():
        terminal.err(f"agentsup: trying {name}")
        findings += promises.tried_on(name, program)
    with TemporaryDirectory(prefix="agentsup-") as scratch:
        env = {"HOME": scratch, "PATH": os.environ.get("PATH", os.defpath), **promises.NO_WAY_OUT}
        tried = {each.harness for each in findings if each.holds is not None}
        versions = dict.fromkeys(installed) | {
            name: trio.run(_version_of, [*promises.isolation(), installed[name]], env) for name in tried
        }
    system = f"agentsup {__version__}, Python {platform.python_version()}, {platform.platform()}"
    if as_json:
        terminal.out_json({"system": system, "versions": versions, "promises": findings})
    else:
        terminal.out(system)
        verdicts = {True: "holds", False: "FAILS", None: "skipped"}
        rows = [(each.harness, versions[each.harness] or "-", each.promise, verdicts[each.holds]) for each in findings]
        heading, *lines = terminal.table(("CLI", "VERSION", "PROMISE", "RESULT"), *rows)
        terminal.out(heading)
        for line, each in zip(lines, findings, strict=True):
            terminal.out(line)
            terminal.out_indented(terminal.one_line(each.detail, 400))
    return int(any(each.holds is False for each in findings))


def _about(trial: sandbox.SandboxTrial) -> str:
    if not trial.holds:
        return f"none, so checks need --no-sandbox ({terminal.one_line(trial.complaint)})"
    signals = "and signals" if "signals" in trial.stops else "but not signals"
    return f"it stops writes outside the job and reads of logins, {signals}"


async def _examine() -> tuple[list[dict[str, str | None]], bool]:
    clis = [await _cli(harness) for harness in harnesses.every()]
    if not shutil.which("setsid") or not os.path.exists("/proc/self"):
        return clis, False
    daemon = await _output_of(["/bin/sh", "-c", _ESCAPE])
    return clis, not os.path.exists(f"/proc/{daemon.strip()}")


async def _output_of(argv: list[str], env: Mapping[str, str] = os.environ) -> str:
    return await commands.ask(tree.Command(argv=argv, cwd="/", env=env, time_limit=30)) or ""


async def _version_of(program: list[str], env: Mapping[str, str] = os.environ) -> str | None:
    found = re.search(r"\d+\.\d+[\w.-]*", await _output_of([*program, "--version"], env))
    return found[0].rstrip(".") if found else None


async def _cli(harness: Harness) -> dict[str, str | None]:
    path = shutil.which(harness.programs[0])
    version = await _version_of([os.path.abspath(path)]) if path else None
    note = _note(harness, path, version)
    tested = version if version in harness.also_tested.values() else harness.tested
    return {"harness": harness.name, "path": path, "version": version, "tested": tested, "note": note}


def _note(harness: Harness, path: str | None, version: str | None) -> str:
    if not path:
        return f"not found; npm install -g {harness.package}" if harness.package else "not found"
    if not version:
        return "it did not answer --version"
    if not harness.tested:
        return "never tested against the real binary"
    return "ok" if version in (harness.tested, *harness.also_tested.values()) else "not the tested version"


def _print(cli: dict[str, str | None]) -> None:
    """A path can be long, so it gets a line of its own."""
    text = f"{cli['version']}: {cli['note']}" if cli["version"] else str(cli["note"])
    if cli["version"] and cli["tested"] not in (None, cli["version"]):
        text += f", which is {cli['tested']}"
    terminal.out(f"{cli['harness']:<10}{text}")
    if cli["path"]:
        terminal.out(f"{'':<10}{terminal.inert(cli['path'])}")
