"""Writing to stdout and stderr, so that an agent's text stays text.

What an agent or a tool wrote may hold escape sequences, the commands of a CI runner, and secrets. All that is meant for
a person goes through `safe`. On a terminal, `view` keeps a few lines of status up to date beneath the others.
"""

import os
import re
import select
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from agentsup_harnesses.errors import Error
from agentsup_harnesses.parsing.cuts import start_of
from agentsup_harnesses.parsing.lines import ESCAPES

if TYPE_CHECKING:
    from ...store.redact import Redactor

_CONTROLS = rf"{ESCAPES}|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"

_GAP = 2  # Between the columns of a table.
_NARROWEST = 8


StyledLine = tuple[str, str]  # A rich style, and text that is safe to print.


class StdoutClosed(Error):
    exit_code = 141


def inert(text: str) -> str:
    """Without escape sequences, and with the commands of GitHub Actions, Azure and TeamCity broken."""
    text = re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", re.sub(_CONTROLS, "", text))
    return re.sub(r"#(?=#\w{0,8}\[)", "# ", text)


def redacted(text: str) -> str:
    return _redactor().secrets(text)


def learn_secrets(secrets: Iterable[str]) -> None:
    _redactor().add(secrets)


def learn_secrets_of(run_folder: Path) -> None:
    """Before anything of a stored run is printed."""
    _redactor().learn(run_folder)


@cache
def _redactor() -> "Redactor":
    from ...store.redact import Redactor

    return Redactor()


def safe(text: str) -> str:
    """For a person to read: inert, and without secrets."""
    return redacted(inert(text))


def last_lines(text: str, count: int, width: int = 160) -> list[str]:
    """Safe, and without the blank ones."""
    lines = [line.rstrip() for line in safe(text.replace("\r", "\n")).expandtabs(4).splitlines() if line.strip()]
    return [start_of(line, width) for line in lines[-count:]]


def one_line(text: str, width: int = 200) -> str:
    """For a person to read, so without secrets."""
    words = start_of(text, width * 4).split()
    return start_of(safe(" ".join(words)), width)


def write(fd: int, data: bytes) -> None:
    """Unbuffered, so that a thread which is stuck here holds no lock. A closed stderr is ignored."""
    view = memoryview(data)
    try:
        while view:
            with suppress(BlockingIOError):
                view = view[os.write(fd, view) :]
                continue
            select.select([], [fd], [])
    except OSError as error:
        if fd == 1:
            hint = "a run's result is kept: see `agentsup runs` and `agentsup show`"
            raise StdoutClosed(f"cannot write to stdout: {error.strerror}", hint) from error


def out(text: str = "") -> None:
    write(1, f"{text}\n".encode(errors="replace"))


def out_indented(text: str | None) -> None:
    """Below a row of a table."""
    for row in wrapped(text, width() - _GAP, keep_whole=False) if text else ():
        out(inert(" " * _GAP + row))


def err(text: str) -> None:
    write(2, f"{text}\n".encode(errors="replace"))


def complaint(message: str, hint: str = "") -> str:
    text = f"agentsup: error: {safe(message)}"
    return f"{text}\nhint: {safe(hint)}" if hint else text


def complain(message: str, hint: str = "") -> None:
    err(complaint(message, hint))


def warn(text: str) -> None:
    err(f"agentsup: warning: {one_line(text, 1000)}")


def answer(text: str) -> None:
    """Verbatim, unless a terminal or a CI runner may be reading."""
    in_ci = any(os.environ.get(name) for name in ("CI", "GITHUB_ACTIONS", "TF_BUILD", "TEAMCITY_VERSION"))
    watched = os.isatty(1) or (in_ci and not stat.S_ISREG(os.fstat(1).st_mode))
    if text:
        out((inert(text) if watched else text).removesuffix("\n"))


def json_lines(*values: object) -> bytes:
    """With escapes for what a terminal or a CI runner would act on; the values are unchanged."""
    data = msgspec.json.Encoder().encode_lines(values)
    data = re.sub(rb"#(?=#\w{0,8}\[)", rb"\\u0023", data)
    return re.sub(rb"\xc2([\x80-\x9f])", lambda found: b"\\u%04x" % found[1][0], data)


def out_json(*values: object) -> None:
    write(1, json_lines(*values))


def table(*rows: Sequence[str], fit: int | None = None, indent: int = 0) -> list[str]:
    """Plain columns, which stay easy to grep and to cut. The column `fit` is cut so that a row fits the terminal."""
    from rich.cells import cell_len
    from rich.text import Text

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if fit is not None:
        too_many = sum(widths) + _GAP * (len(widths) - 1) + indent - width()
        widths[fit] = min(widths[fit], max(widths[fit] - too_many, _NARROWEST))

    def fitted(cell: str, its_width: int) -> str:
        text = Text(cell)
        text.truncate(its_width, overflow="ellipsis", pad=True)
        return text.plain

    return [(" " * _GAP).join(map(fitted, row, widths)).rstrip() for row in rows]


def print_table(*rows: Sequence[str], fit: int | None = None) -> None:
    out("\n".join(table(*rows, fit=fit)))


def wrapped(text: str, width: int, keep_whole: bool = True) -> list[str]:
    """By the columns that it takes. A path that is too long is there to be copied, so it can be kept whole."""
    from rich.console import Console
    from rich.text import Text

    rows = []
    pieces = re.split(rf"([!-~]{{{width},}})", text) if keep_whole else [text]
    for place, piece in enumerate(pieces):
        if place % 2:
            rows.append(piece)
        elif piece.strip():
            rows += [row.plain.rstrip() for row in Text(piece).wrap(Console(), width)]
    return rows


def width() -> int:
    """Of stdout, or 80 if that is no terminal."""
    import shutil

    return max(shutil.get_terminal_size().columns, 40)


def some(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes = int(seconds // 60)
    return f"{minutes}m{int(seconds % 60):02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


Show = Callable[[Sequence[StyledLine]], None]
StatusLines = Callable[[], Sequence[StyledLine]]


def on_stdout(lines: Iterable[StyledLine]) -> None:
    for style, text in lines:
        out(f"hint: {text}" if style == "hint" else text)


def plain(lines: Iterable[StyledLine]) -> None:
    for style, text in lines:
        err(f"hint: {text}" if style == "hint" else f"agentsup: {text}")


@contextmanager
def view(status: StatusLines, live: bool = True, otherwise: Show = plain) -> Iterator[Show]:
    """Gives the function that prints lines. On a terminal, `status` is kept up to date beneath them."""
    if not live or not os.isatty(2) or os.environ.get("TERM") == "dumb":
        yield otherwise
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console = Console(stderr=True)
    spinner = Spinner("dots", style="cyan")

    def render() -> Group:
        # Text objects, never strings, in which rich would look for markup.
        first, *rest = [Text(text, style, no_wrap=True, overflow="ellipsis") for style, text in status()]
        spinner.text = first
        return Group(spinner, *rest)

    def show(lines: Sequence[StyledLine]) -> None:
        for style, text in lines:
            console.print(Text(f"hint: {text}") if style == "hint" else Text(text, style), soft_wrap=True)

    with Live(get_renderable=render, console=console, transient=True, redirect_stdout=False, refresh_per_second=8):
        yield show
