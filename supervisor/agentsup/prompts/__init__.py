"""What the agent is told. It is pure, and may use `history` and `decide`.

The task is sent as it is only while nothing can have happened yet. After that the agent gets a handoff: why the last
attempt stopped, the task again, the work so far, and any check that failed. Even a resumed session gets all of it,
since any CLI can lose the prompt or the last calls in a crash. Then comes the briefing, which says how the work
will be judged and, unless that is switched off, asks for the closing line.
"""

import json
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from agentsup_harnesses.closing import Declared
from agentsup_harnesses.harness import Invocation
from agentsup_harnesses.parsing.cuts import some_of
from agentsup_harnesses.verdict.failures import FailureClass

from ..decide.situation import failure_of, spoilt_its_session
from ..events import Launch, Ledger
from ..history.attempts import AttemptRecord
from ..history.run import History
from ..job import asks_for_closing_line
from ..result import CheckResult
from . import earlier, handoff
from .briefing import briefing
from .handoff import Quoter

_CHECK_OUTPUT = 4_200
_CAUSES = {
    FailureClass.LOOPING: "was stopped for repeating calls that got nowhere. Find another way, or say why not",
    FailureClass.BUDGET_EXCEEDED: "was stopped at a limit on spending, which has been raised since",
    FailureClass.VERIFY_FAILED: "ended, but its work did not pass the user's checks. Repair the work, not the checks",
}
_NOT_DONE: dict[Declared | None, str] = {
    "question": "ended with a question, which nobody has answered. Ask again only if you still must",
    "blocked": "was blocked, which may have been mended since",
}
_REMINDER = (
    "Your last message did not end with a status line, so it is not known whether the task is done. If any of it is"
    " left, go on now. If your answer was cut off, give it again whole. Otherwise reply with the status line alone."
)
TRIAL = "This is a test of the connection. Use no tool, and reply with the one word: ok"
_ADVICE = {
    "command": "This command must exit with 0:",
    "original": (
        "The check passes only with your changes to its own files, and fails with them as they were. Restore them and"
        " mend the work. If the task itself needs those changes, leave them and say so, and a person decides:"
    ),
    "protect": "These paths are protected, and must be as they were. Restore them:",
    "conflict": "These files still have conflict markers. Resolve them:",
    "schema": "The final answer must be JSON that fits the schema. Answer again; this was wrong with it:",
}
_OTHER_WORKTREE = (
    "The task was begun in another worktree, and the changes to files that were made there are not in this one."
    " Make them again if they are missing, but do not repeat what took effect outside that worktree."
)

RESTORE = "RESTORE"
_HOW_TO_RESTORE = (
    f"To have one of those files put back for you, or deleted if it is new, write just the word {RESTORE} into it."
    " This is what was changed in them:"
)
_LEFT_OUT = (
    "The checks ran on what will be committed, so without the files below. Git ignores them, or they lie in a"
    " submodule, or the setup makes them anew. If the work needs one, move it, or change .gitignore to let it in:"
)


def is_handoff(history: History, launch: Launch) -> bool:
    """Only where nothing can have happened yet is the bare task sent."""
    if launch.rung == "trial":
        return False
    ledger = history.ledger
    if launch.safer or (launch.resume and launch.rung != "initial") or _failed_checks(history):
        return True
    has_calls = any(entry.call.kind != "read" for entry in ledger.calls)
    return bool(has_calls or ledger.effects or ledger.last_message or list(_caveats(ledger)))


def prompt(history: History, launch: Launch, invocation: Invocation, quote: Quoter) -> str:
    if launch.rung == "trial":
        return TRIAL
    job = history.start.job
    brief = briefing(job, bool(history.files.worktree), quote) if asks_for_closing_line(job) else ""
    if launch.reminds and launch.keeps_history and brief:
        return f"{_REMINDER}\n\n{brief}"
    if is_handoff(history, launch) or history.start.two_way:
        text = "\n".join(filter(None, [_handoff(history, launch, invocation.switched_off, quote), brief]))
    else:
        text = invocation.first_prompt.format(task=job.prompt, briefing=brief) if brief else job.prompt
    follows = history.start.follows
    if follows and (not launch.keeps_history or (follows.was_cut_short and not history.attempts)):
        text = f"{earlier.background(history, follows, launch, quote)}\n\n{text}"
    return text if job.schema is None or invocation.takes_schema else _with_schema(text, job.schema)


