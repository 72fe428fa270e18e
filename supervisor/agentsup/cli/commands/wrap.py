"""`wrap`: the user's own command line, one-way or two-way."""

import os
import signal
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import trio
from msgspec.structs import replace

from agentsup_harnesses.errors import Error, Unrepeatable, UsageError
from agentsup_harnesses.events import Event
from agentsup_harnesses.harness import Unsupervised, UnsupervisedSession

from ...decide.table import exit_code_of_cancel
from ...engine import follow_ups
from ...engine.admission import admit_new, checked
from ...engine.delivery import Consumer, Latest
from ...engine.loop import supervise
from ...events import AttemptEnded
from ...options import OPTIONS, Job, Policy, Settings, build, flag_of
from ...store import home
from ...store.runs import OwnedRun
from ...wrap import relay
from ...wrap.command import Wrapped, take_apart
from ...wrap.relay import Outputs
from .. import flags, stdin
from ..driver import Interrupt, OutputFormat, interruptible, narrator, notify, write_off_loop
from ..views import terminal
from ..views.story import Story
from ..views.terminal import StyledLine, plain

_NO_PROMPT = "(a two-way session)"
_ONE_WAY_ONLY = ("fallback", "rollback", *(name for name, option in OPTIONS.items() if option.section == "checks"))
_CHECKS = ("verify", "protect")
_CAPS = ("max_cost", "max_tokens")


class CannotRun(Error):
    exit_code = 127


def wrap_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup wrap [options] -- COMMAND..."
    parser.set_defaults(native=[])
    parser.add_argument("--harness", help="which CLI the command is, if its name does not say")
    parser.add_argument("--for-sdk", action="store_true", help=SUPPRESS)  # The shims pass it.
    flags.add_options(parser, lambda name, option: option.section != "job")
    flags.add_config(parser)
    flags.add_volume(parser)


def wrap_command(args: Namespace) -> int:
    """Supervise your own headless command. Its output keeps its format, across any recovery.

    The exit code is the CLI's own, unless that is 0 for a turn that has failed, or the turn was stopped at a limit.
    What cannot be supervised, such as a login or an interactive session, runs unchanged.
    It is refused if you give a check or a cap with it, or if it is headless and the config file has one.

    examples:
      agentsup wrap -- codex exec --json "Fix the failing test"
      git diff | agentsup wrap --idle-timeout 5m -- claude -p "Review this"
      agentsup wrap -- npx @google/gemini-cli -p "Summarise README.md" -o json
    """
    if not args.native:
        raise UsageError("there is no command to wrap", 'put it after --, as in: agentsup wrap -- codex exec "..."')
    config = flags.read_config(args.config)
    given = flags.given(args)
    wrapped = None
    try:
        wrapped = take_apart(args.native, args.harness)
        chosen = _choose(wrapped, config, given, args.for_sdk)
        job, policy = _job(wrapped, chosen, args)  # Before stdin is taken.
    except (Unsupervised, Unrepeatable) as reason:
        is_session = isinstance(reason, UnsupervisedSession) or bool(wrapped and wrapped.command.converse)
        _pass_over(str(reason), config, given, is_sdks_session=args.for_sdk and is_session)
        _run_unchanged(args.native)
    prompt = _NO_PROMPT if wrapped.command.converse else _prompt(wrapped, policy)
    if not prompt.strip():
        _run_unchanged(args.native)  # The CLI has its own error for this.
    job = checked(replace(job, prompt=prompt))
    with OwnedRun.create(home.default()) as run:
        run.keep_notify_command(chosen.get("notify"))
        output = OutputFormat(quiet=args.quiet, verbose=args.verbose)
        if wrapped.command.converse:
            return _converse(wrapped, run, job, policy, output)
        return _stand_in(wrapped, run, job, policy, output, args.for_sdk)


