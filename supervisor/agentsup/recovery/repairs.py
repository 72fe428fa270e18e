"""What follows a check that failed."""

import re

from msgspec.structs import replace

from agentsup_harnesses.failures import FailureClass, failure

from .steps import Finish
from .tries import Situation, Try, Verification

_CANNOT_START = (126, 127)


def dead_end(situation: Situation, last: Try) -> Finish | None:
    """Where no agent, this one or another, could help."""
    assert last.verification
    failed = last.verification.failed
    if not situation.has_changed_files and any(check.exit_code in _CANNOT_START for check in failed):
        cause = failure(FailureClass.LAUNCH_FAILURE, f"{last.attempt.harness}/check/cannot-start")
        cause = replace(cause, message="A check could not start.")
        return Finish("the check's command is missing or cannot be run, and no file was changed", cause)
    if situation.access == "read" and any(check.kind != "schema" for check in failed):
        return Finish("under --access read, the agent cannot repair the work", last.failure)
    return None


def why_not(situation: Situation, last: Try) -> str | None:
    """Why this target gets no more repairs."""
    mine = [each for each in situation.tries if each.launch.target == last.launch.target]
    rounds = sum(each.launch.rung == "repair" and not each.is_being_updated for each in mine)
    if rounds >= situation.policy.verify_rounds:
        return f"the check fails, and --verify-rounds allows no more than {rounds}"
    checked = [index for index, each in enumerate(mine) if each.verification]
    if len(checked) < 2:
        return None
    before = mine[checked[-2]]
    changed = any(each.changed for each in mine[checked[-2] + 1 :])
    if not changed and _gist(before.verification) == _gist(last.verification):
        return "a repair changed nothing, and the check fails as before"
    return None


def _gist(verification: Verification | None) -> list[tuple[str, int | None, str]]:
    """Without the numbers in the output, since times and addresses differ from run to run."""
    assert verification
    return [
        (check.command, check.exit_code, re.sub(r"0x[0-9a-f]+|\d+", "0", check.output)) for check in verification.failed
    ]