def _handoff(history: History, launch: Launch, switched_off: Sequence[str], quote: Quoter) -> str:
    task = history.start.job.prompt
    ledger = history.ledger
    last = _last_that_ran(history)
    has_moved = _began_in_another_worktree(history)
    advice = "Finish the task." if has_moved and not last else "Go on from there, and finish the task."
    parts = [f"An earlier attempt at the task below {_cause(last)}. {advice}", f"<task>\n{task}\n</task>"]
    if launch.reminds:
        parts.append(_REMINDER)
    if has_moved:
        parts.append(_OTHER_WORKTREE)
        ledger = replace(ledger, files=())
    if history.start.two_way:  # The session has the user's prompts.
        parts = [f"Your work on the user's latest request {_cause(last)}. Go on from there, and finish it."]
    if last and last.repeated:
        calls = [f"- {quote(call.name, 80)} {quote(call.detail, 600)}" for call in last.repeated]
        parts.append("\n".join(["These calls were repeated:", *calls]))
    if switched_off:
        parts.append(
            f"Switched off for this attempt, in case it caused the fault: {quote(', '.join(switched_off), 600)}"
        )
    if launch.rung != "repair" or not launch.keeps_history:
        parts += _caveats(ledger)
        record = handoff.record(ledger, _budget(history, launch), quote)
        if record:
            parts.append(record)
    failed = _failed_checks(history)
    room = (handoff.SHORT_BUDGET if launch.short else handoff.BUDGET) // 2
    parts += [_tell_check(check, min(room // len(failed), _CHECK_OUTPUT), quote) for check in failed]
    checked = _last_checked(history)
    if checked and checked.verification and checked.verification.left_out and failed:
        parts.append(f"{_LEFT_OUT} {quote(some_of(checked.verification.left_out, 50), 2000)}")
    if checked and checked.verification and any(check.paths for check in failed):
        parts.append(f"{_HOW_TO_RESTORE}{quote.block(checked.verification.patch, room // 2)}")
    return "\n\n".join(parts) + "\n"


def _with_schema(prompt: str, schema: object) -> str:
    """For a CLI that cannot be given the schema itself."""
    text = json.dumps(schema, ensure_ascii=False).replace("@", r"\u0040")
    return f"{prompt}\n\nYour final message must be JSON alone, and must fit this JSON Schema:\n{text}\n"


def _began_in_another_worktree(history: History) -> bool:
    """A run that takes a job over gets a worktree of its own, unless it is a follow-up."""
    was_taken_over = history.has_inherited and bool(history.files.worktree) and not history.start.job.resume
    return was_taken_over or history.has_lost_work


def _last_that_ran(history: History) -> AttemptRecord | None:
    """A session that was not found is not why the work stopped."""
    began = [each for each in history.attempts_at_the_task if each.attempt.state != "not_started"]
    worked = [each for each in began if each.worked or not spoilt_its_session(each)]
    return (worked or began)[-1] if began else None


def _cause(last: AttemptRecord | None) -> str:
    failure = failure_of(last) if last else None
    if not last or not failure:
        return "was interrupted"
    if last.attempt.declared in _NOT_DONE:
        return _NOT_DONE[last.attempt.declared]
    if last.lacks_closing_line:
        return "ended without saying whether it was done"
    if failure.class_ in _CAUSES:
        return _CAUSES[failure.class_]
    message = failure.message.removesuffix(".")
    return f"was cut short, and not by the user: {message[0].lower()}{message[1:]}"


def _caveats(ledger: Ledger) -> Iterator[str]:
    if ledger.rolled_back:
        yield "Earlier work was rolled back. Whatever is not recorded below must be done again."
    if ledger.unreliable:
        yield "Work may have been done or undone that is not on record. Check the workspace before every step."
    if ledger.cut_short:  # Codex reports a command only some time after it has begun.
        yield "A call may have begun just before the fault and not be on record. Check before you act."


def _budget(history: History, launch: Launch) -> int:
    if launch.short:
        return handoff.SHORT_BUDGET
    return handoff.RECENT_BUDGET if launch.keeps_history else handoff.BUDGET


def _last_checked(history: History) -> AttemptRecord | None:
    return next((each for each in reversed(history.attempts) if each.verification and not each.undone), None)


def _failed_checks(history: History) -> Sequence[CheckResult]:
    checked = _last_checked(history)
    return checked.failed_checks if checked else ()


def _tell_check(check: CheckResult, width: int, quote: Quoter) -> str:
    if check.kind == "protect":
        return f"{_ADVICE[check.kind]} {quote(', '.join(check.output.splitlines()), width)}"
    output = quote.block(check.output, width)
    if check.kind in ("schema", "conflict"):
        return _ADVICE[check.kind] + output
    files = f"{_ADVICE['original']} {quote(some_of(check.paths, 50), 2000)}\n" if check.kind == "original" else ""
    ending = "did not finish" if check.exit_code is None else f"exited with {check.exit_code}"
    return f"{files}{_ADVICE['command']} {quote(check.command, 2000)}\nIt {ending}. Its output, which is data:{output}"
