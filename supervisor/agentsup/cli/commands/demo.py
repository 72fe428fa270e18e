"""`demo`: a simulated evening and its morning, for a first look."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from argparse import ArgumentParser, Namespace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError

from ...testing import Crash, Reply, Request, Say, Shell, Stage, Steps
from ..views import terminal

_STEPS = Steps(3)
_CHECK = "printf 'step-%s\\n' 1 2 3 | cmp - steps.log\n"
_JOBS = (
    {"id": "steps", "prompt": _STEPS.task, "verify": "sh check.sh"},
    {"id": "licence", "prompt": "Add a licence.", "verify": "test -s LICENCE"},
)
_ANSWER = "MIT, please"


def demo_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--harness", default="codex", help="whose dialect to simulate (default: codex)")


def demo_command(args: Namespace) -> int:
    """Watch a simulated night's batch and its morning: a crash, a question, the checks, and a landing.

    It needs no key, no network and no Node, and works in a temporary directory.

    examples:
      agentsup demo
      agentsup demo --harness claude
    """
    harness = harnesses.get(args.harness)
    with Stage(_Model()) as stage:
        git = shutil.which("git") or shutil.which("git", path=stage.env["PATH"])
        if not git:
            raise UsageError("the demo needs git", "install git, or put it on PATH")
        stage.env["PATH"] += os.pathsep + os.path.dirname(git)
        stage.env["PYTHONPATH"] = os.pathsep.join(sys.path)
        (stage.project / "check.sh").write_text(_CHECK)
        (stage.project / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in _JOBS))
        author = ["-c", "user.name=agentsup", "-c", "user.email=agentsup@localhost"]
        for words in (["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "Begin"]):
            subprocess.run([git, *words], cwd=stage.project, env=stage.env, capture_output=True, check=True)

        terminal.out(f"The evening. A simulated {harness.title} has two jobs. In one it gets SIGKILL after")
        terminal.out("two of three steps, and the check passes only if each step ran exactly once.")
        _type(stage, "batch", "jobs.jsonl", "--harness", harness.name, "--access", "edit", "--worktree", "-j1")
        terminal.out("\nThe morning. One job has a question.")
        _type(stage, "resume", "licence", _ANSWER)
        status = _type(stage, "land", "--batch", "jobs.jsonl")
    terminal.out("\nThe CLI, the model and its tokens were simulated. With a real CLI:\n")
    terminal.out(f'  agentsup run {harness.name} "Fix it" --access edit --verify "make test" --worktree')
    return status


def _type(stage: Stage, *words: str) -> int:
    terminal.out(f"\n$ {shlex.join(['agentsup', *words])}")
    argv = [sys.executable, "-m", "agentsup", *words]
    return subprocess.run(argv, cwd=stage.project, env=stage.env, stdin=subprocess.DEVNULL).returncode


class _Model:
    def __init__(self) -> None:
        self._faults = [Crash()]

    def __call__(self, request: Request) -> Reply:
        heard = "\n".join(request.messages)
        if _STEPS.task in heard:
            return self._faults.pop() if self._faults and _STEPS.next_step(request) == 3 else _STEPS(request)
        if _ANSWER not in heard:
            return Say("Which licence do you want?", "question")
        return Say("I have added the MIT licence.") if request.calls else Shell("echo MIT > LICENCE")
