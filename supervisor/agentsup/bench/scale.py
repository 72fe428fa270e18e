"""The batch benchmark: many simulated jobs, some of which crash, in a batch that is killed twice."""

import json
import random
import resource
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from msgspec import Struct

import agentsup_harnesses as harnesses

from ..testing import Crash, Reply, Request, Stage, Steps
from . import Figure, judged


class Tally(Struct, frozen=True):
    unfinished: int
    run_again: int  # Jobs that asked the model for more after the batch had reported them.
    repeated_steps: int
    orphans: int
    cpu_each: float


def play(jobs: int, at_once: int, seed: int, crash_rate: float = 0.1) -> Tally:
    steps = Steps(2)
    asked = Counter[int]()
    asked_when_reported: dict[int, int] = {}
    to_crash = set(random.Random(seed).sample(range(jobs), round(jobs * crash_rate)))

    def model(request: Request) -> Reply:
        number = int(request.messages[-1].partition("Job ")[2].partition(":")[0])
        asked[number] += 1
        if number in to_crash and steps.next_step(request) == 2:
            to_crash.remove(number)
            return Crash()
        return steps(request)

    with Stage(model) as stage:
        path = _write_jobs(stage, jobs, steps.task)
        argv = [sys.executable, "-m", "agentsup", "batch", str(path), f"-j{at_once}", "--json", "-q", "--stagger=0"]
        cpu_before = _cpu_of_children()
        for kill_at in (jobs // 3, 2 * jobs // 3, None):
            with subprocess.Popen(argv, env=stage.env, stdout=subprocess.PIPE) as batch:
                for result in map(json.loads, batch.stdout or ()):
                    if result["status"] == "succeeded":
                        asked_when_reported.setdefault(result["id"], asked[result["id"]])
                    if kill_at and len(asked_when_reported) >= kill_at:
                        batch.kill()
                        break
        cpu = _cpu_of_children() - cpu_before
        counts = [steps.counts(stage.project / str(number)) for number in range(jobs)]
        return Tally(
            unfinished=sum(number not in asked_when_reported or not all(counts[number]) for number in range(jobs)),
            run_again=sum(asked[number] != then for number, then in asked_when_reported.items()),
            repeated_steps=sum(max(count - 1, 0) for job in counts for count in job),
            orphans=len(stage.processes()),
            cpu_each=cpu / jobs,
        )


def _write_jobs(stage: Stage, jobs: int, task: str) -> Path:
    """Each has a directory of its own, and the harnesses take turns."""
    path = stage.root / "jobs.jsonl"
    with path.open("w") as file:
        for number, harness in zip(range(jobs), cycle(harnesses.REGISTRY)):
            cwd = stage.project / str(number)
            cwd.mkdir()
            line = {"id": number, "harness": harness, "prompt": f"Job {number}: {task}", "cwd": str(cwd)}
            print(json.dumps(line), file=file)
    return path


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def figures(seed: int) -> Iterator[Figure]:
    costs = []
    for jobs in (100, 1000):
        tally = play(jobs, 50, seed)
        what = f"{jobs:,} jobs at -j 50"
        yield judged(f"{what}: unfinished", tally.unfinished, "jobs", under=1)
        yield judged(f"{what}: finished and run again", tally.run_again, "jobs", under=1)
        yield judged(f"{what}: left behind", tally.orphans, "processes", under=1)
        yield judged(f"{what}: run twice", tally.repeated_steps, "steps")
        yield judged(f"{what}: CPU for each, the CLI included", tally.cpu_each * 1000, "ms")
        costs.append(tally.cpu_each)
    yield judged("cost of a job at 1,000 / at 100", costs[1] / costs[0], "×", under=1.25)
