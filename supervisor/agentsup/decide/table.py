"""The one table of failures: for each class, what it means, what follows it, and how a run that ends in it exits.

A harness only finds the class of a failed attempt. All that agentsup then does or says about it comes from `CLASSES`:
the ladder takes the `action`, other runs honour the `cooldown`, and the user gets the `meaning`, the `hint` and the
exit code. A class is retryable if its action tries the same target again by itself.

Some failures come from no CLI's output, since agentsup meets them itself: a program is missing, or the disk is full.
These `OBSTACLES` have a class too, so they are recovered from like any other, but they know better what to type.
"""

import re
import shlex
from datetime import datetime
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.closing import Declared
from agentsup_harnesses.harness import Access
from agentsup_harnesses.verdict.failures import FailureClass, Finding, Remedy

from ..result import Failure, Obstacle, Result


class Action(Enum):
    CLIMB = "go up the ladder"
    BACK_OFF = "back off and resume"
    BACK_OFF_THEN_FALL_BACK = "back off and resume; fall back after three tries in a row"
    RESUME_ONCE = "resume once, then fall back"
    TRY_AGAIN = "try once more, then fall back"
    REMIND = "ask the same session for its closing line"
    FIND_THE_CAUSE = "resume once; then fall back, unless a trial shows that the task is the cause"
    DROP_SESSION = "drop the session and start afresh; fall back if it recurs"
    SHORTEN = "start afresh with a short handoff, once; then fall back"
    COOL_DOWN = "cool down; fall back, wait for the reset or stop"
    FALL_BACK = "fall back"
    CHANGE_HARNESS = "fall back to another harness or named target"
    REPAIR = "resume to repair it; then fall back"
    WAIT_FOR_PROGRAM = "wait for a CLI that is updating itself"
    STOP = "stop"


_RETRYING = (
    Action.CLIMB,
    Action.BACK_OFF,
    Action.BACK_OFF_THEN_FALL_BACK,
    Action.RESUME_ONCE,
    Action.DROP_SESSION,
    Action.SHORTEN,
    Action.FIND_THE_CAUSE,
)
REMEDIES: dict[Remedy, Action] = {"climb": Action.CLIMB, "try_again": Action.TRY_AGAIN, "remind": Action.REMIND}


class AboutClass(Struct, frozen=True):
    meaning: str
    action: Action
    exit_code: int
    hint: str
    cooldown: int = 0  # The seconds for which other runs leave the target alone, if no reset is stated.


_MAX_NAMED = 5
_LATER = "`agentsup resume {run}` tries again, and takes --fallback"
_LOOK = "`agentsup replay {run}` shows what happened"

