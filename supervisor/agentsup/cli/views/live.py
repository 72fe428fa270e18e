"""Where a story goes: plain lines on stderr or, on a terminal, the live view."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from . import terminal
from .terminal import Line

Show = Callable[[Sequence[Line]], None]
Status = Callable[[], Sequence[Line]]


def on_stdout(lines: Iterable[Line]) -> None:
    for style, text in lines:
        terminal.out(f"hint: {text}" if style == "hint" else text)


def plain(lines: Iterable[Line]) -> None:
    for style, text in lines:
        terminal.err(f"hint: {text}" if style == "hint" else f"agentsup: {text}")


@contextmanager
def view(status: Status, live: bool = True, otherwise: Show = plain) -> Iterator[Show]:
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

    def show(lines: Sequence[Line]) -> None:
        for style, text in lines:
            console.print(Text(f"hint: {text}") if style == "hint" else Text(text, style), soft_wrap=True)

    with Live(get_renderable=render, console=console, transient=True, redirect_stdout=False, refresh_per_second=8):
        yield show
