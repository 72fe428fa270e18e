"""One process, from its invocation to its exit."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Event
from agentsup_harnesses.harness import Exit, Invocation, Request, StoppedBy
from agentsup_harnesses.protocol import Protocol

from . import recording
from .events import Launch
from .job import Job, Policy, Target
from .process import spool, tree
from .process.watchdog import Watchdog

PROBE_TIMEOUT = 10
_DRAIN_BYTES, _DRAIN_SECONDS = 2 * 2**20, 2


def environment(job: Job) -> Mapping[str, str]:
    return os.environ if job.env is None else job.env


def locate(job: Job, target: Target) -> list[str] | None:
    """The target's command with its program's whole path, or None if there is no such program."""
    program, *rest = target.command
    found = program if os.sep in program else shutil.which(program, path=environment(job).get("PATH"))
    return [os.path.abspath(found), *rest] if found and os.path.lexists(found) else None


def request(job: Job, policy: Policy, target: Target, launch: Launch, opening: bool, handoff: bool = False) -> Request:
    asked = Request(
        model=target.model,
        access=job.access,
        trust=job.trust,
        args=target.args,
        resume=launch.resume,
        opening=opening,
        slash_command=job.prompt if handoff and re.match(r"\s*/[\w:.-]+(\s|$)", job.prompt) else None,
        safer=launch.safer,
        keep_mcp=policy.keep_mcp,
        root=os.geteuid() == 0,
        cwd=str(job.cwd),
        env=environment(job),
    )
    files = {}
    for pattern in harnesses.get(target.harness).config_files(asked):
        for path in glob.glob(pattern):
            with suppress(OSError):
                files[path] = Path(path).read_text(errors="replace")
    return replace(asked, files=files)


async def invocation(job: Job, target: Target, asked: Request) -> Invocation:
    """Asks the CLI whatever the harness needs to know first. The answer is not stored."""
    harness = harnesses.get(target.harness)
    if (question := harness.probe(asked)) and (command := locate(job, target)):
        argv = [*command, *question]
        exit, output, _ = await tree.capture(argv, cwd=asked.cwd, env=asked.env, timeout=PROBE_TIMEOUT)
        asked = replace(asked, probed=output if exit.exit_code == 0 else None)
    return harness.invoke(asked)


class Process(Struct, kw_only=True):
    """Runs a CLI into a recording. `exit` is set even if `run` is cancelled."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    prompt: str
    folder: Path
    locks: Sequence[int]
    litter: Sequence[str]
    kill_when_idle: bool
    policy: Policy
    deadline: float
    protocol: Protocol
    report: Callable[[Sequence[Event]], None]
    exit: Exit | None = None
    worked_for: float = 0.0
    truncated: bool = False

    async def run(self) -> None:
        # A file on stdin ends like a closed pipe, and cannot block us if the CLI never reads it.
        (self.folder / "prompt.txt").write_text(self.prompt, "utf-8")
        with (
            (self.folder / "prompt.txt").open("rb") as stdin,
            spool.create(self.folder / recording.STDOUT) as stdout,
            spool.create(self.folder / recording.STDERR) as stderr,
        ):
            tail = spool.Tail(stdout.fileno())
            async with tree.spawn(
                self.argv,
                cwd=self.cwd,
                env=self.env,
                stdio=[stdin.fileno(), stdout.fileno(), stderr.fileno()],
                grace=self.policy.grace,
                exit_file=self.folder / recording.EXIT,
                locks=self.locks,
                litter=self.litter,
            ) as child:
                stdin.close()
                try:
                    await self._watch(child, tail, stderr.fileno())
                finally:
                    with trio.CancelScope(shield=True):
                        child.stop("cancel")
                        exit = await child.wait()
                        await self._drain(tail, hurry=bool(exit.stopped_by))
                        self.exit, self.truncated = exit, self.truncated or tail.truncated

    async def _watch(self, child: tree.Tree, tail: spool.Tail, stderr: int) -> None:
        watchdog = Watchdog(self.policy, self.protocol, trio.current_time())
        while not child.exit:
            behind = await self._read(tail)
            alarm, timer = watchdog.next_alarm(trio.current_time())
            self.worked_for = watchdog.worked_for
            noise = spool.size(stderr)
            limits: dict[StoppedBy, bool] = {
                "output_cap": spool.size(tail.fd) + noise > self.policy.max_output,
                "deadline": trio.current_time() >= self.deadline,
                timer: trio.current_time() >= alarm,
            }
            if reached := next((limit for limit, passed in limits.items() if passed), None):
                child.stop(reached, at_once=reached == "idle" and self.kill_when_idle)
                await child.wait()
            elif not behind:
                with (
                    trio.move_on_at(min(alarm, self.deadline)) as sleep,
                    spool.watching(sleep.cancel, (tail.fd, tail.offset), (stderr, noise)),
                ):
                    await child.wait()

    async def _drain(self, tail: spool.Tail, hurry: bool) -> None:
        """A flood can be minutes ahead of us. Once we have stopped it, what we cannot read soon is cut off."""
        size, until = tail.offset + _DRAIN_BYTES, trio.current_time() + _DRAIN_SECONDS
        while await self._read(tail):
            if hurry and tail.offset >= size and trio.current_time() >= until:
                os.ftruncate(tail.fd, tail.offset)
                self.truncated = True

    async def _read(self, tail: spool.Tail) -> bool:
        """Reads one chunk, and says whether there may be more."""
        data = tail.read()
        if data and (events := self.protocol.feed(data)):
            self.report(events)
        await trio.lowlevel.checkpoint()
        return len(data) >= spool.CHUNK


def local_zone(env: Mapping[str, str]) -> str | None:
    """The name of the zone in which the CLI prints its times."""
    return env.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2] or None
