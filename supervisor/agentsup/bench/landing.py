"""The landing benchmark: `agentsup land`, beside a shell loop that merges and checks the same branches one by one."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from ..testing import Reply, Request, Say, Shell, Stage
from . import Figure, judged

CHECK_SECONDS = 1
# It is quick while the branches are made. With the second marker, two jobs fail together.
_CHECK = """echo >> "$TMPDIR/checks"
[ -e "$TMPDIR/landing" ] || exit 0
sleep {seconds}
! {{ [ -e "$TMPDIR/one-is-bad" ] && [ -e 0.txt ] && [ -e {bad}.txt ]; }}
"""
_ONE_BY_ONE = """for branch in "$@"; do
  git merge -q --no-ff --no-edit "$branch" && { sh check.sh || git reset -q --hard HEAD^; }
done"""


def figures(sizes: Sequence[int] = (20, 200), seconds: float = CHECK_SECONDS) -> Iterator[Figure]:
    for size in sizes:
        with Stage(_model) as stage:
            repository = _Repository(stage, size, seconds)
            for bad in (0, 1):
                what = f"{size} branches, {bad} bad"
                most = None if bad and size != 20 else 11 if bad else 2
                for name, argv, under in (("land", repository.land, most), ("one by one", repository.loop, None)):
                    checks, took, landed = repository.measure(argv, bad)
                    yield judged(f"{what}, {name}: checks", checks, "runs", under=under)
                    yield judged(f"{what}, {name}: time", took, "s")
                    yield judged(f"{what}, {name}: wrongly left out or in", abs(size - bad - landed), "jobs", under=1)


def _model(request: Request) -> Reply:
    return Say("Done.") if request.calls else Shell(f"echo made > {request.messages[0].split()[1]}")


class _Repository:
    """It has a verified branch for each job."""

    def __init__(self, stage: Stage, size: int, seconds: float) -> None:
        self._stage = stage
        (stage.home / ".gitconfig").write_text("[user]\nname = agentsup\nemail = agentsup@localhost\n")
        (stage.project / "check.sh").write_text(_CHECK.format(seconds=seconds, bad=size * 2 // 3))
        self._run("sh", "-c", "git init -q && git add . && git commit -qm Begin")
        jobs = stage.root / "jobs.jsonl"
        jobs.write_text("".join(json.dumps({"id": n, "prompt": f"Write {n}.txt"}) + "\n" for n in range(size)))
        agentsup = (sys.executable, "-m", "agentsup")
        flags = ("--harness=codex", "--worktree", "--verify=sh check.sh", "--json", "-q")
        results = sorted(map(json.loads, self._run(*agentsup, "batch", str(jobs), *flags).splitlines()), key=_id_of)
        self.land = (*agentsup, "land", "--batch", str(jobs), "--no-repair")
        self.loop = ("sh", "-c", _ONE_BY_ONE, "sh", *(result["changes"]["branch"] for result in results))
        shutil.copytree(stage.project, stage.root / "evening")
        (stage.root / "tmp/landing").touch()

    def measure(self, argv: Sequence[str], bad: int) -> tuple[int, float, int]:
        """The runs of the check, the seconds, and the jobs that have landed."""
        stage = self._stage
        shutil.rmtree(stage.project)
        shutil.copytree(stage.root / "evening", stage.project)
        (stage.root / "tmp/checks").write_text("")
        if bad:
            (stage.root / "tmp/one-is-bad").touch()
        began = time.monotonic()
        self._run(*argv)
        took = time.monotonic() - began
        return len((stage.root / "tmp/checks").read_text()), took, len(list(stage.project.glob("*.txt")))

    def _run(self, *argv: str) -> str:
        stage = self._stage
        return subprocess.run(argv, cwd=stage.project, env=stage.env, capture_output=True, text=True).stdout


def _id_of(result: dict[str, int]) -> int:
    return result["id"]
