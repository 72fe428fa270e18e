"""One attempt: from the choice to launch, to a verdict on record."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

import trio
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.events import Usage
from agentsup_harnesses.harness import Harness, Invocation
from agentsup_harnesses.parsing.lines import Lines
from agentsup_harnesses.verdict.failures import FailureClass

from ... import prompts
from ...decide.table import own_failure
from ...events import AttemptStarted, Launch
from ...history.run import History
from ...history.usage import cost_of, prices_of
from ...job import Target, asks_for_closing_line, command_for
from ...process import commands, spool, tree
from ...prompts.handoff import Quoter
from ...result import Failure
from ...store import recordings
from ...store.follow import history_of
from ...store.home import writing
from .. import confinement, keys
from ..context import Context, Watched
from ..machine import access_for, environment, local_zone, locate, request
from . import judgement
from .settle import Settling
from .watch import Watch

PROBE_TIMEOUT = 60  # A CLI may have to start a server to answer, while a batch keeps the machine busy.


async def attempt(context: Context, launch: Launch) -> None:
    if context.time_left <= 0:
        return
    target = launch.target
    folder = context.run.make_folder(context.run.attempt(len(context.history.attempts) + 1))
    program = locate(context.job, target)
    with writing(context.run.path), ExitStack() as files:
        try:
            invocation = await _invocation(context, launch, program, folder)
            obstacle = _obstacle(context, launch, program)
        except UsageError as error:  # The job was admitted, so this is about something that has happened since.
            invocation = Invocation((), warnings=(f"{error} ({error.hint}).",))
            obstacle = own_failure("refused", target.harness)
        await trio.lowlevel.checkpoint()
        if context.time_left <= 0:
            return
        case = recordings.Case(
            harness=target.harness,
            argv=(*command_for(context.job, target), *invocation.args),
            access=access_for(context.job, launch),
            closing_line=_asks_for_closing_line(context.history, launch),
            stop_hooks=invocation.stop_hooks,
            timezone=local_zone(environment(context.job, target)),
        )
        recordings.write_case(folder, case)
        if obstacle or not program:
            await context.record(_started(context, launch, invocation))
            await judgement.refuse(context, obstacle)
            return
        prompt = await trio.to_thread.run_sync(_prompt, context, launch, invocation)
        is_clients = context.client and launch.rung == "initial"  # Its prompts are in the CLI's own session.
        stdio = [files.enter_context(file) for file in _stdio(folder, "" if is_clients else invocation.stdin(prompt))]
        argv, env = await trio.to_thread.run_sync(_confined, context, launch, [*program, *invocation.args])
        await context.record(_started(context, launch, invocation), invocation.args)
        command = replace(
            context.command(argv, math.inf),
            env={**env, **invocation.env},
            settle=context.policy.settle if harnesses.get(target.harness).call_process else 0,
            kill_when=invocation.kill_when,
            pauses_with_us=context.is_capped,
            placeholders=invocation.placeholders,
            note=str(folder / recordings.EXIT),
        )
        await _run(context, _start(context, command, stdio, invocation, prompt), stdio, case)


def _runs_in_ours(context: Context, launch: Launch) -> bool:
    return confinement.needs_our_sandbox(context.job, launch.target) and not context.in_place


def _confined(context: Context, launch: Launch, argv: list[str]) -> tuple[list[str], dict[str, str]]:
    job = replace(context.job, access=access_for(context.job, launch))
    env = keys.environment_of_cli(job, launch.target, context.history.start.neighbours)
    if not _runs_in_ours(context, launch):
        return argv, env
    return confinement.for_cli(job, launch.target, context.run.home, context.history.files.worktree).around(argv), env


def _start(
    context: Context, command: tree.Command, stdio: list[FileIO], invocation: Invocation, prompt: str
) -> AbstractAsyncContextManager[Watched]:
    fds = [file.fileno() for file in stdio]
    if not context.client:
        return tree.spawn(command, fds)
    spent_usd = cost_of(context.history.usage_of_job() or Usage()).usd
    return context.client.serve(command, invocation.args, fds[1:], prompt, spent_usd)


async def _run(
    context: Context, start: AbstractAsyncContextManager[Watched], stdio: list[FileIO], case: recordings.Case
) -> None:
    stdin, stdout, stderr = stdio
    async with start as child:
        stdin.close()
        watch = Watch(context, child, stdout.fileno(), stderr.fileno())
        settling = Settling(context, child)
        try:
            await watch.until_it_ends()
            if child.has_survivors:
                await watch.catch_up()
                await settling.wait()
        finally:
            with trio.CancelScope(shield=True):  # Even a cancelled attempt gets its verdict.
                observed = await watch.finish()
                await settling.record(observed.exit)
                await judgement.judge(context, case, observed)


async def _invocation(context: Context, launch: Launch, program: list[str] | None, folder: Path) -> Invocation:
    """Asks the CLI whatever the harness needs to know first. The answer is not stored."""
    history = context.history
    target = launch.target
    harness = harnesses.get(target.harness)
    is_handoff = prompts.is_handoff(history, launch)
    recalled: tuple[bytes, ...] = ()
    if is_handoff and not context.client:  # A conversation has seen every line for itself.
        recalled = await trio.to_thread.run_sync(_recalled, context, harness)
    checkout_cwd = os.path.realpath(str(context.given.cwd)) if history.files.worktree else None
    is_opening = _is_opening(history, launch) and not history.files.has_taken_over
    asked = request(context.job, context.policy, launch, is_opening, is_handoff, recalled, checkout_cwd)
    is_its_own = any(launch.resume and each.attempt.session_id == launch.resume for each in history.attempts)
    asked = replace(asked, folder=str(folder.absolute()), capped=context.is_capped, resumes_its_own=is_its_own)
    if history.attempts and not context.client and harness.has_own_budget(asked.args):
        asked = replace(asked, spent_usd=await trio.to_thread.run_sync(_spent_on, context, target))
    while program and (question := harness.probe(asked)) and question not in asked.answers:
        argv, env = await trio.to_thread.run_sync(_confined, context, launch, [*program, *question])
        env |= harness.probe_environment(asked)
        answer = await commands.ask(replace(context.command(argv, PROBE_TIMEOUT), env=env))
        asked = replace(asked, answers={**asked.answers, question: answer})
    invocation = harness.invoke(asked)
    for name, text in invocation.files.items():
        (folder / name).write_text(text, "utf-8")
    return invocation


def _spent_on(context: Context, target: Target) -> float:
    """Since the run began, or was resumed after a failure. A CLI that is killed gives no figure of its own."""
    history = history_of(context.run, prices_of(context.policy.prices))
    its_own = [
        each
        for each in history.attempts[history.first_counted_attempt :]
        if each.launch.target.shares_login_with(target)
    ]
    return sum(each.usage.cost_usd or each.usage.estimated_cost_usd or 0 for each in its_own if each.usage)


def _recalled(context: Context, harness: Harness) -> tuple[bytes, ...]:
    """The lines since the last finished turn that the harness `recalls`. The ledger would have forgotten old calls."""
    found: list[bytes] = []
    for number, each in enumerate(context.history.attempts, 1):
        if each.attempt.succeeded:
            found.clear()
        elif harness.recalls and each.attempt.harness == harness.name:
            found += filter(harness.recalls, _lines_of(context.run.attempt(number) / recordings.STDOUT))
    return tuple(found)


def _lines_of(path: Path) -> Iterator[bytes]:
    lines = Lines()
    with suppress(FileNotFoundError), FileIO(path) as output:
        while chunk := output.read(spool.CHUNK):
            yield from lines.feed(chunk)


def _is_opening(history: History, launch: Launch) -> bool:
    """Native flags that pick a session apply until we know of one, or have found it unusable."""
    for each in history.attempts:
        was_stale = each.attempt.failure and each.attempt.failure.class_ is FailureClass.STALE_SESSION
        if each.attempt.session_id or was_stale:
            return False
    return launch.target == history.targets[0]


def _obstacle(context: Context, launch: Launch, program: list[str] | None) -> Failure | None:
    target = launch.target
    if not program:
        return own_failure("not_found", target.harness)
    if launch.resume and not context.claim_session(target.harness, launch.resume):
        return own_failure("session_held", target.harness)
    return None


def _prompt(context: Context, launch: Launch, invocation: Invocation) -> str:
    return prompts.prompt(context.history, launch, invocation, Quoter(context.redact))


def _asks_for_closing_line(history: History, launch: Launch) -> bool:
    return asks_for_closing_line(history.start.job) and launch.rung != "trial"


def _stdio(folder: Path, prompt: str) -> Iterator[FileIO]:
    # A file on stdin ends like a closed pipe, and cannot block us if the CLI never reads it.
    (folder / recordings.PROMPT).write_text(prompt, "utf-8")
    yield FileIO(folder / recordings.PROMPT)
    yield spool.create(folder / recordings.STDOUT)
    yield spool.create(folder / recordings.STDERR)


def _started(context: Context, launch: Launch, invocation: Invocation) -> AttemptStarted:
    history = context.history
    number = len(history.attempts) + 1
    target = launch.target
    warnings = list(invocation.warnings)
    if invocation.switched_off:
        warnings.insert(0, f"Switched off for attempt {number}: {', '.join(invocation.switched_off)}.")
    return AttemptStarted(
        number=number,
        rung=launch.rung,
        harness=target.harness,
        model=target.model,
        at=datetime.now(UTC),
        launch=launch,
        warnings=tuple(warnings),
        closing_line=_asks_for_closing_line(history, launch),
        confined=_runs_in_ours(context, launch),
    )