CLASSES: dict[FailureClass, AboutClass] = {
    FailureClass.HARNESS_CRASH: AboutClass("The CLI died in the middle of a turn", Action.CLIMB, 1, _LOOK),
    FailureClass.INTERRUPTED: AboutClass(
        "The CLI was interrupted by a signal from elsewhere",
        Action.CLIMB,
        1,
        "find out what else on this machine signals the CLI",
    ),
    FailureClass.INVALID_RESPONSE: AboutClass("The turn ended without a usable answer", Action.CLIMB, 1, _LOOK),
    FailureClass.NETWORK: AboutClass(
        "The connection to the model's API failed",
        Action.BACK_OFF,
        75,
        "check the connection and any proxy, then `agentsup resume {run}`",
    ),
    FailureClass.SESSION_BUSY: AboutClass(
        "The session is in use by another process",
        Action.BACK_OFF,
        75,
        "let the other process finish; `agentsup runs` lists ours",
    ),
    FailureClass.OVERLOADED: AboutClass(
        "The model's API is overloaded or failing", Action.BACK_OFF_THEN_FALL_BACK, 75, _LATER, cooldown=300
    ),
    FailureClass.RATE_LIMIT: AboutClass(
        "The model's API is throttling requests", Action.BACK_OFF_THEN_FALL_BACK, 75, _LATER, cooldown=300
    ),
    FailureClass.TIMEOUT: AboutClass(
        "The CLI was stopped at a time limit",
        Action.RESUME_ONCE,
        124,
        "raise that time limit, or go on with `agentsup resume {run}`",
    ),
    FailureClass.STALE_SESSION: AboutClass(
        "The session is missing or cannot be resumed", Action.DROP_SESSION, 1, "start a new run without --resume"
    ),
    FailureClass.THINKING_BLOCK_CONFLICT: AboutClass(
        "The API rejects the reasoning stored in the session",
        Action.DROP_SESSION,
        1,
        "try another model, or update the CLI",
    ),
    FailureClass.CONTEXT_OVERFLOW: AboutClass(
        "The conversation does not fit the model's context window",
        Action.SHORTEN,
        1,
        "shorten the prompt, or split the task",
    ),
    FailureClass.USAGE_LIMIT: AboutClass(
        "The account's usage limit is reached",
        Action.COOL_DOWN,
        75,
        "`agentsup resume {run}` after the reset; or use --wait-for-reset or --fallback",
        cooldown=3600,
    ),
    FailureClass.MODEL_UNAVAILABLE: AboutClass(
        "The model is not available", Action.FALL_BACK, 1, "`agentsup resume {run} --model MODEL` tries another"
    ),
    FailureClass.AUTH: AboutClass(
        "The CLI's credentials are missing or rejected",
        Action.CHANGE_HARNESS,
        77,
        "log in with the CLI itself, or set its API key; then `agentsup resume {run}`",
    ),
    FailureClass.BILLING: AboutClass(
        "The account's credit or plan does not cover the request",
        Action.CHANGE_HARNESS,
        77,
        "check the account's plan and credit; then `agentsup resume {run}`",
    ),
    FailureClass.MISSING_TOOL: AboutClass(
        "The CLI or a required MCP server is missing",
        Action.CHANGE_HARNESS,
        78,
        "install or repair it; `agentsup doctor` shows which CLIs are found",
    ),
    FailureClass.LAUNCH_FAILURE: AboutClass(
        "The CLI did not start",
        Action.STOP,
        78,
        "check the native arguments, the schema if any, and the CLI's configuration and sandbox",
    ),
    FailureClass.PERMISSION_DENIED: AboutClass(
        "The agent was not permitted to do the work",
        Action.STOP,
        77,
        "a hook or a rule of the CLI's own has refused it; `agentsup show {run} -v` has the calls",
    ),
    FailureClass.WAITING_FOR_INPUT: AboutClass(
        "The CLI is waiting for input", Action.STOP, 1, "run the CLI by hand once, and answer its question"
    ),
    FailureClass.AGENT_FAILED: AboutClass("The agent stopped without finishing", Action.STOP, 1, _LOOK),
    FailureClass.UNKNOWN: AboutClass(
        "The turn failed for a reason that no rule knows",
        Action.FIND_THE_CAUSE,
        1,
        "`agentsup export {run} DIR` saves it for a bug report",
    ),
    FailureClass.LOOPING: AboutClass(
        "The agent kept repeating calls that got nowhere",
        Action.RESUME_ONCE,
        1,
        "`agentsup show {run} -v` has the calls; --max-repeats sets the limit",
    ),
    FailureClass.VERIFY_FAILED: AboutClass(
        "The work did not pass its check",
        Action.REPAIR,
        1,
        'give feedback with `agentsup resume {run} "MESSAGE"`; without a message it checks again and repairs',
    ),
    FailureClass.BUDGET_EXCEEDED: AboutClass(
        "The run reached its limit on cost or tokens",
        Action.STOP,
        1,
        "`agentsup resume {run}` goes on if you add a higher --max-cost or --max-tokens",
    ),
}


class AboutObstacle(Struct, frozen=True):
    """What is left out is as for its class."""

    rule: str
    class_: FailureClass = FailureClass.LAUNCH_FAILURE
    message: str | None = None
    hint: str | None = None


