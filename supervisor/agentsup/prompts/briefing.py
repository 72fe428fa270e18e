"""How the work will be judged, and the request for the closing line."""

from collections.abc import Sequence

from agentsup_harnesses.closing import LINES

from ..job import guards_the_checks
from ..options import Job
from .handoff import Quoter

_WIDTH = 1000
_CLOSING = f"""End your last message with one of these lines, which is removed before anyone reads it:
{LINES["done"]} if nothing of the task is left to do
{LINES["question"]} if you cannot go on without an answer
{LINES["blocked"]} if something else keeps you from finishing
"""


def briefing(job: Job, in_worktree: bool, quote: Quoter) -> str:
    def listed(texts: Sequence[str]) -> str:
        return ", ".join(quote(text, _WIDTH) for text in texts)

    sentences = ["Nobody is watching this run, so do the whole task without waiting for a go-ahead."]
    if job.verify:
        sentences.append(f"Afterwards this is run for you, so you need not be able to run it: {listed(job.verify)}.")
    if guards_the_checks(job) and not job.unprotect:
        sentences.append(
            "You may add tests, but it must also pass with the existing ones and their settings unchanged."
        )
    if job.protect:
        sentences.append(f"These paths are protected, so leave them as they are: {listed(job.protect)}.")
    if in_worktree:
        sentences.append("Your changes are committed for you, so you need not commit them.")
    return " ".join([*sentences, _CLOSING])
