"""The permission rules that a session's client has added. They live in the CLI's memory, and die with it."""

import re

from ...conversation import CannotRestore
from ...parsing.lines import Json, as_list, as_object, as_text

_IN_MEMORY = ("session", "cliArg")  # The other destinations are files, which a new process reads.
_RESTRICTING = ("deny", "ask")
_FILE_TOOLS = ("Read", "Edit", "Write", "MultiEdit", "NotebookEdit", "Glob", "Grep")

PermissionRule = tuple[str, str]  # A tool, and what of it is meant; empty for all of it.


class SessionRules:
    """A new process takes them as flag settings: no request adds a rule to a session, and no flag an `ask` rule."""

    def __init__(self) -> None:
        self.cwd = ""  # The directory in which the session began.
        self.lost: str | None = None  # A restriction that no new process can be given.
        self._rules: dict[tuple[str, str], list[PermissionRule]] = {}  # By destination and behaviour.
        self._directories: list[str] = []

    def __bool__(self) -> bool:
        return any(self._rules.values()) or bool(self._directories)

    def update(self, change: Json) -> None:
        """Takes one item of `updatedPermissions`."""
        destination = as_text(change.get("destination"))
        behavior = as_text(change.get("behavior"))
        if destination not in _IN_MEMORY:
            return
        named = [_rule(as_object(rule)) for rule in as_list(change.get("rules"))]
        before = self._rules.get((destination, behavior), [])
        directories = [as_text(path) for path in as_list(change.get("directories"))]
        match change.get("type"):
            case "addRules":
                self._rules[destination, behavior] = list(dict.fromkeys([*before, *named]))
            case "replaceRules":
                self._rules[destination, behavior] = named
            case "removeRules":
                self._rules[destination, behavior] = [rule for rule in before if rule not in named]
            case "addDirectories":
                self._directories = list(dict.fromkeys([*self._directories, *directories]))
            case "removeDirectories":
                if not set(directories) <= set(self._directories):
                    self.lost = "the removal of a working directory"
                self._directories = [path for path in self._directories if path not in directories]
            case _:
                self.lost = "a kind of permission update that agentsup does not know"
        if (destination, behavior) == ("cliArg", "allow") and change.get("type") != "addRules":
            self.lost = "the removal of a rule that the command line allows"

    def added_to(self, permissions: Json) -> Json:
        """The `permissions` of a settings object, with these rules too."""
        merged = dict(permissions)
        for (_, behavior), rules in self._rules.items():
            merged[behavior] = [*as_list(merged.get(behavior)), *map(self._spelt, rules)]
        if self._directories:
            merged["additionalDirectories"] = [*as_list(merged.get("additionalDirectories")), *self._directories]
        return merged

    def verify(self, answer: Json) -> None:
        """Takes the answer to `list_permission_rules`. A policy can make the CLI ignore flag settings."""
        listed = map(as_object, as_list(as_object(answer.get("state")).get("rules")))
        in_effect = [(each.get("behavior"), each.get("rule")) for each in listed if not each.get("notInEffect")]
        for (_, behavior), rules in self._rules.items():
            if behavior in _RESTRICTING and any((behavior, self._spelt(rule)) not in in_effect for rule in rules):
                raise CannotRestore(f"the session's {behavior} rules")

    def _spelt(self, rule: PermissionRule) -> str:
        tool, content = rule
        # In a session's rule /x starts at the working directory, but in flag settings at the --settings file.
        if tool in _FILE_TOOLS and re.match("/(?!/)", content):
            if not self.cwd or re.search(r"[*?\[\]\\]", self.cwd):
                self.lost = "a rule for a path in this working directory"
            content = f"/{self.cwd.rstrip('/')}{content}"
        escaped = re.sub(r"[\\()]", r"\\\g<0>", content)
        return f"{tool}({escaped})" if content else tool


def _rule(rule: Json) -> PermissionRule:
    return as_text(rule.get("toolName")), as_text(rule.get("ruleContent"))


def only_restricts(change: Json) -> bool:
    return change.get("type") == "addRules" and change.get("behavior") in _RESTRICTING
