"""The policy for each class of failure, as data."""

from enum import Enum

from msgspec import Struct

from agentsup_harnesses.verdict.failures import FailureClass

from ..result import Result


class Action(Enum):
    CLIMB = "go up the ladder"
    BACK_OFF = "back off and resume"
    BACK_OFF_THEN_FALL_BACK = "back off and resume; fall back after three tries in a row"
    RESUME_ONCE = "resume once, then fall back"
    DROP_SESSION = "drop the session and start afresh; fall back if it recurs"
    SHORTEN = "start afresh with a short handoff, once; then fall back"
    COOL_DOWN = "cool down; fall back, wait for the reset or stop"
    FALL_BACK = "fall back"
    CHANGE_HARNESS = "fall back to another harness"
    REPAIR = "resume to repair it; then fall back"
    WAIT_FOR_PROGRAM = "wait for a CLI that is updating itself"
    STOP = "stop"


class Response(Struct, frozen=True):
    action: Action
    exit_code: int
    hint: str


_LATER = "try again later, or add --fallback"
_LOOK = "`agentsup replay {run}` shows what happened"
_FRESH = "start a new run without --resume"

POLICY: dict[FailureClass, Response] = {
    FailureClass.HARNESS_CRASH: Response(Action.CLIMB, 1, _LOOK),
    FailureClass.INTERRUPTED: Response(Action.CLIMB, 1, "find out what else on this machine signals the CLI"),
    FailureClass.INVALID_RESPONSE: Response(Action.CLIMB, 1, _LOOK),
    FailureClass.NETWORK: Response(
        Action.BACK_OFF, 75, "check the connection and any proxy, then `agentsup resume {run}`"
    ),
    FailureClass.SESSION_BUSY: Response(
        Action.BACK_OFF, 75, "let the other process finish; `agentsup runs` lists ours"
    ),
    FailureClass.OVERLOADED: Response(Action.BACK_OFF_THEN_FALL_BACK, 75, _LATER),
    FailureClass.RATE_LIMIT: Response(Action.BACK_OFF_THEN_FALL_BACK, 75, _LATER),
    FailureClass.TIMEOUT: Response(
        Action.RESUME_ONCE, 124, "raise that time limit, or go on with `agentsup resume {run}`"
    ),
    FailureClass.STALE_SESSION: Response(Action.DROP_SESSION, 1, _FRESH),
    FailureClass.THINKING_BLOCK_CONFLICT: Response(Action.DROP_SESSION, 1, "try another model, or update the CLI"),
    FailureClass.CONTEXT_OVERFLOW: Response(Action.SHORTEN, 1, "shorten the prompt, or split the task"),
    FailureClass.USAGE_LIMIT: Response(
        Action.COOL_DOWN, 75, "`agentsup resume {run}` after the reset; or use --wait-for-reset or --fallback"
    ),
    FailureClass.MODEL_UNAVAILABLE: Response(Action.FALL_BACK, 1, "check --model, or add --fallback"),
    FailureClass.AUTH: Response(Action.CHANGE_HARNESS, 77, "log in with the CLI itself, or set its API key"),
    FailureClass.BILLING: Response(Action.CHANGE_HARNESS, 77, "check the account's plan and credit"),
    FailureClass.MISSING_TOOL: Response(
        Action.CHANGE_HARNESS, 78, "install or repair it; `agentsup doctor` shows which CLIs are found"
    ),
    FailureClass.LAUNCH_FAILURE: Response(
        Action.STOP, 78, "check the native arguments, the schema if any, and the CLI's configuration and sandbox"
    ),
    FailureClass.PERMISSION_DENIED: Response(
        Action.STOP, 77, "pass --trust for a folder you trust, or a wider --access"
    ),
    FailureClass.WAITING_FOR_INPUT: Response(Action.STOP, 1, "run the CLI by hand once, and answer its question"),
    FailureClass.AGENT_FAILED: Response(Action.STOP, 1, _LOOK),
    FailureClass.UNKNOWN: Response(
        Action.STOP,
        1,
        "--retry-unknown would go on; `agentsup export {run} DIR` saves it for a bug report",
    ),
    FailureClass.LOOPING: Response(
        Action.RESUME_ONCE, 1, "`agentsup show {run} -v` has the calls; --max-repeats sets the limit"
    ),
    FailureClass.VERIFY_FAILED: Response(
        Action.REPAIR, 1, "`agentsup resume {run}` checks again and repairs; it takes --model, --allow and --verify"
    ),
    FailureClass.BUDGET_EXCEEDED: Response(
        Action.STOP, 1, "`agentsup resume {run}` goes on with a higher --max-cost or --max-tokens"
    ),
}

# The supervisor's own rules, for which the hint of their class would mislead.
_HINTS_BY_RULE = {
    "cooldown/active": "an earlier run met this limit; if it has lifted, pass --ignore-cooldown",
    "launch/not-found": "install it, or give its path with --executable; `agentsup doctor` shows what is found",
    "launch/refused": "mend what the warning names, then `agentsup resume {run}`",
    "launch/setup": "mend what the setup needs, then `agentsup resume {run}`; or run again with another --setup",
    "launch/workspace": "put that right in the repository or the options, and run the job again",
    "check/cannot-start": "install the check's program, or replace it: `agentsup resume {run} --verify CMD`",
    "store/disk-full": "free some space (`agentsup prune` may), then `agentsup resume {run}`",
}
# By how the reason starts. A higher cap would not help.
_HINTS_BY_UNENFORCED_CAP = {
    "--max-cost cannot be enforced": "add that price, then `agentsup resume {run}`; or run again with --max-tokens",
    "the cap cannot be enforced": "let the CLI write its session log, or run again with --deadline instead of a cap",
}


def hint_for(result: Result) -> str | None:
    """What to do about a run that did not succeed."""
    if result.status == "cancelled":
        return f"`agentsup resume {result.run_id}` goes on from here"
    if not result.failure:
        return None
    rule = result.failure.rule_id.partition("/")[2]
    start_of_reason = (result.reason or "").partition(":")[0]
    hint = _HINTS_BY_RULE.get(rule) or _HINTS_BY_UNENFORCED_CAP.get(start_of_reason)
    return (hint or POLICY[result.failure.class_].hint).format(run=result.run_id)


def exit_code(result: Result, signal: int | None = None) -> int:
    if result.status == "succeeded":
        return 0
    if result.status == "cancelled":
        return 128 + (signal or 15)
    failure = result.failure
    if not failure:
        return 1
    if result.attempts and result.attempts[-1].stopped_by == "deadline":
        return 124
    if failure.class_ is FailureClass.MISSING_TOOL and failure.rule_id.endswith("/not-found"):
        return 127
    return POLICY[failure.class_].exit_code
