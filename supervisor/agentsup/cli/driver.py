"""Supervises one run in the foreground: its signals, its view, and its result."""

from collections.abc import Callable, Sequence

import trio
from msgspec import Struct

from agentsup_harnesses.events import Event

from ..engine.delivery import Consumer
from ..engine.invocation import locate
from ..engine.loop import supervise
from ..engine.progress import Latest
from ..job import Job, Policy, targets
from ..recovery.table import exit_code
from ..result import Result
from ..store.runs import OwnedRun
from .signals import Interrupt, interruptible
from .views import terminal
from .views.live import Show, view
from .views.story import Story


class Form(Struct, frozen=True):
    """What the user wants printed."""

    json: bool = False
    events: bool = False
    quiet: bool = False
    verbose: bool = False


async def aside(write: Callable[..., object], *arguments: object) -> None:
    """A write can block for as long as its reader likes, so it never happens on the loop."""
    await trio.to_thread.run_sync(write, *arguments, abandon_on_cancel=True)


def narrator(story: Story, show: Show, form: Form) -> Consumer:
    async def consume(events: Sequence[Event]) -> None:
        if form.events:
            await aside(terminal.out_json, *events)
        lines = list(story.tell(events))
        if lines and not form.quiet:
            await aside(show, lines)

    return consume


async def notify(command: str | None, result: Result, show: Show) -> None:
    if command:
        from ..engine.notices import Notifier

        warning = await Notifier().failed(command, f"run {result.run_id}", result, fatal=True)
        if warning:
            show([("yellow", f"warning: {terminal.one_line(warning, 400)}")])


def print_result(result: Result, form: Form) -> None:
    if form.json:
        terminal.out_json(result)
    elif result.status == "succeeded" and not form.events:
        is_data = any(check.kind == "schema" for check in result.checks)
        if is_data:
            terminal.out_json(result.data)
        else:
            terminal.answer(result.text)


def missing_fallbacks(job: Job) -> list[str]:
    """Warnings, since otherwise this shows only when the fallback is needed."""
    own, *fallbacks = targets(job)
    missing = [target for target in fallbacks if target.command != own.command and not locate(job, target)]
    return [f"the fallback {target} cannot be used: {target.command[0]} is not on PATH" for target in missing]


def drive(run: OwnedRun, job: Job, policy: Policy, form: Form, at_the_end: Callable[[], None] = lambda: None) -> int:
    """`at_the_end` is called before the result is printed."""
    for warning in missing_fallbacks(job):
        terminal.warn(warning)
    story = Story(form.verbose)
    latest = Latest()
    notify_command = run.notify_command()

    async def main(show: Show) -> Interrupt:
        async with interruptible(policy.grace) as interrupt:
            consume = narrator(story, show, form)
            result = await supervise(run, job, policy, stop=interrupt.stop, consume=consume, on_progress=latest)
            await notify(notify_command, result, show)
        return interrupt

    with view(story.status, live=not form.quiet and not form.events) as show:
        interrupt = trio.run(main, show)
    at_the_end()
    result = latest.progress.result
    if result:
        try:
            print_result(result, form)
        finally:
            if not form.quiet or result.status != "succeeded":
                show(list(story.summary(result, latest.progress.words, story.denied)))
    if not result or (interrupt.gave_up and form.events):
        return 128 + (interrupt.signal or 15)
    return exit_code(result, interrupt.signal)
