"""One launch of a CLI on a stage, with no supervisor, and what its session log has of it."""

import subprocess
from datetime import UTC, datetime

import agentsup_harnesses as harnesses
from agentsup.engine.attempt.session_log import SessionLogReader
from agentsup_harnesses.events import CallEnded, CallStarted, SessionOpened, Usage
from agentsup_harnesses.harness import AttemptRequest
from agentsup_harnesses.parsing.lines import salvage
from agentsup_harnesses.session_log import RequestUsage
from tests.helpers import clear_leftovers, wait_for


class Launch:
    def __init__(self, stage, name, prompt="Go.", resume=None, model=None, access="full", args=()):
        self.stage = stage
        self.harness = harnesses.get(name)
        self.resume = resume
        self.started_at = datetime.now(UTC)
        self.log = self.new_reader()
        self.entries = []
        request = AttemptRequest(
            model=model, access=access, trust=True, args=args, resume=resume, root=True, env=stage.env
        )
        invocation = self.harness.invoke(request)
        self._stdout = stage.root / f"stdout-{self.started_at.timestamp()}"
        with self._stdout.open("wb") as stdout:
            self._process = subprocess.Popen(
                [self.harness.programs[0], *invocation.args],
                env=stage.env | invocation.env,
                cwd=stage.project,
                stdin=subprocess.PIPE,
                stdout=stdout,
            )
        with self._process.stdin as stdin:
            stdin.write(prompt.encode())

    def new_reader(self, **options):
        project = str(self.stage.project)
        return SessionLogReader(self.harness, self.stage.env, project, self.started_at, self.resume, **options)

    def events(self):
        """What the stream has said so far."""
        calls = {}
        reader = self.harness.reader((), calls, shape_is_checked=False)
        events = []
        for raw in self._stdout.read_bytes().split(b"\n"):
            line = salvage(raw, reader.wire)
            for event in reader.read(line) if line else ():
                events.append(event)
                if isinstance(event, CallStarted):
                    calls[event.call.id] = event.call
        return events

    @property
    def session_id(self):
        return next((event.session_id for event in self.events() if isinstance(event, SessionOpened)), None)

    @property
    def reported(self):
        return [event.call for event in self.events() if isinstance(event, CallStarted)]

    def poll(self):
        if self.session_id:
            self.log.follow(self.session_id)
        self.entries += self.log.poll()
        return self.entries

    def end(self):
        def exited():
            self.poll()
            return self._process.poll() is not None

        wait_for(exited, every=0.05)
        self.ended_at = datetime.now(UTC)
        self.poll()
        self.entries += finish(self.log, self.reported)
        clear_leftovers(self.stage)
        return self

    def read_again(self):
        """As a supervisor does that was restarted later."""
        log = self.new_reader(ended_at=self.ended_at)
        log.follow(self.session_id)
        return finish(log, self.reported)


def finish(log, reported=()):
    return [entry for entries in log.finish(reported) for entry in entries]


def requests(entries):
    return [entry for entry in entries if isinstance(entry, RequestUsage)]


def is_complete(log, entries):
    """Whether the entries have all that the CLI logs, with final figures."""
    return not log.problem and all(request.exact for request in requests(entries))


def usage(entries):
    return sum((request.usage for request in requests(entries)), Usage())


def started(entries):
    return [entry.call.detail for entry in entries if isinstance(entry, CallStarted)]


def ended(entries):
    return [(entry.call.detail, entry.outcome, entry.exit_code) for entry in entries if isinstance(entry, CallEnded)]
