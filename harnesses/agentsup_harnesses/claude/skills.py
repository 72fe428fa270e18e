"""The skills that have been used, and how a recovery keeps what they restrict.

A skill's `disallowed-tools` last until the next prompt, and its `hooks` until the process ends or is cleared. That is
so even if a subagent called it. The stream tells of neither and a resume restores neither: only a prompt whose last
block is the skill's slash command does.
"""

import re
from collections.abc import Iterable, Mapping
from glob import escape
from pathlib import PurePath

from ..conversation import CannotRestore
from ..parsing.lines import Json, as_list, as_object, as_text, parse
from .two_way.messages import kind_of

_FILES = ("skills/*/SKILL.md", "commands/*.md", "commands/*/*.md", "commands/*/*/*.md")
_FOLDER = "Base directory for this skill: "
_MARKS = (b'"Skill"', b'"commandName"', b'"init"', b'"conversation_reset"', _FOLDER.encode())
_HOOKS = "hooks"
_ANY_RESTRICTION = "hooks|disallowed-?tools"


def may_tell_of_one(line: bytes) -> bool:
    return any(mark in line for mark in _MARKS)


def name_in(prompt: str | None) -> str | None:
    """That of the slash command which a prompt may be."""
    found = re.match(r"\s*/([\w:.-]+)(\s|$)", prompt or "")
    return found[1] if found else None


class Skills:
    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        self.called: dict[str, str] = {}  # By the agent, in this turn: each name, and the same call as a command.
        self.lost: set[str] = set()  # Used in a process that has ended, and not since.
        self._used: set[str] = set()  # In this process.
        self._open: dict[str, Json] = {}  # The arguments of calls, by id.
        self._init: Json = {}  # The first, since a later one may list skills that a new process would not know.
        self._folders: set[str] = set()
        for line in lines:
            self.observe(parse(line) or {})

    def observe(self, event: Json) -> None:
        """Takes a line of the CLI's."""
        kind = kind_of(event)
        if kind == "init" and not self._init:
            self._init = event
        elif kind == "conversation_reset":
            self._used.clear()
        for block in map(as_object, as_list(as_object(event.get("message")).get("content"))):
            text = as_text(block.get("text"))
            if block.get("type") == "tool_use" and block.get("name") == "Skill":
                self._open[as_text(block.get("id"))] = as_object(block.get("input"))
            elif block.get("type") == "tool_result":
                self._end_call(block, as_object(event.get("tool_use_result")))
            elif event.get("isSynthetic") and text.startswith(_FOLDER):
                self._folders.add(text.removeprefix(_FOLDER).partition("\n")[0])

    def _end_call(self, result: Json, details: Json) -> None:
        arguments = self._open.pop(as_text(result.get("tool_use_id")), None)
        # What a forked skill restricts ends with its subagent.
        if not arguments or result.get("is_error") or details.get("status") == "forked":
            return
        name = as_text(arguments.get("skill")).strip().removeprefix("/")
        self.called[name] = f"/{name} {as_text(arguments.get('args'))}".strip()
        self._used.add(name)

    def prompted(self, command: str | None) -> None:
        """The process has begun on a prompt, which may be a slash command."""
        name = name_in(command)
        if name:
            self._used.add(name)
            self.lost.discard(name)

    def lose_process(self) -> None:
        self.lost |= self._used
        self._used = set()

    def files(self, home: PurePath) -> list[str]:
        """Glob patterns for the definitions."""
        cwd = as_text(self._init.get("cwd"))
        added = map(as_text, as_list(self._init.get("additional_directories")))
        roots = [f"{folder}/.claude" for folder in (cwd, *PurePath(cwd).parents, *added)]
        roots.append(str(home))
        roots += [as_text(as_object(plugin).get("path")) for plugin in as_list(self._init.get("plugins"))]
        patterns = [f"{escape(str(PurePath(cwd, root)))}/{file}" for root in roots for file in _FILES]
        return patterns + [escape(str(PurePath(cwd, folder, "SKILL.md"))) for folder in sorted(self._folders)]

    def command_again(self, own: str | None, files: Mapping[str, str]) -> str | None:
        """The one that a prompt must end with, to go on with the turn. `own` is the one that began it."""
        names = [name for name in self.called if name != name_in(own) and _sets(_ANY_RESTRICTION, name, files)]
        if not names:
            return own
        what = f"the restrictions of the skill {names[-1][:80]!r}"
        if own or len(names) > 1:
            raise CannotRestore(f"{what}, since only one skill or slash command can be expanded again")
        if names[0] not in as_list(self._init.get("slash_commands")):
            raise CannotRestore(f"{what}, since it is not a slash command")
        return self.called[names[0]]

    def check_hooks(self, command: str | None, files: Mapping[str, str]) -> None:
        """To expand a skill of an earlier turn would give its task again, and the tools that it allows."""
        for name in sorted(self.lost):
            if name == name_in(command):
                continue
            if _sets(_HOOKS, name, files):
                raise CannotRestore(f"the hooks of the skill {name[:80]!r}, which an earlier turn used")
            self.lost.remove(name)


def _sets(keys: str, name: str, files: Mapping[str, str]) -> bool:
    """Whether the front matter has one of these keys, in any file that may define the skill."""
    short = name.rpartition(":")[2]
    for path, text in files.items():
        front = re.match(r"(?s)\ufeff?\s*---(.*?)\n---", text)
        if not front:
            continue
        file = PurePath(path)
        by_path = file.parent.name if file.name == "SKILL.md" else file.stem
        by_key = re.search(rf"""(?m)^name:\s*["']?(.*:)?{re.escape(short)}["']?\s*$""", front[1])
        if (by_path == short or by_key) and re.search(rf"""(?im)^\s*["']?({keys})["']?\s*:""", front[1]):
            return True
    return False
