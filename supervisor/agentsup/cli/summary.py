"""The file of `--summary`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from agentsup_harnesses.errors import Error, UsageError

from ..options import PriceTable
from ..store.runs import Run
from .views import terminal

_LIMIT = 2**20  # GitHub drops a step's summary that is larger.
_CUT = b"\nThe rest is left out, to keep this file under 1 MiB.\n"


class Summary:
    """Refuses at once a file that cannot be written. With no `path`, it does nothing."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        if path is None:
            return
        if not os.path.islink(path):  # A link that appears later may be the agent's, and lead out of its sandbox.
            self._flags |= os.O_NOFOLLOW
        existed = os.path.lexists(path)
        try:
            os.close(self._open(path))
            if not existed:  # The agent is not to find it among the project's files.
                os.unlink(path)
        except OSError as error:
            raise UsageError(f"cannot write the summary to {path!r}: {error.strerror}", "check --summary") from None

    def of_run(self, run: Run, prices: PriceTable) -> AbstractContextManager[None]:
        def pieces() -> list[str]:
            from .views import markdown, report

            return markdown.of_run(report.report_of(run, prices, markdown.DETAIL))

        return self.afterwards(pieces)

    @contextmanager
    def afterwards(self, pieces: Callable[[], Sequence[str]]) -> Iterator[None]:
        """Appends them however the block ends. A failure to do so is a warning, and leaves the exit code alone."""
        try:
            yield
        finally:
            try:
                if self._path is not None:
                    self._append(self._path, pieces())
            except (Error, OSError) as error:
                terminal.warn(f"the summary was not written to {self._path}: {error}")

    def _open(self, path: str) -> int:
        fd = os.open(path, self._flags | os.O_NONBLOCK, 0o666)  # A pipe with no reader would hold us for ever.
        os.set_blocking(fd, True)
        return fd

    def _append(self, path: str, pieces: Sequence[str]) -> None:
        with open(self._open(path), "ab") as file:
            size = os.fstat(file.fileno()).st_size
            data = bytearray(b"\n\n" if size else b"")
            for number, piece in enumerate(pieces):
                encoded = piece.encode(errors="replace")
                would_cross = size < _LIMIT < size + len(data) + len(encoded) + len(_CUT)
                if would_cross and number:
                    terminal.warn(f"the summary is cut short, to keep {path} under 1 MiB")
                    data += _CUT
                    break
                data += encoded
            file.write(data)
