"""The flags that several commands share."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Mapping

from agentsup_harnesses.errors import UsageError

from . import settings
from .settings import Option, Settings


def typed(convert: Callable[[object], object]) -> Callable[[str], object]:
    def parse(word: str) -> object:
        try:
            return convert(word)
        except UsageError as error:
            raise ArgumentTypeError(str(error)) from None
        except ValueError as error:
            raise ArgumentTypeError(f"{word[:60]!r} is not {error}") from None

    return parse


def add_options(parser: ArgumentParser, title: str, options: Mapping[str, Option]) -> None:
    group = parser.add_argument_group(title)
    for name, option in options.items():
        word = name.replace("_", "-")
        help = f"{option.help}; repeatable" if option.repeatable else option.help
        if option.convert is settings.switch:
            group.add_argument(f"--{word}", action="store_true", help=help, default=SUPPRESS)
            group.add_argument(f"--no-{word}", dest=name, action="store_false", help=SUPPRESS, default=SUPPRESS)
        else:
            action = "extend" if option.repeatable else "store"
            convert = typed(option.convert)
            group.add_argument(
                f"--{word}", action=action, type=convert, metavar=option.metavar, help=help, default=SUPPRESS
            )
        if name == "fallback":
            none = "use no fallback, whatever the config file says"
            group.add_argument("--no-fallback", dest=name, action="store_const", const=[], help=none, default=SUPPRESS)


def add_policy(parser: ArgumentParser) -> None:
    add_options(parser, "checks", settings.CHECK_OPTIONS)
    add_options(parser, "recovery", settings.RECOVERY_OPTIONS)
    add_options(parser, "limits (a TIME reads 90, 90s, 15m or 1h30m)", settings.LIMIT_OPTIONS)
    parser.add_argument("--config", metavar="FILE", help="defaults (default: ~/.config/agentsup/config.toml)")


def add_volume(parser: ArgumentParser) -> None:
    volume = parser.add_mutually_exclusive_group()
    volume.add_argument("-q", "--quiet", action="store_true", help="report only a failure")
    volume.add_argument("-v", "--verbose", action="store_true", help="report every message and tool call")


def add_output(parser: ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the result as one JSON object")
    form.add_argument("--events", action="store_true", help="print every event as a line of JSON, live")
    add_volume(parser)
    add_summary(parser)


def add_summary(parser: ArgumentParser) -> None:
    parser.add_argument("--summary", metavar="FILE", help="append a report in Markdown, such as $GITHUB_STEP_SUMMARY")


def add_config_for_prices(parser: ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="for its [prices] alone")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, a unique part of it, a batch job's id, or `last`")


def given(args: Namespace) -> Settings:
    return {name: value for name, value in vars(args).items() if name in settings.OPTIONS}


def add_temporal(parser: ArgumentParser, server: str) -> None:
    count = typed(settings.count)
    parser.add_argument("-j", "--jobs", type=count, default=4, metavar="N", help="jobs at once here (default: 4)")
    group = parser.add_argument_group("Temporal")
    group.add_argument("--temporal", metavar="ADDRESS", help=server)
    group.add_argument("--namespace", metavar="NAME", help="(default: the profile's, or default)")
    group.add_argument("--task-queue", default="agentsup", metavar="NAME", help="(default: agentsup)")
