"""What the supervisor needs to know of a CLI. A new CLI fills in one `Harness`."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from .conversation import Conversation
from .errors import Unrepeatable, UsageError
from .events import Call
from .parsing.command_lines import Args
from .parsing.lines import Json
from .reader import Reader
from .session_log import SessionLog
from .verdict.evidence import StoppedBy
from .verdict.rules import ENDINGS, Rule, Rules, table

Access = Literal["read", "edit", "full"]
_MAX_PREFIX = 200

# The forms of a first prompt. Whatever follows a slash command is taken for its arguments, so the briefing must then go
# beside it, or wait for a reminder.
TASK_AND_BRIEFING = "{task}\n\n{briefing}"
BRIEFING_ALONE = "{briefing}"  # `Invocation.stdin` adds the command.
TASK_ALONE = "{task}"


class Home(Struct, frozen=True):
    """The place in which a program keeps its settings, its login or its data."""

    usual: str  # Below the user's home.
    variable: str  # The one that moves it, if any.
    below_variable: str = ""

    def path(self, env: Mapping[str, str], cwd: str) -> PurePath:
        """A CLI takes a relative path to start at its working directory."""
        if env.get(self.variable):
            return PurePath(cwd, env[self.variable], self.below_variable)
        return PurePath(cwd, env.get("HOME", ""), self.usual)


class AttemptRequest(Struct, frozen=True, kw_only=True):
    """One attempt, as the supervisor wants it."""

    model: str | None = None
    access: Access | None = None
    trust: bool = False
    args: tuple[str, ...] = ()
    resume: str | None = None
    new_session: str | None = None  # A random UUID, for a CLI that must be told the id of a session that it begins.
    opening: bool = True  # The run has had no session yet, so native flags that pick one still apply.
    handoff: bool = False  # The prompt tells of earlier attempts.
    slash_command: str | None = None  # The task, if it may be one and the prompt has more than the task.
    is_trial: bool = False  # The prompt is not the task, and `access` overrules the native flags.
    recalled: tuple[bytes, ...] = ()  # With a handoff: the lines of earlier attempts that `Harness.recalls`.
    resumes_its_own: bool = False  # An earlier attempt of this run has been in the session.
    safer: bool = False
    allow: tuple[str, ...] = ()  # The starts of commands that may run under `edit` too.
    schema: Json | None = None  # For the answer.
    folder: str = "."  # Where `Invocation.files` are written.
    keep_mcp: bool = False
    capped: bool = False  # The run has a cap on spending.
    spent_usd: float = 0  # By this CLI's earlier attempts, if it `has_own_budget`.
    root: bool = False
    cwd: str = "."
    real_cwd: str = "."  # With its symbolic links resolved.
    checkout_cwd: str | None = None  # In a worktree: the same directory in the user's own checkout.
    env: Mapping[str, str] = {}
    files: Mapping[str, str] = {}  # The text of `Harness.config_files`, by path.
    answers: Mapping[tuple[str, ...], str | None] = {}  # The output of each `Harness.probe`; None if it failed.
    program: str | None = None  # The real path of the CLI, unless it is started through a launcher.


class Invocation(Struct, frozen=True):
    """What follows the executable. The prompt always goes on stdin."""

    args: tuple[str, ...]
    env: Mapping[str, str] = {}
    stdin: Callable[[str], str] = str  # From the prompt.
    first_prompt: str = TASK_AND_BRIEFING
    switched_off: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    kill_when: tuple[StoppedBy, ...] = ()  # At these stops the CLI gets SIGKILL. Its tools still get the grace.
    placeholders: tuple[str, ...] = ()  # Empty directories that the CLI may leave behind when it is ended.
    takes_schema: bool = False  # The CLI is given the schema itself, so the prompt need not have it.
    stop_hooks: bool = False  # A configured hook could end the turn, and the stream would not say so.
    files: Mapping[str, str] = {}  # The text of those that the arguments name, by their name in the attempt's folder.


class Unsupervised(Exception):
    """A command line that must run as it is. The message, if any, tells the user why."""


class UnsupervisedSession(Unsupervised):
    """One that serves a client for as many turns as that likes."""


class CommandLine(Struct, frozen=True, kw_only=True):
    """A user's own command line, taken apart."""

    args: tuple[str, ...]
    prompt: str | None
    resume: str | None = None
    model: str | None = None
    # The format asked for, if it is not the JSONL stream: its text, from the events of the turn.
    render: Callable[[Iterable[Json]], Iterable[str]] | None = None
    answer_file: str | None = None  # Where the CLI saves its answer on the way out.
    exit_code: Callable[[int], int] = lambda code: code  # In this format, from the one that goes with JSONL.
    reads_pipe: bool = True  # Beside a prompt argument.
    needs_pipe: bool = False  # On a terminal, this command line would be interactive.
    or_redirection: bool = False  # With `needs_pipe`: a stdout that is no terminal does as well as a pipe on stdin.
    converse: Callable[[str], Conversation] | None = None  # For a two-way session. It takes a random UUID.


class Wrapper(Struct, frozen=True, kw_only=True):
    """How to stand in for the CLI, and make one turn out of several attempts."""

    parse: Callable[[Sequence[str]], CommandLine]
    join: Callable[[str, str], str] | None  # A prompt argument and piped input, as the CLI combines them.
    patience: float | None  # How long it waits for that input; None is for ever.
    opens: Callable[[Json], str | None]  # A name for an event that a turn has just once, at its start.
    ends: Callable[[Json], bool]  # A terminal event, or the error that announces one.
    failed: Callable[[str], Json]  # The terminal event for a turn that was cut off, with this message.
    session_key: str
    renumber: Callable[[Json, int], Json] = lambda event, attempt: event


