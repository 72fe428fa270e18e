"""What a name stands for: `last`, a run's id, the id of a batch's job, a part of a run's id, or a CLI's session."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from agentsup_harnesses.errors import UsageError

from ..events import AttemptEnded
from . import journal, runs
from .home import StoreError
from .runs import Run


class _Job(msgspec.Struct):
    """The part of a job's record that names it."""

    id: str | int
    run_id: str


def matching(home: Path, name: str, least_part: int = 1) -> list[Run]:
    """A job's id such as `7` would also be a part of some run's, so it comes first."""
    every = runs.every(home)
    if name == "last":
        return list(islice(filter(Run.begun, every), 1))
    found = [run for run in every if run.id == name] or [run for run in every if _is_of_job(run, name)]
    return found or [run for run in every if len(name) >= least_part and name in run.id]


def find(home: Path, name: str) -> Run:
    found = matching(home, name)
    if not found:
        raise UsageError(
            f"there is no run {name!r} in {home}", "`agentsup runs` lists them; a job has none until it begins"
        )
    if len(found) > 1 and _is_of_job(found[0], name):
        raise UsageError(f"{len(found)} runs are of a job {name!r}", f"name the run; the newest is {found[0].id}")
    if len(found) > 1:
        raise UsageError(f"{len(found)} runs match {name!r}", "`agentsup runs` lists them")
    return found[0]


def _is_of_job(run: Run, name: str) -> bool:
    its_id = job_id(run)
    return its_id is not None and str(its_id) == name


def job_id(run: Run) -> str | int | None:
    """None unless the run is the latest of a job whose batch still has its state."""
    link = run.job_link()
    with suppress(OSError, ValueError):
        job = msgspec.json.decode((run.home / "batches" / f"{link}.json").read_bytes(), type=_Job) if link else None
        if job and job.id != "" and runs.by_id(run.home, job.run_id).latest().id == run.id:
            return job.id
    return None


def owner_of(home: Path, harness: str, session: str) -> Run | None:
    """The newest run that has worked in the session."""
    for run in runs.every(home):
        with suppress(OSError, StoreError):
            if session.encode() not in (run.path / journal.FILE).read_bytes():
                continue
            attempts = [record.attempt for record in run.records() if isinstance(record, AttemptEnded)]
            if any((each.harness, each.session_id) == (harness, session) for each in attempts):
                return run
    return None
