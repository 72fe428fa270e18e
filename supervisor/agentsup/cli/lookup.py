"""Which run a RUN on the command line means."""

from agentsup_harnesses.errors import UsageError

from ..batch.state import job_id
from ..store import home, runs


def find_run(name: str) -> runs.Run:
    """A job's id comes before a part of a run's id, which a job such as `7` would also be."""
    state = home.default()
    every = runs.every(state)
    if name == "last" or any(run.id == name for run in every):
        return runs.find(state, name)
    of_job = [run for run in every if _is_of_job(run, name)]
    if len(of_job) > 1:
        raise UsageError(f"{len(of_job)} runs are of a job {name!r}", f"name the run; the newest is {of_job[0].id}")
    return of_job[0] if of_job else runs.find(state, name)


def _is_of_job(run: runs.Run, name: str) -> bool:
    found = job_id(run)
    return found is not None and str(found) == name
