"""The rules of a batch that hold wherever its jobs run."""

import resource
from collections.abc import Awaitable, Callable

from agentsup_harnesses.exceptions import UsageError
from agentsup_harnesses.failures import F, Failure

from ..job import targets
from ..result import Result
from .jobs import Entry

# Told of each job that has ended, and whether that was in an earlier go. Returns whether to go on.
Finished = Callable[[Entry, Result, bool], Awaitable[bool]]


def is_final(result: Result, retry_failed: bool) -> bool:
    """A job that was cancelled, or never launched because of a cooldown, is still to do."""
    return result.status == "succeeded" or (result.status == "failed" and bool(result.attempts) and not retry_failed)


class Parked(dict[str, Failure]):
    """The harnesses whose login or account has failed. Launching each of their jobs would cure nothing."""

    def learn(self, result: Result) -> None:
        # Only each harness's latest word counts: a resumed run still lists the failure that was cured.
        for attempt in {attempt.harness: attempt for attempt in result.attempts}.values():
            if attempt.failure and attempt.failure.class_ in (F.AUTH, F.BILLING):
                self[attempt.harness] = attempt.failure

    def holds(self, entry: Entry) -> Failure | None:
        """The reason, if the job has nowhere else to go."""
        if self and all(target.harness in self for target in targets(entry.job)):
            return self[entry.job.harness]
        return None


def reserve_descriptors(jobs: int) -> None:
    needed, (soft, hard) = 10 * jobs + 64, resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        hint = f"use -j {max((hard - 64) // 10, 1)} or less, or raise the limit with `ulimit -n`"
        raise UsageError(f"{jobs} jobs at once need {needed} file descriptors, and the limit is {hard}", hint)
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
