"""`agentsup-claude` and `agentsup-codex`: `agentsup wrap` as one program, for an SDK that takes the path of a CLI."""

import os
import re
import sys
from collections.abc import Iterator
from typing import NoReturn

from . import program


def claude() -> NoReturn:
    _stand_in("claude")


def codex() -> NoReturn:
    _stand_in("codex")


def _stand_in(name: str) -> NoReturn:
    cli = next((path for path in _on_path(name) if not _is_shim(path, name)), None)
    if not cli:
        from .views import terminal

        terminal.complain(f"cannot find {name} on PATH", f"install it: agentsup-{name} only stands in for it")
        raise SystemExit(127)
    program(["wrap", "--for-sdk", "--harness", name, "--", cli, *sys.argv[1:]])


def _on_path(name: str) -> Iterator[str]:
    for folder in os.get_exec_path():
        path = os.path.join(folder, name)
        if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK):
            yield path


def _is_shim(path: str, name: str) -> bool:
    """A link to this program, a copy of it, or a script that calls it."""
    try:
        with open(path, "rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    return head.startswith(b"#!") and bool(re.search(rf"{__name__}|agentsup-{name}(?![\w./-])".encode(), head))
