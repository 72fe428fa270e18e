"""`demo`: a simulated run, for a first look."""

import shutil
import subprocess
from argparse import ArgumentParser, Namespace

import agentsup_harnesses as harnesses

from ...engine.admission import admit
from ...options import Policy
from ...store.runs import OwnedRun
from ...testing import Crash, Reply, Request, Stage, Steps
from ..driver import OutputFormat, drive
from ..views import terminal

_CHECK = "printf 'step-%s\\n' 1 2 3 | cmp - steps.log\n"


def demo_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--harness", default="codex", help="whose dialect to simulate (default: codex)")


def demo_command(args: Namespace) -> int:
    """Watch a simulated CLI be killed halfway through a task, and the task be finished, checked and put on a branch.

    It needs no key, no network and no Node, and works in a temporary directory.

    examples:
      agentsup demo
      agentsup demo --harness claude
    """
    harness = harnesses.get(args.harness)
    git = shutil.which("git")
    policy = Policy(max_cost=1 if harness.session_log else None)  # Under a cap, a run works out its own cost.
    steps = Steps(3)
    faults = [Crash()]

    def model(request: Request) -> Reply:
        return faults.pop() if faults and steps.next_step(request) == 3 else steps(request)

    terminal.out(f"A simulated {harness.title} has three steps to do, and gets SIGKILL after two.")
    terminal.out("The check passes only if each step ran exactly once.")
    if not git:
        terminal.out("There is no git on PATH, so there will be no branch and no list of changes.")
    terminal.out()
    with Stage(model) as stage:
        (stage.project / "check.sh").write_text(_CHECK)
        if git:
            _commit_the_project(git, stage)
        place = {"worktree": True} if git else {"unprotect": ["."]}  # It takes git to guard the check's own files.
        job = admit(stage.job(harness.name, steps.task, verify=["sh check.sh"], **place), policy)
        with OwnedRun.create(stage.state) as run:
            status = drive(run, job, policy, OutputFormat(verbose=True))
    terminal.out("\nThe CLI, the model and its tokens were simulated. With a real CLI:\n")
    terminal.out(f'  agentsup run {harness.name} "Fix it" --access edit --verify "make test" --worktree')
    return status


def _commit_the_project(git: str, stage: Stage) -> None:
    author = ["-c", "user.name=agentsup", "-c", "user.email=agentsup@localhost"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Begin"]):
        subprocess.run([git, *words], cwd=stage.project, env=stage.env, capture_output=True, check=True)