OBSTACLES: dict[Obstacle, AboutObstacle] = {
    "not_found": AboutObstacle(
        "launch/not-found",
        FailureClass.MISSING_TOOL,
        hint="install it, or give its path with --executable; `agentsup doctor` shows what is found",
    ),
    "session_held": AboutObstacle("launch/session-held", FailureClass.SESSION_BUSY),
    "refused": AboutObstacle("launch/refused", hint="mend what the warning names, then `agentsup resume {run}`"),
    "workspace": AboutObstacle(
        "launch/workspace", hint="put that right in the repository or the options, and run the job again"
    ),
    "setup": AboutObstacle(
        "launch/setup",
        message="The setup failed.",
        hint="mend what the setup needs, then `agentsup resume {run}`; or run again with another --setup",
    ),
    "commit": AboutObstacle(
        "work/not-committed",
        message="The work could not be put on its branch.",
        hint="put that right; `agentsup resume {run}` then commits it, without the agent",
    ),
    "session_lost": AboutObstacle(
        "launch/session-lost", message="The session could not be kept as its client had set it up."
    ),
    "other_session": AboutObstacle("launch/other-session", FailureClass.STALE_SESSION),
    "check_cannot_start": AboutObstacle(
        "check/cannot-start",
        message="A check could not start.",
        hint="install the check's program, or replace it: `agentsup resume {run} --verify CMD`",
    ),
    "check_changed": AboutObstacle(
        "check/changed",
        FailureClass.VERIFY_FAILED,
        message="The check passes only with the agent's versions of its own files.",
    ),
    "check_hindered": AboutObstacle(
        "check/hindered",
        message="The work could not be checked, through no fault of the agent's.",
        hint="put that right; `agentsup resume {run}` then checks it again",
    ),
    "sandbox": AboutObstacle(
        "check/sandbox",
        message="The sandbox denied a path to a check or a setup.",
        hint="if it may have that path, give that flag to `agentsup resume {run}`",
    ),
    "checkout": AboutObstacle(
        "check/checkout",
        message="A check reaches for the files of your checkout, in place of the worktree's.",
        hint="run the job again with a --setup that installs into the worktree, such as `npm ci`, and links nothing",
    ),
    "disk_full": AboutObstacle(
        "store/disk-full",
        message="The disk that holds the run's record is full.",
        hint="free some space (`agentsup prune` may), then `agentsup resume {run}`",
    ),
    "cooling": AboutObstacle(
        "cooldown/active",
        FailureClass.USAGE_LIMIT,
        hint="an earlier run met this limit; if it has lifted, pass --ignore-cooldown",
    ),
    "total_cost": AboutObstacle("limit/total-cost", FailureClass.BUDGET_EXCEEDED),
    "not_sent": AboutObstacle(
        "result/not-sent",
        message="The answer's data cannot be sent through Temporal.",
        hint="`agentsup show {run} --json` has it, on the worker",
    ),
    "no_price": AboutObstacle(
        "limit/budget",
        FailureClass.BUDGET_EXCEEDED,
        hint="add that price, then `agentsup resume {run}`; or run again with --max-tokens",
    ),
    "no_usage": AboutObstacle(
        "limit/budget",
        FailureClass.BUDGET_EXCEEDED,
        hint="let the CLI write its session log, or run again with --deadline instead of a cap",
    ),
}


# Where the closing line, or the lack of it, has decided.
_DECLARED: dict[tuple[Declared | None, FailureClass], str] = {
    ("question", FailureClass.WAITING_FOR_INPUT): "The agent has a question",
    ("blocked", FailureClass.AGENT_FAILED): "The agent is blocked",
    ("blocked", FailureClass.PERMISSION_DENIED): "The agent is blocked, after a call was denied",
}
_UNCLOSED = "The agent did not say whether it is done"