class CallProcess(Struct, frozen=True, kw_only=True):
    """How to find a call that has outlived its CLI. In doubt, the answer is no."""

    runs: Callable[[Call, Sequence[str]], bool]  # Whether a session's leader with these arguments is that call.
    is_output: Callable[[str], bool]  # Whether a file that it has open is the call's output.


class Harness(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    programs: tuple[str, ...]  # Its names on PATH; the first is the one that is run.
    package: str | None = None  # On npm.
    tested: str | None = None  # The version that the live tests drive.
    also_tested: Mapping[str, str] = {}  # Other major versions that they drive, by their package.
    home: Home | None = None
    logins: tuple[Home, ...] = ()  # Where it keeps them, besides its home.
    keys: Callable[[AttemptRequest], Collection[str]] = lambda request: ()  # The variables that it may log in with.
    # For a CLI with no sandbox, which runs in ours: the folders that it must be able to write to.
    data_folders: tuple[Home, ...] = ()
    cached_code: tuple[Home, ...] = ()  # What it runs from among the build caches. No sandbox may write there.
    invoke: Callable[[AttemptRequest], Invocation]
    reader: type[Reader]
    rules: Rules = {}
    recognises: Callable[[Json], bool] = lambda event: False
    wrapper: Wrapper | None = None
    # The arguments of a question to the CLI. It is called again with each answer, until it has no new question.
    probe: Callable[[AttemptRequest], tuple[str, ...] | None] = lambda request: None
    probe_environment: Callable[[AttemptRequest], Mapping[str, str]] = lambda request: {}
    config_files: Callable[[AttemptRequest], Sequence[str]] = lambda request: ()  # Glob patterns.
    recalls: Callable[[bytes], bool] | None = None  # Whether a line of output bears on how later attempts are invoked.
    directory: Callable[[Sequence[str]], str | None] = lambda args: None  # Where native arguments make it work.
    is_read_only: Callable[[Sequence[str]], bool] = lambda args: False  # By its arguments, so that denials are meant.
    has_own_budget: Callable[[Sequence[str]], bool] = lambda args: False  # In dollars, by its arguments.
    fork_flags: tuple[str, ...] = ()  # With one of these, a resumed conversation goes on under a new id.
    cumulative_tokens: bool = False  # Whether a report covers the session's earlier processes too.
    resume_is_sure: bool = True  # False if a resume can silently open an empty session.
    needs_allow: bool = False  # Whether `AttemptRequest.allow` is the way to permit a command that was denied.
    session_log: SessionLog | None = None
    usage_in_stream: bool = False  # The stream has each request's, so a cap on spending needs no session log.
    call_process: CallProcess | None = None  # Without it, a crash ends the calls in flight too.

    def rule_id(self, rule: Rule) -> str:
        """As a failure names it, and as `--disable-rule` takes it."""
        return f"{self.name}/{rule.id}"

    def rule_ids(self) -> list[str]:
        return list(dict.fromkeys(self.rule_id(rule) for ending in ENDINGS for rule in table(self.rules, ending)))


def is_configured(request: AttemptRequest, pattern: str) -> bool:
    """Whether a config file or a native argument has it."""
    return any(re.search(pattern, text) for text in (*request.files.values(), *request.args))


def without_access_flags(request: AttemptRequest, native: Args, *flags: str) -> Args:
    """Native flags that would contradict `--access` are refused, except in a trial, which drops them."""
    clash = native.only(*flags)
    if request.access and clash and not request.is_trial:
        raise UsageError(f"--access conflicts with the native flag {clash[0].name}", "give only one of the two")
    return native.without(*flags) if request.access else native


def allowed_prefixes(request: AttemptRequest) -> list[str]:
    """Those of `--allow` that add something. They are plain words, which no rule's syntax can take for more."""
    if request.access != "edit":
        return []
    for prefix in request.allow:
        if len(prefix) > _MAX_PREFIX:
            raise UsageError(f"an --allow prefix is over {_MAX_PREFIX} characters", "give the command's first words")
        special = re.search(r"[^\w @%+=:,./~^-]", prefix)
        if special:
            raise UsageError(
                f"--allow {prefix!r} has the character {special[0]!r}, and a prefix is plain words",
                'give the first words of one command, as in --allow "npm test"; any arguments may follow them',
            )
    return list(dict.fromkeys(" ".join(prefix.split()) for prefix in request.allow))


def repeated_caps(request: AttemptRequest, caps: Iterable[str]) -> list[str]:
    """A warning for each of the CLI's own caps on spending, once an earlier attempt may have used it up."""
    if request.opening:
        return []
    return [f"{cap} starts from zero on each attempt. To cap the whole run, use --max-cost." for cap in caps]


def no_new_worktree(native: Args, reuses_a_named_one: bool = False) -> None:
    if native.has("--worktree") and not (reuses_a_named_one and native.value("--worktree")):
        raise Unrepeatable(
            "after a crash, this --worktree would not lead back to the same worktree",
            "give --worktree to `agentsup run` itself, or make one with `git worktree add` and pass it as --cwd",
        )


def sole_prompt(args: Args, words: Sequence[str]) -> str | None:
    """The prompt among a command line's positional `words`, or None if it comes on stdin."""
    if len(words) > 1:
        raise Unsupervised("it has more than one positional argument")
    unsure = [arg.name for arg in args if arg.unsure]
    if unsure and not words:
        raise Unsupervised(
            f"it is ambiguous whether the word after the unknown flag {unsure[0]} is its value or the prompt"
            f" (write {unsure[0]}=VALUE, or put the prompt first)"
        )
    return words[0] if words else None