def _choose(wrapped: Wrapped, config: Settings, given: Settings, for_sdk: bool) -> Settings:
    config = {key: value for key, value in config.items() if OPTIONS[key].section != "job"}
    if not wrapped.command.converse:
        return config | given
    _refuse_any(_CHECKS, {} if for_sdk else config, given, "a two-way session has no end at which to check its work")
    for key in _ONE_WAY_ONLY:
        if given.get(key):
            _tell([("", f"{flag_of(key)} does not apply to a two-way session")])
    config.pop("deadline", None)  # It is meant for a task, and a session lasts as long as its client likes.
    return {key: value for key, value in (config | given).items() if key not in _ONE_WAY_ONLY}


def _job(wrapped: Wrapped, chosen: Settings, args: Namespace) -> tuple[Job, Policy]:
    name = wrapped.harness.name
    fallback = [text for text in chosen.get("fallback", ()) if text.partition(":")[0] == name]
    if "fallback" in args and "fallback" in chosen and fallback != args.fallback:
        raise UsageError("another CLI cannot print this one's output", "fall back to a model, or use `agentsup run`")
    own = {
        "harness": name,
        "executable": wrapped.launcher,
        "args": wrapped.command.args,
        "model": wrapped.command.model,
        "resume": wrapped.command.resume,
        "prompt": "To be read.",
        "fallback": fallback,
        "ignore_cooldown": True,
        "closing_line": False,
        "changes": bool(chosen.get("protect")),
    }
    job, policy = build(chosen | own)
    for limit in wrapped.time_limits:
        policy = limit.applied_to(policy)
    return admit_new(job, policy, is_wrapped=True), policy


def _stand_in(wrapped: Wrapped, run: OwnedRun, job: Job, policy: Policy, output: OutputFormat, for_sdk: bool) -> int:
    story = Story(output.verbose)
    with ExitStack() as files:
        outputs = Outputs(run, files)
        interrupt = trio.run(_supervise, wrapped, run, job, policy, outputs, narrator(story, _tell, output))
    result = outputs.result
    if not result or interrupt.gave_up:  # Whatever became of the turn, our output is not whole.
        return exit_code_of_cancel(interrupt.signal)
    answer_file = wrapped.command.answer_file
    if result.status == "succeeded" and answer_file and result.attempts[-1].exit_code != 0:
        Path(answer_file).write_text(result.text, "utf-8")
    is_worth_telling = (len(result.attempts) > 1 or output.verbose) and not output.quiet
    if is_worth_telling and result.session_id:
        _tell([("", f"session {result.session_id}")])
    if is_worth_telling or result.status != "succeeded":
        _tell(list(story.summary(result, outputs.words if wrapped.command.render else "")))
    return wrapped.exit_code(result, interrupt.signal, for_sdk)


async def _supervise(
    wrapped: Wrapped, run: OwnedRun, job: Job, policy: Policy, outputs: Outputs, tell: Consumer
) -> Interrupt:
    notify_command = run.notify_command()

    async def consume(events: Sequence[Event]) -> None:
        if isinstance(events[-1], AttemptEnded):  # What we say of an attempt follows what it said itself.
            await outputs.attempts[events[-1].attempt.number - 1].stderr_copied.wait()
        await tell(events)

    follows = await trio.to_thread.run_sync(follow_ups.conversation_on_record, run.home, job)
    async with interruptible(policy.grace) as interrupt, trio.open_nursery() as nursery:
        if wrapped.command.render:
            nursery.start_soon(relay.rendered, outputs, wrapped.wrapper, wrapped.command.render, _writer(1))
        else:
            nursery.start_soon(relay.stream, outputs, wrapped.wrapper, _writer(1))
        nursery.start_soon(relay.stderr, outputs, _writer(2))
        result = await supervise(
            run,
            job,
            policy,
            follows=follows,
            stop=interrupt.stop,
            consume=consume,
            on_progress=outputs.on_progress,
            in_place=True,
        )
        await notify(notify_command, result, _tell)
    return interrupt


