"""A simulated CLI. It asks the scripted API what to do, runs real commands, and keeps sessions.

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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    Json = dict[str, Any]


class Voice:
    """A CLI's way of saying things. Each dialect is a module here with a subclass named `Dialect`."""

    resume_flag = "--resume"

    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        self.resumed = argv[argv.index(self.resume_flag) + 1] if self.resume_flag in argv else None
        self.session = self.resumed or new_id()
        self.requests = 0  # In this process.
        self.total = 0  # In this session.

    def emit(self, **event: object) -> None:
        print(json.dumps(event, separators=(",", ":")), flush=True)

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


def main(harness: str, argv: list[str]) -> NoReturn:
    voice: Voice = import_module(f".{harness}", __name__).Dialect(argv)
    if "--version" in argv:
        print("0.0.0-simulated", flush=True)
        voice.quit(0)
    home = f"{os.environ['HOME']}/.simulated"
    config = _load(f"{home}/config.json")
    voice.query(config["servers"])
    path, prompt = f"{home}/sessions/{voice.session}.json", sys.stdin.buffer.read().decode()
    if voice.resumed and not os.path.exists(path):
        voice.no_session()
    session: Json = _load(path) if os.path.exists(path) else {"messages": [], "calls": [], "requests": 0}
    voice.begin(prompt)
    for name, server in config["servers"].items():
        if voice.starts(name):
            _run([server["command"], *server["args"]])
    session["messages"].append(prompt)
    while True:
        voice.requests += 1
        voice.total = session["requests"] = session["requests"] + 1
        _save(path, session)
        reply = _ask(config["port"], {"harness": harness, "messages": session["messages"], "calls": session["calls"]})
        parts = reply if isinstance(reply, list) else [reply]
        for part in parts:
            _act(voice, part, session, path)
        if all(part["type"] == "Say" for part in parts):
            voice.succeed(parts[-1]["text"] if parts else "")
            voice.quit(0)


def _act(voice: Voice, part: Json, session: Json, path: str) -> None:
    match part["type"]:
        case "Say":
            voice.say(part["text"])
        case "Shell":
            id, command = new_id(), part["command"]
            session["calls"].append([command, "aborted"])
            _save(path, session)
            voice.call(id, command)
            output, code = _run(["/bin/sh", "-c", command])
            session["calls"][-1][1] = output
            voice.called(id, command, output, code)
        case "Crash":
            os.kill(os.getpid(), 9)
        case "Stall":
            time.sleep(3600)
        case "Tool" | "Raw":
            voice.quit(2, f"the simulated CLI cannot act out a {part['type']}")
        case _:
            voice.fail(part)


def _run(argv: list[str]) -> tuple[str, int]:
    """In a session of its own, as the real CLIs do: killing the CLI does not kill its tool."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):  # `posix_spawn` has no `setsid` in some Pythons, and `subprocess` is slow to import.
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
    body, line = json.dumps(request).encode(), socket()
    try:
        line.connect(("127.0.0.1", port))
        line.sendall(b"POST /simulated HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        return json.loads(b"".join(iter(lambda: line.recv(65536), b"")).partition(b"\r\n\r\n")[2])
    except (OSError, ValueError):
        return {"type": "Drop"}
    finally:
        line.close()


def _load(path: str) -> Any:
    with open(path) as file:
        return json.load(file)


def _save(path: str, session: Json) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.{os.getpid()}", "w") as file:
        file.write(json.dumps(session))
    os.replace(file.name, path)
