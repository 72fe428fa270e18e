"""The `agentsup` command. It may use every other folder, and a subcommand's module is imported only if it is used."""

import argparse
import gc
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from .. import __version__

# For each: its module in `commands/`, and what it does.
COMMANDS = {
    "run": ("run", "give a task to an agent, and see it through"),
    "wrap": ("wrap", "supervise a command of your own, such as `claude -p`"),
    "batch": ("batch", "run a file of jobs, restartably"),
    "land": ("land", "merge the jobs' work into your branch, tested together"),
    "worker": ("batch", "take batch jobs from a Temporal server"),
    "runs": ("stored", "list the stored runs"),
    "show": ("stored", "show a run, or follow it live"),
    "diff": ("stored", "print what a run changed, as a patch"),
    "resume": ("run", "go on with a run, or give it an answer or feedback"),
    "stop": ("stored", "cancel a running run"),
    "export": ("stored", "save a run as redacted recordings, for a bug report"),
    "prune": ("housekeeping", "delete old runs, or the one that you name"),
    "cooldowns": ("housekeeping", "list or clear the limits that runs have met"),
    "replay": ("replay", "judge saved output, without running anything"),
    "rules": ("replay", "list the rules that classify failures"),
    "doctor": ("doctor", "check the CLIs and this system"),
    "demo": ("demo", "watch a simulated batch crash, recover and land"),
    "bench": ("bench", "run the benchmarks"),
}
_YOUNG_OBJECTS = 20_000  # More than the events of one piece of output, which are then gone before anyone looks.
_LAUNCHING = ("run", "wrap", "batch", "resume", "land")
_EXAMPLES = """examples:
  agentsup demo
  agentsup run codex "Fix the failing test" --access edit
  agentsup wrap -- claude -p "Summarise this repository"

`agentsup COMMAND --help` has the options of each command."""


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, doc: str, usage: str | None = None) -> None:
        description, _, examples = doc.partition("examples:")
        # Prose is fitted to 80 columns. An indented list stays as it is.
        paragraphs = [each if "\n " in each else textwrap.fill(each, 79) for each in description.split("\n\n")]
        super().__init__(
            prog,
            usage,
            "\n\n".join(paragraphs),
            f"examples:{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        from .views import terminal

        hint = f"see `{self.prog} --help`"
        is_stray = "unrecognized arguments" in message or "ignored explicit argument" in message
        if is_stray and self.get_default("dash_hint"):
            hint += f"; {self.get_default('dash_hint')}"
        self.exit(2, terminal.complaint(message, hint) + "\n")


def program(argv: Sequence[str] | None = None) -> NoReturn:
    """`main`, and then an exit without Python's teardown.

    That takes time, and Temporal's SDK has threads that cannot be stopped, which can hang or abort it.
    """
    try:
        status = main(argv)
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    os._exit(status)  # Nothing is left to flush, since `terminal` writes unbuffered.


def main(argv: Sequence[str] | None = None) -> int:
    for fd in (0, 1, 2):  # Keep a file of ours from taking the place of a closed stream.
        with suppress(OSError):
            os.fstat(fd)
            continue
        os.open(os.devnull, os.O_RDONLY)
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0].startswith("-") or words[0] == "help":
        listing = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items())
        doc = f"Supervises coding-agent CLIs, and finishes the job when they fail.\n\ncommands:\n{listing}\n{_EXAMPLES}"
        parser = Parser("agentsup", doc, "agentsup COMMAND [options]")
        parser.add_argument("--version", action="version", version=f"agentsup {__version__}")
        parser.parse_args([word for word in words[:1] if word != "help"])
        print(parser.format_help(), end="", flush=True)
        return 0 if words else 2

    try:
        return _dispatch(words[0], words[1:])
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return _complain(error, words[0])


def _dispatch(name: str, words: list[str]) -> int:
    if name not in COMMANDS:
        from agentsup_harnesses.errors import unknown

        raise unknown("command", name, COMMANDS)
    import inspect

    # Imports make no garbage. Looking for it, then and at exit, would take a fifth of a short run's time.
    gc.disable()
    module = import_module(f".commands.{COMMANDS[name][0]}", __name__)
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    command = getattr(module, f"{name}_command")
    parser = Parser(f"agentsup {name}", inspect.getdoc(command) or "")
    getattr(module, f"{name}_flags")(parser)
    native: list[str] = []
    if parser.get_default("native") is not None and "--" in words:
        split = words.index("--")
        native = words[split + 1 :]
        words = words[:split]
    args = parser.parse_intermixed_args(words)
    args.native = native
    args.words = words
    status: int = command(args)
    return status


def _complain(error: Exception, command: str) -> int:
    """Prints an error, or every one of a group, and returns the exit code. A bug of ours is raised again."""
    from agentsup_harnesses.errors import Error

    from .views import terminal

    if isinstance(error, ExceptionGroup):
        expected, bugs = error.split((Error, OSError))
        codes = [_complain(each, command) for each in expected.exceptions] if expected else []
        if bugs:
            raise bugs from None
        return codes[0]
    if isinstance(error, OSError):
        terminal.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    if not isinstance(error, Error):
        raise error
    # A reader such as `head` may leave when it has seen enough, unless that costs it the result of a run.
    if not isinstance(error.__cause__, BrokenPipeError) or command in _LAUNCHING:
        terminal.complain(str(error), error.hint)
    return error.exit_code
