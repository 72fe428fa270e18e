"""For `wrap`: makes the output of several attempts into the one turn that the CLI would have printed."""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile

from agentsup_harnesses.harness import Command, Wrapper
from agentsup_harnesses.wire import Json, Lines, dump, parse

from .events import AttemptEnded, AttemptStarted
from .history import Output, trace
from .result import Result
from .store.runs import Run


class Relay:
    """It reads the run's files, so a slow consumer holds up nothing and costs no memory."""

    def __init__(self, run: Run, wrapper: Wrapper, command: Command) -> None:
        self._trace = trace(run)
        self._wrapper, self._render = wrapper, command.render
        # From an attempt's first terminal event on, its lines wait until we know whether it is retried.
        self._held = TemporaryFile()  # noqa: SIM115
        self._turn = TemporaryFile()  # noqa: SIM115 (the whole turn, if it is to be rendered)
        self._lines = Lines()
        self._attempt = 0
        self._opened: dict[str, int] = {}  # The attempt in which each opening event was shown.
        self._shown_session: object = None

    def close(self) -> None:
        self._trace.close()
        self._held.close()
        self._turn.close()

    def pull(self) -> Iterator[bytes]:
        """What can be printed by now."""
        for item in self._trace:
            match item:
                case None:
                    return
                case Output():
                    yield self._emit(self._splice(self._lines.feed(item.data)))
                case AttemptEnded() if parse(last := self._lines.flush()):  # A cut line is left out.
                    yield self._emit(self._splice([last]))
                case AttemptStarted():
                    for line, event in self._release():
                        if not self._wrapper.ends(event):
                            yield self._emit([line])
                    self._attempt = item.number

    def finish(self, result: Result) -> Iterator[bytes]:
        yield from self.pull()
        key, ended = self._wrapper.session_key, result.attempts and result.attempts[-1].state != "running"
        news = {key: result.session_id} if result.session_id != self._shown_session else {}
        closed = False
        for line, event in self._release():
            closed |= self._wrapper.ends(event)
            stale = news and self._wrapper.ends(event) and key not in event
            yield self._emit([dump(event | news).encode() if stale else line])
        if self._opened and not (closed and ended):
            message = result.failure.message if result.failure else "The run was cancelled."
            yield self._emit([dump(self._wrapper.failed(message) | {key: result.session_id}).encode()])
        if self._render:
            self._turn.seek(0)
            for text in self._render(filter(None, map(parse, self._turn))):
                yield text.encode()

    def _splice(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for line in lines:
            event = parse(line) or {}
            if opening := self._wrapper.opens(event):
                if self._opened.setdefault(opening, self._attempt) != self._attempt:
                    continue
                self._shown_session = self._shown_session or event.get(self._wrapper.session_key)
            if self._attempt > 1 and (renamed := self._wrapper.renumber(event, self._attempt)) is not event:
                line = dump(renamed).encode()
            if self._held.tell() or self._wrapper.ends(event):
                self._held.write(line + b"\n")
            else:
                yield line

    def _release(self) -> Iterator[tuple[bytes, Json]]:
        self._held.seek(0)
        for line in self._held:
            yield line[:-1], parse(line) or {}
        self._held.seek(0)
        self._held.truncate()

    def _emit(self, lines: Iterable[bytes]) -> bytes:
        data = b"".join(line + b"\n" for line in lines)
        if not self._render:
            return data
        self._turn.write(data)
        return b""
