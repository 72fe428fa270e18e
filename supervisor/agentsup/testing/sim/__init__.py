"""A simulated CLI. It asks the scripted API what to do, runs real commands, and keeps sessions and their logs.

It starts thousands of times in a benchmark, so it imports little. It enforces no access level, prints
only JSONL, and never retries a request by itself.
"""

from __future__ import annotations

import json
import os
import sys
import time
from _socket import socket
from importlib import import_module

from .. import tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    Json = dict[str, Any]


class Voice:
    """A CLI's way of saying things. Each dialect is a module here with a subclass named `Dialect`."""

    resume_flag = "--resume"
    counts_killed = True  # Whether a session's total has the replies to a process that was killed.

    def __init__(self, harness: str, argv: list[str]) -> None:
        self.argv = argv
        self.model = self.option("--model") or self.option("-m") or tokens.MODELS[harness]
        self.resumed = self.option(self.resume_flag)
        self.session = self.resumed or self.new_session()
        self.replies = 0  # In this process.
        self.total = 0  # In this session.
        self.log_path: str | None = None

    def option(self, flag: str) -> str | None:
        return self.argv[self.argv.index(flag) + 1] if flag in self.argv[:-1] else None

    def new_session(self) -> str:
        return new_id()

    def emit(self, **event: object) -> None:
        print(json.dumps(event, separators=(",", ":")), flush=True)

    def log(self, **line: object) -> None:
        """Adds to the session log, if there is one."""
        if self.log_path:
            os.makedirs(os.path.dirname(self.log_path), exist_ok=True)
            with open(self.log_path, "a") as file:
                file.write(json.dumps({"timestamp": now(), **line}, separators=(",", ":")) + "\n")

    def quit(self, code: int, stderr: str = "") -> NoReturn:
        if stderr:
            print(stderr, file=sys.stderr, flush=True)
        os._exit(code)

    def query(self, servers: Json) -> None:
        """Answers a command line that asks a question rather than starts a turn."""

    def starts(self, server: str) -> bool:
        raise NotImplementedError

    def no_session(self) -> None:
        raise NotImplementedError

    def begin(self, prompt: str) -> None:
        raise NotImplementedError

    def begin_reply(self) -> None:
        """The first bytes of a reply have come, which may never be whole."""

    def end_reply(self, is_last: bool) -> None:
        """A whole reply has been acted on."""

    def hear(self, parts: list[Json]) -> None:
        """Logs a whole reply, before it is acted on."""

    def use(self, part: Json) -> None:
        self.quit(2, f"the simulated CLI cannot act out the tool {part['name']}")

    def say(self, text: str) -> None:
        raise NotImplementedError

    def call(self, id: str, command: str) -> None:
        raise NotImplementedError

    def called(self, id: str, command: str, output: str, code: int) -> None:
        raise NotImplementedError

    def succeed(self, text: str) -> None:
        raise NotImplementedError

    def fail(self, reply: Json) -> NoReturn:
        """For an `HttpError`, a `UsageLimit`, a `Poisoned` or a `Drop`."""
        raise NotImplementedError


def new_id() -> str:
    digits = os.urandom(16).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 10**6, 1000)
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{milliseconds:03}Z", time.gmtime(seconds))


def own_folder(variable: str, usual: str) -> str:
    """Where the CLI keeps its files. The variable counts only within the stage, so a user's own are never touched."""
    home = os.environ["HOME"]  # It is a stage's, or the CLI would not have found its configuration.
    chosen = os.path.realpath(os.environ.get(variable) or "/")
    return chosen if chosen.startswith(f"{os.path.dirname(home)}/") else os.path.join(home, usual)


