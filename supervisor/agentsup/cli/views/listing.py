"""Stored runs, a line for each."""

from collections.abc import Sequence
from typing import Any

from agentsup_harnesses.parsing.cuts import start_of

from ...batch.state import job_id
from ...events import AttemptStarted, RunEnded
from ...store.home import StoreError
from ...store.runs import Run
from . import terminal

Listed = dict[str, Any]  # As `runs --json` prints it.
_HEADINGS = ("RUN", "STATUS", "HARNESS")
_LEAST_TASK = 8
_PROMPT_LISTED = 200


def listed(run: Run) -> Listed:
    try:
        status = run.status()
        start = run.start()
        records = run.records()
    except StoreError as error:
        if run.owner():  # It has only just been created.
            return {"run_id": run.id, "status": "running"}
        terminal.warn(str(error))
        return {"run_id": run.id, "status": "unreadable"}
    failure = records[-1].result.failure if isinstance(records[-1], RunEnded) else None
    return {
        "run_id": run.id,
        "status": status,
        "harness": start.job.harness,
        "started_at": start.at,
        "cwd": start.job.cwd,
        "attempts": sum(isinstance(record, AttemptStarted) for record in records),
        "failure_class": failure.class_ if failure else None,
        "prompt": start.job.prompt[:_PROMPT_LISTED],
        "job_id": job_id(run),
    }


def print_runs(runs: Sequence[Listed]) -> None:
    """The task gets whatever room is left."""
    from rich.text import Text

    rows = [(terminal.inert(run["run_id"]), _status(run), run.get("harness", "-")) for run in runs]
    used = sum(max(map(len, column)) + 2 for column in zip(_HEADINGS, *rows, strict=True))
    table = [(*_HEADINGS, "TASK")]
    for row, run in zip(rows, runs, strict=True):
        task = Text(terminal.one_line(_task(run), 160))
        task.truncate(max(terminal.width() - used, _LEAST_TASK), overflow="ellipsis")  # By cells, not by characters.
        table.append((*row, task.plain))
    terminal.table(*table)


def _status(run: Listed) -> str:
    return f"failed: {run['failure_class']}" if run.get("failure_class") else str(run["status"])


def _task(run: Listed) -> str:
    prompt = start_of(run.get("prompt", "-"), _PROMPT_LISTED - 1)  # It may have been cut in a secret.
    return prompt if run.get("job_id") is None else f"[{run['job_id']}] {prompt}"
