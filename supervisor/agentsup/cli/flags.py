"""The flags that several commands share, the config file that gives them defaults, and what a RUN names."""

import os
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from agentsup_harnesses.errors import UsageError

from ..options import OPTIONS, Option, Section, Settings, convert, flag_of, layered
from ..store import home, names
from ..store.runs import Run
from ..values import COUNT, MAX_FILE, SWITCH, Kind, read_text
from .views import terminal

_HEADINGS: dict[Section, str] = {
    "job": "the agent and its place",
    "checks": "checks and their sandbox",
    "recovery": "recovery",
    "limits": "limits (a TIME reads 90, 90s, 15m or 1h30m)",
}


def typed(kind: Kind) -> Callable[[str], object]:
    def parse(word: str) -> object:
        try:
            return kind.parse(word)
        except UsageError as error:
            raise ArgumentTypeError(str(error)) from None
        except ValueError as error:
            raise ArgumentTypeError(f"{word[:60]!r} is not {error}") from None

    return parse


def add_options(parser: ArgumentParser, is_taken: Callable[[str, Option], bool] = lambda name, option: True) -> None:
    """The flags of the options that this command takes. One that is not given leaves nothing in the namespace."""
    common = parser.add_argument_group("to begin with")
    groups = {section: parser.add_argument_group(heading) for section, heading in _HEADINGS.items()}
    for name, option in OPTIONS.items():
        if option.section and is_taken(name, option):
            group = common if option.is_common else groups[option.section]
            _add_option(partial(group.add_argument, dest=name, default=SUPPRESS), name, option)


def _add_option(add: Callable[..., object], name: str, option: Option) -> None:
    """With its opposite, which undoes what the config file or an earlier start has set."""
    flag = flag_of(name)
    opposite = flag_of(f"no_{name}")
    kind = option.kind
    if kind is SWITCH:  # The help shows the one that changes the default.
        add(flag, action="store_true", help=SUPPRESS if option.default else option.help)
        add(opposite, action="store_false", help=option.help if option.default else SUPPRESS)
        return
    help = f"{option.help}; repeatable" if kind.repeatable else option.help
    if option.default:
        help += f" (default: {kind.show(option.default)})"
    add(flag, action="extend" if kind.repeatable else "store", type=typed(kind), metavar=kind.metavar, help=help)
    if option.in_config:
        add(opposite, action="store_const", const=[] if kind.repeatable else option.default, help=SUPPRESS)


def add_config(parser: ArgumentParser | _ArgumentGroup) -> None:
    help = "defaults, of which --no-NAME undoes any one; repeatable (default: ~/.config/agentsup/config.toml)"
    parser.add_argument("--config", action="append", metavar="FILE", help=help)


def add_volume(parser: ArgumentParser | _ArgumentGroup) -> None:
    volume = parser.add_mutually_exclusive_group()
    volume.add_argument("-q", "--quiet", action="store_true", help="report only a failure")
    volume.add_argument("-v", "--verbose", action="store_true", help="report every message and tool call")


def add_output(parser: ArgumentParser | _ArgumentGroup) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the result as one JSON object")
    form.add_argument("--events", action="store_true", help="print every event as a line of JSON, live")
    add_volume(parser)
    add_summary(parser)


def add_summary(parser: ArgumentParser | _ArgumentGroup) -> None:
    parser.add_argument("--summary", metavar="FILE", help="append a report in Markdown, such as $GITHUB_STEP_SUMMARY")


def add_config_for_tables(parser: ArgumentParser) -> None:
    parser.add_argument("--config", action="append", metavar="FILE", help="for its [prices] and [targets] alone")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, a unique part of it, a batch job's id, or `last`")


def given(args: Namespace) -> Settings:
    return {name: value for name, value in vars(args).items() if name in OPTIONS and OPTIONS[name].section}


def read_config(given: Sequence[str] | None) -> Settings:
    """Never from the project, where an agent could write a `rollback` for us to run."""
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    if not folder.is_absolute():
        folder = Path.home() / ".config"
    usual = folder / "agentsup/config.toml"
    paths = map(Path, given) if given else filter(os.path.exists, [usual])
    return layered(*map(_read_one, paths))


def _read_one(path: Path) -> Settings:
    text = read_text(path, MAX_FILE)
    if not text:
        return {}
    import tomllib

    try:
        raw = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", 'a line reads like: idle-timeout = "15m"') from None
    return convert(raw, str(path), {name: option for name, option in OPTIONS.items() if option.in_config})


def find_run(name: str) -> Run:
    run = names.find(home.default(), name)
    terminal.learn_secrets_of(run.path)
    return run


def add_temporal(parser: ArgumentParser, server: str) -> None:
    count = typed(COUNT)
    parser.add_argument("-j", "--jobs", type=count, default=4, metavar="N", help="jobs at once here (default: 4)")
    group = parser.add_argument_group("Temporal")
    group.add_argument("--temporal", metavar="ADDRESS", help=server)
    group.add_argument("--namespace", metavar="NAME", help="(default: the profile's, or default)")
    group.add_argument("--task-queue", default="agentsup", metavar="NAME", help="(default: agentsup)")
