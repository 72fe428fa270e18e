"""What a batch does with a job, wherever it runs."""

from datetime import UTC, datetime

import pytest

from agentsup import Attempt, Job, Policy, Result, UsageError
from agentsup.batch.jobs import BatchEntry
from agentsup.batch.plan import KeptOptions, Past, plan

NOW = datetime.now(UTC)
ATTEMPT = Attempt(number=1, rung="initial", harness="codex", started_at=NOW, ended_at=NOW)
BEGAN_WITH = KeptOptions(Job("codex", "", cwd="/old", access="read", model="old"), Policy())


def entry(*given):
    return BatchEntry("a", "key", Job("codex", "Go.", cwd="/new", access="edit", model="new"), Policy(), given=given)


def ended(status, attempts=(ATTEMPT,)):
    result = Result(run_id="r", status=status, harness="codex", attempts=attempts)
    return Past(result=result, options=BEGAN_WITH, has_run=True)


@pytest.mark.parametrize(
    ("past", "retry_failed", "action"),
    [
        (None, False, "start"),
        (Past(options=BEGAN_WITH, has_run=True), False, "resume"),
        (Past(options=BEGAN_WITH, is_queued=True), False, "wait"),
        (ended("succeeded"), True, "done"),
        (ended("cancelled"), False, "resume"),
        (ended("failed"), False, "done"),
        (ended("failed"), True, "resume"),
        (ended("failed", attempts=()), False, "resume"),
    ],
)
def test_the_action(past, retry_failed, action):
    assert plan(entry(), past, retry_failed).action == action


def test_a_job_keeps_its_options_but_for_the_flags_that_are_given():
    job = plan(entry("model"), ended("failed"), retry_failed=True).entry.job
    assert (job.prompt, job.cwd, job.access, job.model) == ("Go.", "/old", "read", "new")


def test_an_interrupted_job_keeps_its_target_and_says_so():
    planned = plan(entry("model", "access"), ended("cancelled"), retry_failed=False)
    assert (planned.entry.job.model, planned.entry.job.access) == ("old", "edit")
    assert planned.warnings == ("--model does not apply to the jobs that were interrupted",)


def test_a_job_cannot_be_moved():
    with pytest.raises(UsageError, match="ran in /old"):
        plan(entry("cwd"), Past(options=BEGAN_WITH, has_moved=True), retry_failed=False)