def _converse(wrapped: Wrapped, run: OwnedRun, job: Job, policy: Policy, output: OutputFormat) -> int:
    from uuid import uuid4

    from ...wrap.two_way import TwoWayClient

    assert wrapped.command.converse
    client = TwoWayClient(wrapped.command.converse(str(uuid4())), policy, run.path, _writer(1), _writer(2))
    story = Story(output.verbose)
    latest = Latest()
    notify_command = run.notify_command()

    async def converse() -> Interrupt:
        async with interruptible(policy.grace) as interrupt, client.connected():
            tell = narrator(story, _tell, output)
            result = await supervise(
                run, job, policy, stop=interrupt.stop, consume=tell, on_progress=latest, client=client, in_place=True
            )
            client.end(result)
            await notify(notify_command, result, _tell)
        return interrupt

    interrupt = trio.run(converse)
    result = latest.progress.result
    if not result or interrupt.gave_up:
        return exit_code_of_cancel(interrupt.signal)
    was_recovered = any(attempt.rung != "initial" for attempt in result.attempts)
    if result.status == "failed" or ((was_recovered or result.warnings or output.verbose) and not output.quiet):
        _tell(list(story.summary(result)))
    code = client.exit_code(result, interrupt.signal)
    return (wrapped.exit_code(result, interrupt.signal, for_sdk=True) or 1) if code is None else code


def _writer(fd: int) -> relay.Write:
    async def write(data: bytes) -> None:
        if data:
            await write_off_loop(terminal.write, fd, data)

    return write


def _tell(lines: Sequence[StyledLine]) -> None:
    """Every line of ours is marked, since the CLI's own are among them."""
    plain(("", f"hint: {text}" if style == "hint" else text) for style, text in lines)


def _pass_over(reason: str, config: Settings, given: Settings, is_sdks_session: bool) -> None:
    """The exit code of a command that runs unchanged must not pass for that of a check.

    With no `reason` it is not headless, so the config file is not meant for it. Nor are that file's checks meant for
    an SDK's session, which has no way to pass a flag.
    """
    why = f"this command cannot be supervised: {reason or 'it is not a headless turn'}"
    _refuse_any(_CHECKS, config if reason and not is_sdks_session else {}, given, why)
    _refuse_any(_CAPS, config if reason else {}, given, why)
    if reason:
        _tell([("", terminal.one_line(f"running this command unchanged, without recovery: {reason}", 400))])


def _refuse_any(keys: Sequence[str], config: Settings, given: Settings, why: str) -> None:
    for key in keys:
        if given.get(key):
            hint = f"change the command, or leave out {flag_of(key)}"
            raise UsageError(f"{flag_of(key)} cannot be enforced, since {why}", hint)
        if config.get(key) and key not in given:
            hint = f"change the command, or go without that: agentsup wrap {flag_of(f'no_{key}')} -- COMMAND"
            raise UsageError(f"the config file's {flag_of(key)} cannot be enforced, since {why}", hint)


def _run_unchanged(argv: Sequence[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(argv[0], list(argv))
    except OSError as error:
        raise CannotRun(f"cannot run {argv[0]}: {error.strerror}", "is it installed, and on PATH?") from None


def _prompt(wrapped: Wrapped, policy: Policy) -> str:
    """Bytes that are not UTF-8, as in a diff of a Latin-1 file, are replaced, as Claude Code and Gemini do."""
    prompt = wrapped.command.prompt
    wrapper = wrapped.wrapper
    if prompt is None:
        return stdin.read("replace")
    if os.isatty(0) or not wrapper.join or not wrapped.command.reads_pipe:
        return prompt
    ready = stdin.is_ready(within=wrapper.patience or 3)
    if not ready and wrapper.patience is None:  # The CLI would wait for ever, and in silence.
        _tell([("", "waiting for input on stdin; if there is none, add </dev/null")])
        ready = stdin.is_ready(within=policy.startup_timeout)
    piped = stdin.read("replace") if ready else ""
    return wrapper.join(prompt, piped) if piped.strip() else prompt