def existing(folder: str, ending: str) -> str | None:
    """The log that an earlier process began."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.endswith(ending):
                return os.path.join(parent, name)
    return None


def main(harness: str, argv: list[str]) -> NoReturn:
    voice: Voice = import_module(f".{harness}", __name__).Dialect(harness, argv)
    if "--version" in argv:
        print("0.0.0-simulated", flush=True)
        voice.quit(0)
    home = f"{os.environ['HOME']}/.simulated"
    config = _load(f"{home}/config.json")
    voice.query(config["servers"])
    prompt = sys.stdin.buffer.read().decode()
    session = _Session(f"{home}/sessions/{voice.session}.json")
    if voice.resumed and not session.existed:
        voice.no_session()
    voice.total = session.replies
    voice.begin(prompt)
    for name, server in config["servers"].items():
        if voice.starts(name):
            _run([server["command"], *server["args"]])
    session.messages.append(prompt)
    while True:
        session.save()
        reply = _ask(config["port"], {"harness": harness, "messages": session.messages, "calls": session.calls})
        parts = reply if isinstance(reply, list) else [reply]
        for part in parts:
            part["id"] = new_id()
        kinds = {part["type"] for part in parts}
        if kinds.isdisjoint(("HttpError", "UsageLimit", "Poisoned")):
            voice.begin_reply()
        if kinds <= {"Say", "Shell", "Tool"}:
            _count(voice, parts, session)
        for part in parts:
            _act(voice, part, session)
        is_last = kinds <= {"Say"}
        voice.end_reply(is_last)
        if is_last:
            session.close(voice.total)
            voice.succeed(parts[-1]["text"] if parts else "")
            voice.quit(0)


class _Session:
    def __init__(self, path: str) -> None:
        self._path = path
        self.existed = os.path.exists(path)
        stored = _load(path) if self.existed else {}
        self.messages: list[str] = stored.get("messages", [])
        self.calls: list[list[str]] = stored.get("calls", [])  # Each is a command and its output.
        self.replies: int = stored.get("requests", 0)

    def save(self) -> None:
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with open(f"{self._path}.{os.getpid()}", "w") as file:
            file.write(json.dumps({"messages": self.messages, "calls": self.calls, "requests": self.replies}))
        os.replace(file.name, self._path)

    def close(self, replies: int) -> None:
        self.replies = replies
        if os.path.exists(self._path):  # A test may have deleted it.
            self.save()


def _count(voice: Voice, parts: list[Json], session: _Session) -> None:
    voice.replies += 1
    voice.total += 1
    if voice.counts_killed:
        session.replies = voice.total
    voice.hear(parts)


def _act(voice: Voice, part: Json, session: _Session) -> None:
    match part["type"]:
        case "Say":
            voice.say(part["text"])
        case "Shell":
            command = part["command"]
            session.calls.append([command, "aborted"])
            session.save()
            voice.call(part["id"], command)
            output, code = _run(["/bin/sh", "-c", command])
            session.calls[-1] = [command, output]
            voice.called(part["id"], command, output, code)
        case "Tool":
            voice.use(part)
            session.calls.append([part["name"], ""])
        case "Crash":
            os.kill(os.getpid(), 9)
        case "Stall":
            time.sleep(3600)
        case "Raw":
            voice.quit(2, "the simulated CLI cannot act out a Raw")
        case _:
            session.close(voice.total)
            voice.fail(part)


def _run(argv: list[str]) -> tuple[str, int]:
    """In a session of its own, as the real CLIs do: killing the CLI does not kill its tool."""
    reader, writer = os.pipe()
    pid = os.fork()  # `posix_spawn` has no `setsid` in some Pythons, and `subprocess` is slow to import.
    if pid == 0:
        try:
            os.setsid()
            os.dup2(writer, 1)
            os.dup2(writer, 2)
            os.execv(argv[0], argv)
        finally:
            os._exit(127)
    os.close(writer)
    with open(reader, errors="replace") as pipe:
        return pipe.read(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _ask(port: int, request: Json) -> Any:
    body = json.dumps(request).encode()
    connection = socket()
    try:
        connection.connect(("127.0.0.1", port))
        connection.sendall(b"POST /simulated HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        response = b"".join(iter(lambda: connection.recv(65536), b""))
        _, _, content = response.partition(b"\r\n\r\n")
        return json.loads(content)
    except (OSError, ValueError):
        return {"type": "Drop"}
    finally:
        connection.close()


def _load(path: str) -> Any:
    with open(path) as file:
        return json.load(file)
