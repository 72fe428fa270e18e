"""Supervise your own headless command. Its stdout and its exit code stay what they would be.

What cannot be supervised, such as a login or an interactive session, runs unchanged.

examples:
  agentsup wrap -- codex exec --json "Fix the failing test"
  git diff | agentsup wrap --idle-timeout 5m -- claude -p "Review this"
  agentsup wrap -- npx @google/gemini-cli -p "Summarise README.md" -o json
"""

import os
import select
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import trio
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Event
from agentsup_harnesses.exceptions import Error, Unrepeatable, UsageError
from agentsup_harnesses.failures import F
from agentsup_harnesses.harness import Command, Unsupervised, Wrapper

from .. import delivery, recording, settings
from ..engine import Engine, admit
from ..events import AttemptEnded, AttemptStarted
from ..job import Policy, checked
from ..relay import Relay
from ..result import Result
from ..store import home
from ..store.runs import OwnedRun
from . import flags, terminal
from .driver import aside, interruptible, narrator, notify
from .run import read_stdin
from .story import Line, Story, exit_code
from .view import plain

_POLL = 0.05


class CannotRun(Error):
    exit_code = 127


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup wrap [options] -- COMMAND..."
    parser.set_defaults(native=[])
    parser.add_argument("--harness", help="which CLI the command is, if its name does not say")
    flags.add_policy(parser)
    flags.add_volume(parser)


def main(args: Namespace) -> int:
    if not (argv := args.native):
        raise UsageError("there is no command to wrap", 'put it after --, as in: agentsup wrap -- codex exec "..."')
    config = settings.read_config(args.config)
    chosen = {key: value for key, value in config.items() if key not in settings.JOB_OPTIONS} | flags.given(args)
    try:
        harness, launcher = harnesses.identify(argv, args.harness)
        if not (wrapper := harness.wrapper):
            raise Unsupervised(f"{harness.title} cannot be wrapped")
        command = wrapper.parse(argv[launcher:])
        if os.isatty(0) and (command.needs_pipe or command.prompt is None):
            raise Unsupervised
    except Unsupervised as reason:
        _run_unchanged(argv, str(reason))
    fallback = [name for name in chosen.get("fallback", ()) if name.partition(":")[0] == harness.name]
    if fallback != getattr(args, "fallback", fallback):
        raise UsageError("another CLI cannot print this one's output", "fall back to a model, or use `agentsup run`")
    own = {"harness": harness.name, "executable": argv[:launcher], "fallback": fallback, "ignore_cooldown": True}
    job, policy = settings.build(chosen | own | {"prompt": "To be read."})
    try:  # Before stdin is taken.
        job = admit(replace(job, args=command.args, model=command.model, resume=command.resume), policy)
    except Unrepeatable as reason:
        _run_unchanged(argv, str(reason))
    if not (prompt := _prompt(command, wrapper, policy)).strip():
        _run_unchanged(argv, "")  # The CLI has its own error for this.
    job = checked(replace(job, prompt=prompt))
    with OwnedRun.create(home.default()) as run, closing(Relay(run, wrapper, command)) as relay:
        engine, story = Engine(run, job, policy), Story(args.verbose)
        signalled = trio.run(_supervise, engine, relay, narrator(story, _tell, args), chosen.get("notify"))
    if not (result := engine.result):
        return 128 + (signalled or 15)
    if result.status == "succeeded" and command.answer_file and result.attempts[-1].exit_code != 0:
        Path(command.answer_file).write_text(result.text, "utf-8")
    eventful = len(result.attempts) > 1 or args.verbose
    if eventful and result.session_id and not args.quiet:
        _tell([("", f"session {result.session_id}")])
    if result.status != "succeeded" or (eventful and not args.quiet):
        _tell(list(story.summary(result, engine.words if command.render else "")))
    return _exit_code(result, signalled, command)


def _tell(lines: Sequence[Line]) -> None:
    """Every line of ours is marked, since the CLI's own are among them."""
    plain(("", f"hint: {text}" if style == "hint" else text) for style, text in lines)


def _run_unchanged(argv: Sequence[str], reason: str) -> NoReturn:
    if reason:
        _tell([("", terminal.one_line(f"running this command unchanged, without recovery: {reason}", 400))])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(argv[0], list(argv))
    except OSError as error:
        raise CannotRun(f"cannot run {argv[0]}: {error.strerror}", "is it installed, and on PATH?") from None


def _prompt(command: Command, wrapper: Wrapper, policy: Policy) -> str:
    """Bytes that are not UTF-8, as in a diff of a Latin-1 file, are replaced, as Claude Code and Gemini do."""
    if command.prompt is None:
        return read_stdin("replace")
    if os.isatty(0) or not wrapper.join or not command.reads_pipe:
        return command.prompt
    ready = select.select([0], [], [], wrapper.patience or 3)[0]
    if not ready and wrapper.patience is None:  # The CLI would wait for ever, and in silence.
        _tell([("", "waiting for input on stdin; if there is none, add </dev/null")])
        ready = select.select([0], [], [], policy.startup_timeout)[0]
    piped = read_stdin("replace") if ready else ""
    return wrapper.join(command.prompt, piped) if piped.strip() else command.prompt


async def _supervise(engine: Engine, relay: Relay, tell: delivery.Consumer, notify_command: str | None) -> int | None:
    stderr = _Stderr()
    finished = trio.Event()

    async def consume(batch: Sequence[Event]) -> None:
        if isinstance(batch[-1], AttemptEnded):
            await stderr.copy()
        await tell(batch)
        if isinstance(started := batch[-1], AttemptStarted):
            stderr.path, stderr.offset = engine.run.attempt(started.number) / recording.STDERR, 0

    async def copy_stderr() -> None:
        while not finished.is_set():
            await stderr.copy()
            with trio.move_on_after(_POLL):
                await finished.wait()

    async def copy_stdout() -> None:
        while not finished.is_set():
            await _print(relay.pull())
            with trio.move_on_after(_POLL):
                await finished.wait()
        if engine.result:
            await _print(relay.finish(engine.result))

    async with interruptible(engine.policy.grace) as interrupt, trio.open_nursery() as nursery:
        nursery.start_soon(copy_stdout)
        nursery.start_soon(copy_stderr)
        result = await delivery.supervise(engine, consume, interrupt.work)
        finished.set()
        if result:
            await notify(notify_command, result, _tell)
    return interrupt.signal


async def _print(pieces: Iterator[bytes]) -> None:
    for piece in pieces:
        await (aside(lambda: terminal.write(1, piece)) if piece else trio.sleep(0))  # noqa: B023 (awaited at once)


class _Stderr:
    """Passes the current attempt's stderr through."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.offset = 0
        self._lock = trio.Lock()

    async def copy(self) -> None:
        async with self._lock:
            if self.path and self.path.exists() and self.path.stat().st_size > self.offset:
                await aside(self._copy)

    def _copy(self) -> None:
        assert self.path
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while data := file.read(2**16):
                self.offset += len(data)
                terminal.write(2, data)


def _exit_code(result: Result, signalled: int | None, command: Command) -> int:
    """The CLI's own, unless it would misreport the turn."""
    last = result.attempts[-1] if result.attempts else None
    if not last or last.stopped_by or result.status == "cancelled":
        return exit_code(result, signalled)
    if last.succeeded:
        return last.exit_code or 0
    if last.signal:
        return 128 + last.signal
    cut_off = last.state in ("not_started", "running") or (last.failure and last.failure.class_ is F.INTERRUPTED)
    return command.exit_code(last.exit_code or 0) or (exit_code(result) if cut_off else 0)