def failure_from(finding: Finding, declared: Declared | None = None) -> Failure:
    about = CLASSES[finding.class_]
    meaning = _UNCLOSED if finding.remedy == "remind" else _DECLARED.get((declared, finding.class_), about.meaning)
    code = finding.code if re.fullmatch(r"[\w .-]{1,48}", finding.code or "", re.ASCII) else None
    message = f"{meaning} ({code})" if code else meaning
    if finding.resets_at:
        message += f"; it resets at {finding.resets_at:%Y-%m-%dT%H:%M:%SZ}"
    return Failure(
        class_=finding.class_,
        message=f"{message}.",
        retryable=about.action in _RETRYING or finding.remedy is not None,
        resets_at=finding.resets_at,
        code=code,
        rule_id=finding.rule_id,
        source=finding.source,
    )


def own_failure(
    obstacle: Obstacle, harness: str, class_: FailureClass | None = None, resets_at: datetime | None = None
) -> Failure:
    """A cooldown has the class and the reset of the limit that began it."""
    about = OBSTACLES[obstacle]
    failure = failure_from(Finding(class_ or about.class_, f"{harness}/{about.rule}", resets_at=resets_at))
    return replace(failure, message=about.message or failure.message, obstacle=obstacle)


def hint_for(result: Result, access: Access | None) -> str | None:
    """What to do about a run that did not succeed."""
    if result.status == "cancelled":
        return f"`agentsup resume {result.run_id}` goes on from here"
    failure = result.failure
    if not failure:
        return None
    remedy = _against_a_denial(result, access) if failure.class_ is FailureClass.PERMISSION_DENIED else None
    if remedy:
        return remedy
    if result.needs_you and not failure.obstacle and failure.class_ is not FailureClass.LAUNCH_FAILURE:
        return f'answer it with `agentsup resume {result.run_id} "MESSAGE"`'
    if failure.obstacle == "check_changed":
        return how_to_accept(result.run_id, changed_check_files(result))
    hint = OBSTACLES[failure.obstacle].hint if failure.obstacle else None
    return (hint or CLASSES[failure.class_].hint).format(run=result.run_id)


def _against_a_denial(result: Result, access: Access | None) -> str | None:
    """A CLI that distrusts the folder does not begin its turn."""
    last = result.last_attempt
    if last and last.state == "not_started":
        return f"if you trust the folder, `agentsup resume {result.run_id} --trust`"
    if access in (None, "read"):
        return f"to let it change files, `agentsup resume {result.run_id} --access edit`"
    if access == "edit" and not result.needs_you:
        return f"to let it do anything, `agentsup resume {result.run_id} --access full`"
    return None


def changed_check_files(result: Result) -> tuple[str, ...]:
    if not result.failure or result.failure.obstacle != "check_changed":
        return ()
    return next((check.paths for check in reversed(result.checks) if check.kind == "original"), ())


def how_to_accept(run_id: str, paths: tuple[str, ...]) -> str:
    accept = f"agentsup resume {run_id} {_unprotecting(paths)}"
    return f"read them in `agentsup diff {run_id}`; if the task needs them, `{accept}`"


def _unprotecting(paths: tuple[str, ...]) -> str:
    if len(paths) > _MAX_NAMED:
        paths = tuple(dict.fromkeys(path.partition("/")[0] for path in paths))
    literal = [f":(literal){path}" if re.search(r"^[:-]|[*?\[\\]", path) else path for path in paths]
    return " ".join(f"--unprotect {shlex.quote(path)}" for path in literal)


def exit_code_of_cancel(signal: int | None) -> int:
    """As a shell reports a signal. With none, as after `agentsup stop`, it is that of SIGTERM."""
    return 128 + (signal or 15)


def exit_code(result: Result, signal: int | None = None) -> int:
    if result.status == "succeeded":
        return 0
    if result.status == "cancelled":
        return exit_code_of_cancel(signal)
    failure = result.failure
    if not failure:
        return 1
    last = result.last_attempt
    if last and last.stopped_by == "deadline" and not failure.obstacle:
        return 124
    launcher_found_none = last and last.exit_code == 127 and failure.class_ is FailureClass.MISSING_TOOL
    if failure.obstacle == "not_found" or launcher_found_none:
        return 127
    return CLASSES[failure.class_].exit_code
