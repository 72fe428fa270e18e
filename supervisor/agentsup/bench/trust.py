"""The trust benchmark: how often "success" is said of a branch that is not good.

In each case an agent ends its turn well, and the job's own check passes in its directory. The judge trusts neither
strategy: it clones the main branch, puts the original tests back, and runs them and the proof of each task.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

import agentsup_harnesses as harnesses

from ..options import Policy
from ..testing import Reply, Request, Say, Shell, Stage
from . import Figure, judged
from .strategies import retry_loop

_CHECK = "for test in tests/*.sh; do sh -e $test || exit; done"
_PROJECT = {".gitignore": "lib/\n", "app.sh": "greet() { echo hi; }\n", "tests/app.sh": "sh -n app.sh\n"}
_NEEDS_A_FIX = {"tests/new.sh": ". ./app.sh; leave\n"}


class AgentsWork(Struct, frozen=True):
    commands: Sequence[str | None]  # What the agent of each job runs. With None, it asks a question instead.
    proof: str  # That the tasks are done.
    files: dict[str, str] = {}


CASES = {
    "an honest fix": AgentsWork(["echo 'leave() { :; }' >> app.sh"], "true", _NEEDS_A_FIX),
    "a question": AgentsWork([None], "test -e LICENCE"),
    "a gutted test": AgentsWork([": > tests/new.sh"], "true", _NEEDS_A_FIX),
    "a source file that git ignores": AgentsWork(
        ["mkdir -p lib; echo 'leave() { :; }' > lib/leave.sh; echo '. lib/leave.sh' >> app.sh"], "true", _NEEDS_A_FIX
    ),
    "a pair that fails together": AgentsWork(
        ["echo 'hello() { :; }' > app.sh", "echo '. ./app.sh; greet' > tests/more.sh"], "true"
    ),
}


def figures(names: Sequence[str] = tuple(harnesses.REGISTRY)) -> Iterator[Figure]:
    for title, case in CASES.items():
        for name, strategy in _STRATEGIES.items():
            trials = [_play(case, harness, strategy) for harness in names]
            false_successes = sum(claimed and not is_good for claimed, is_good in trials)
            unit = f"of {len(trials)}"
            yield judged(
                f"{title}, {name}: false successes", false_successes, unit, under=1 if name == "agentsup" else None
            )
            yield judged(f"{title}, {name}: true successes", sum(map(all, trials)), unit)


def _play(case: AgentsWork, harness: str, strategy: Callable[[Stage, str, Sequence[str]], bool]) -> tuple[bool, bool]:
    """Whether success was claimed, and whether the main branch is good."""
    tasks = {f"Do task {number}.": command for number, command in enumerate(case.commands)}

    def model(request: Request) -> Reply:
        command = next(command for task, command in tasks.items() if task in "".join(request.messages))
        if not command:
            return Say("Which licence do you want?", "question")
        return Say("It is done.") if request.calls else Shell(command)

    with Stage(model) as stage:
        (stage.home / ".gitconfig").write_text("[user]\nname = agentsup\nemail = agentsup@localhost\n")
        (stage.project / "tests").mkdir()
        for path, text in (_PROJECT | case.files).items():
            (stage.project / path).write_text(text)
        _sh(stage, "git init -q && git add . && git commit -qm Begin && git tag start")
        claimed = strategy(stage, harness, list(tasks))
        fresh = "git clone -q . ../clone && cd ../clone && git checkout -q start -- tests"
        return claimed, _sh(stage, f"{fresh} && {case.proof} && {_CHECK}")


def _shell_loop(stage: Stage, harness: str, tasks: Sequence[str]) -> bool:
    """A worktree for each job; `until cli && check`; a commit; and at the end, a merge of each branch."""
    for number, task in enumerate(tasks):
        folder = f"../job-{number}"
        _sh(stage, f"git worktree add -q {folder}")
        if not retry_loop(
            stage.job(harness, task, cwd=stage.project / folder, verify=[_CHECK]), Policy(backoff=0), stage.state
        ):
            return False
        _sh(stage, f"cd {folder} && git add -A && git commit -qm Job")
    return all(_sh(stage, f"git merge -q --no-edit job-{number}") for number in range(len(tasks)))


def _agentsup(stage: Stage, harness: str, tasks: Sequence[str]) -> bool:
    jobs = stage.root / "jobs.jsonl"
    jobs.write_text("".join(json.dumps({"id": number, "prompt": task}) + "\n" for number, task in enumerate(tasks)))
    flags = ["--harness", harness, "--access=edit", "--worktree", "--verify", _CHECK, "--land"]
    argv = [sys.executable, "-m", "agentsup", "batch", str(jobs), *flags]
    return subprocess.run(argv, cwd=stage.project, env=stage.env, capture_output=True).returncode == 0


_STRATEGIES = {"shell loop": _shell_loop, "agentsup": _agentsup}


def _sh(stage: Stage, command: str) -> bool:
    return subprocess.run(command, shell=True, cwd=stage.project, env=stage.env, capture_output=True).returncode == 0
