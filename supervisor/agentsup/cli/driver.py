"""Supervises one run in the foreground: its signals, its view, its result and its notice."""

import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import msgspec
import trio
from msgspec import Struct

from agentsup_harnesses.events import Event
from agentsup_harnesses.verdict.failures import FailureClass

from ..decide.table import exit_code, exit_code_of_cancel
from ..engine.delivery import Consumer, Latest, sole_error
from ..engine.loop import supervise
from ..engine.machine import locate, secrets_of
from ..events import Earlier
from ..job import command_for, targets
from ..options import Job, Policy
from ..process import commands, tree
from ..result import Result
from ..store.runs import OwnedRun
from . import stdin
from .views import terminal, wording
from .views.story import Story
from .views.terminal import Show, view

_NOTICE_PERIOD = 900
_NOTICE_TIMEOUT = 30


class OutputFormat(Struct, frozen=True):
    """What the user wants printed."""

    json: bool = False
    events: bool = False
    quiet: bool = False
    verbose: bool = False


async def write_off_loop(write: Callable[..., object], *arguments: object) -> None:
    """A write can block for as long as its reader likes, so it never happens on the loop."""
    await trio.to_thread.run_sync(write, *arguments, abandon_on_cancel=True)


def narrator(story: Story, show: Show, output: OutputFormat) -> Consumer:
    async def consume(events: Sequence[Event]) -> None:
        if output.events:
            await write_off_loop(terminal.out_json, *events)
        lines = list(story.tell(events))
        if lines and not output.quiet:
            await write_off_loop(show, lines)

    return consume


async def notify(command: str | None, result: Result, show: Show) -> None:
    if command:
        warning = await Notifier().failed(command, f"run {result.run_id}", result, fatal=True)
        if warning:
            show([("yellow", f"warning: {terminal.one_line(warning, 400)}")])


def print_result(result: Result, output: OutputFormat) -> None:
    if output.json:
        terminal.out_json(result)
    elif result.status == "succeeded" and not output.events:
        is_data = any(check.kind == "schema" for check in result.checks)
        if is_data:
            terminal.out_json(result.data)
        else:
            terminal.answer(result.text)


def missing_fallbacks(job: Job) -> list[str]:
    """Warnings, since otherwise this shows only when the fallback is needed."""
    missing = [target for target in targets(job) if target.called != job.harness and not locate(job, target)]
    return [f"the fallback {each} cannot be used: {command_for(job, each)[0]} is not on PATH" for each in missing]


def drive(
    run: OwnedRun,
    job: Job,
    policy: Policy,
    output: OutputFormat,
    watches_stdin: bool = False,
    follows: Earlier | None = None,
) -> int:
    terminal.learn_secrets(secrets_of(job))
    for warning in missing_fallbacks(job):
        terminal.warn(warning)
    story = Story(output.verbose)
    latest = Latest()
    notify_command = run.notify_command()

    async def main(show: Show) -> Interrupt:
        async with interruptible(policy.grace) as interrupt, trio.open_nursery() as nursery:
            if watches_stdin:
                nursery.start_soon(_stop_at_late_data, interrupt.stop)
            consume = narrator(story, show, output)
            result = await supervise(
                run, job, policy, follows=follows, stop=interrupt.stop, consume=consume, on_progress=latest
            )
            await notify(notify_command, result, show)
            nursery.cancel_scope.cancel()
        return interrupt

    with view(story.status, live=not output.quiet and not output.events) as show:
        interrupt = trio.run(main, show)
    if watches_stdin and not interrupt.signal:
        stdin.refuse_unread()
    result = latest.progress.result
    if result:
        try:
            print_result(result, output)
        finally:
            if not output.quiet or result.status != "succeeded":
                show(list(story.summary(result, latest.progress.words, story.denied)))
    if not result or (interrupt.gave_up and output.events):
        return exit_code_of_cancel(interrupt.signal)
    return exit_code(result, interrupt.signal)


async def _stop_at_late_data(stop: trio.Event) -> None:
    await stdin.until_data_comes()
    stop.set()


class Interrupt:
    """Ctrl-C and its kin. The first signal cancels; the second kills at once."""

    def __init__(self) -> None:
        self.stop = trio.Event()
        self.signal: int | None = None
        self.gave_up = False  # The block was cut short, as when a reader of our output is stuck.


@asynccontextmanager
async def interruptible(grace: float) -> AsyncIterator[Interrupt]:
    interrupt = Interrupt()
    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
        wanted.append(signal.SIGHUP)

    async def listen() -> None:
        interrupt.signal = await anext(signals)
        interrupt.stop.set()
        patience.deadline = trio.current_time() + grace + 3
        async for _ in signals:
            tree.kill_all()
            trio.lowlevel.start_thread_soon(lambda: terminal.err("agentsup: killing at once"), lambda _: None)
            patience.deadline = trio.current_time() + 1

    patience = trio.CancelScope()
    with trio.open_signal_receiver(*wanted) as signals, sole_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            with patience:
                yield interrupt
            interrupt.gave_up = patience.cancelled_caught
            nursery.cancel_scope.cancel()


class Notifier:
    """`--notify`, in words that are safe to post. One notice for each class in a period, and every fatal one."""

    def __init__(self) -> None:
        self._quiet_until: dict[FailureClass, float] = {}

    async def failed(self, command: str | None, subject: str, result: Result, fatal: bool) -> str | None:
        """Returns a warning if the command failed."""
        failure = result.failure
        if not command or not failure:
            return None
        if not fatal and trio.current_time() < self._quiet_until.get(failure.class_, 0):
            return None
        self._quiet_until[failure.class_] = trio.current_time() + _NOTICE_PERIOD
        state = wording.state(result.status, result.needs_you)
        notice = {
            "message": f"agentsup: {subject} {state} on {result.harness}. {failure.message}",
            "class": failure.class_,
            "resets_at": failure.resets_at,
            "fatal": fatal,
            "harness": result.harness,
            "run_id": result.run_id,
        }
        sending = tree.Command(
            argv=commands.shell(command), cwd=os.getcwd(), env=os.environ, time_limit=_NOTICE_TIMEOUT
        )
        finished = await commands.run(sending, stdin=msgspec.json.encode(notice) + b"\n")
        return None if finished.exit.succeeded else f"The --notify command {finished.how}."
