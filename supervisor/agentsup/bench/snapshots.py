"""The snapshot benchmark: what it costs to know a run's changes, against `git status` in the same repository."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from agentsup_harnesses.errors import Error

from ..history.files import Files
from ..history.records import Snapshotted
from ..workspace import changes, snapshots
from . import Figure, judged

T = TypeVar("T")
_FILES_IN_A_FOLDER = 25


def figures(rounds: int, files: int = 50_000) -> Iterator[Figure]:
    """The steps take turns, and each ratio is the median over rounds: noise hits a round alike."""
    with tempfile.TemporaryDirectory(prefix="agentsup-") as folder:
        root = Path(folder, "project")
        _build(root, files)
        measured = [_round(root, Path(folder, "state"), number) for number in range(rounds)]
    for step in measured[0]:
        yield judged(f"{files:,} files: {step}", statistics.median(times[step] for times in measured) * 1000, "ms")
    for step in ("first snapshot", "later snapshot"):
        ratio = statistics.median(times[step] / times["git status"] for times in measured)
        yield judged(f"{files:,} files: {step} / git status", ratio, "×", under=2)


def _git(root: Path, *args: str) -> None:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *args], cwd=root, env=env, check=True, capture_output=True)


def _source(root: Path, number: int) -> Path:
    module = number // _FILES_IN_A_FOLDER
    return root / f"package_{module // 40}/module_{module % 40}/file_{number}.py"


def _build(root: Path, files: int) -> None:
    for number in range(files):
        path = _source(root, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 20)
    _git(root, "init")
    _git(root, "add", "--all")
    _git(root, "commit", "--quiet", "--message", "Start")
    time.sleep(1)  # Git reads again every file that is no older than the index, to the second.
    _git(root, "status")


def _round(root: Path, home: Path, number: int) -> dict[str, float]:
    """Seconds for each step of a run that edits three files and adds one."""
    times = {}

    def timed(step: str, function: Callable[[], T]) -> T:
        began = time.perf_counter()
        result = function()
        times[step] = time.perf_counter() - began
        return result

    run = home / f"run-{number}"
    before = timed("first snapshot", lambda: snapshots.first(root, run, home, lambda: None))
    if not before:
        raise Error(f"cannot take a snapshot of {root}")
    for path in (_source(root, 0), _source(root, 1), _source(root, 2), root / f"new_{number}.py"):
        path.write_text(f"round = {number}\n")
    timed("git status", lambda: _git(root, "status"))
    after = timed("later snapshot", lambda: snapshots.again(Files([Snapshotted(before)]), run, home, lambda: None))
    found = timed("list and patch", lambda: changes.record(after, run, lambda: None))
    if len(found.files) != 4:
        raise Error(f"the snapshots show {found.summary()}, where 4 files changed")
    return times
