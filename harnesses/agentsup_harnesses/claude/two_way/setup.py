"""All that the client has set up in a process, and how a new one gets it again."""

import re
from collections.abc import Mapping, Sequence

from ...conversation import CannotRestore, ReadFiles
from ...parsing.lines import Json, as_list, as_object, as_text
from ..invocation import GRAMMAR, HOME, with_budget_left
from ..skills import Skills
from .permissions import SessionRules, only_restricts

# The requests that are sent again: the latest of each kind, or for each server or directory.
_LASTING = (
    *("initialize", "set_max_thinking_tokens", "register_repo_root", "set_spend_tags"),
    *("mcp_set_servers", "mcp_toggle", "set_mcp_permission_mode_override"),
)
# Those that change nothing, or nothing that restricts and ends with the process. Any other kind might.
_PASSING = (
    r"(?:get|list|reload|submit)_\w+|mcp_(?:status|message|call|reconnect|read_resource|authenticate|clear_auth)"
    r"|interrupt|end_session|stop_task|background_tasks|cancel_async_message|rewind_files|read_file|seed_read_state"
    r"|file_suggestions|rename_session|generate_session_title|side_question|update_settings|export_conversation"
    r"|set_(?:color|has_subscribers|prompt_suggestions_paused)|message_rated|prompt_draft_activity"
)
_CONTINUING = ("--resume", "--continue", "--from-pr")


class Setup:
    def __init__(self) -> None:
        self.mode: str | None = None
        self.rules = SessionRules()
        self.skills = Skills()
        self.lost: str | None = None  # Something that no new process can be given.
        self._model: str | None = None
        self._requests: dict[tuple[str, str], Json] = {}
        self._flag_settings: Json = {}
        self._continues = False  # The first process took up an earlier conversation.
        self._rules_are_flags = False  # In this process, the flag settings carry the session's rules.

    def granted(self, request: Json) -> None:
        """Takes a request of the client's that has succeeded."""
        subtype = as_text(request.get("subtype"))
        if subtype == "set_permission_mode":
            self.mode = as_text(request.get("mode"))
        elif subtype == "set_model":
            self._choose_model(as_text(request.get("model")) or "default")
        elif subtype == "apply_flag_settings":
            self._flag_settings |= as_object(request.get("settings"))
        elif subtype in _LASTING:
            key = (subtype, as_text(request.get("serverName") or request.get("directory")))
            self._requests.pop(key, None)
            self._requests[key] = request
        elif not re.fullmatch(_PASSING, subtype):
            self.lost = f"the effect of a {subtype[:40]!r} request"

    def observe(self, kind: str, event: Json) -> None:
        """Takes a line of the CLI's. A tool can change the mode, and a prompt the model."""
        self.skills.observe(event)
        command = as_object(event.get("local_command_run"))
        if kind in ("init", "status") and "permissionMode" in event:
            self.mode = as_text(event["permissionMode"])
        if kind == "init" and not self.rules.cwd:
            self.rules.cwd = as_text(event.get("cwd"))
        if kind == "assistant" and command.get("command") == "model" and "Set model" in str(event.get("message")):
            self._choose_model(as_text(command.get("args")))

    def _choose_model(self, model: str) -> None:
        self._model = model
        self._flag_settings.pop("model", None)

    def answered(self, answer: Json, is_late: bool) -> Json | None:
        """Takes the client's answer to a permission request or a hook. Returns a request that must precede it."""
        decision = decision_in(answer)
        changes = as_list(decision.get("updatedPermissions")) if decision.get("behavior") == "allow" else []
        if is_late:  # No process will apply it, and the client may not know. We do, if it only restricts.
            changes = [change for change in changes if only_restricts(as_object(change))]
            if changes:
                self._rules_are_flags = True
        for change in map(as_object, changes):
            if change.get("type") == "setMode":
                self.mode = as_text(change.get("mode"))
            else:
                self.rules.update(change)
        # The CLI would look for a rule to remove among the session's, and not find it there.
        return self._apply({"permissions": self._permissions()}) if changes and self._rules_are_flags else None

    def keeping_rules(self, request: Json) -> Json:
        """A request of the client's. New `permissions` replace the old whole, and so would drop restored rules."""
        settings = as_object(request.get("settings"))
        if self._rules_are_flags and request.get("subtype") == "apply_flag_settings" and "permissions" in settings:
            permissions = self.rules.added_to(as_object(settings["permissions"]))
            return request | {"settings": settings | {"permissions": permissions}}
        return request

    def arguments(self, words: Sequence[str], spent_usd: float) -> tuple[str, ...]:
        self._permissions()  # Spelling the rules shows whether each can be spelt.
        lost = self.lost or self.rules.lost
        if lost:
            raise CannotRestore(lost)
        args = GRAMMAR.scan(words)
        if self._continues and not args.has(*_CONTINUING):
            raise CannotRestore("the earlier conversation")
        self._continues = args.has("--continue", "--from-pr") or self._continues
        if not self._model:
            return with_budget_left(args, spent_usd)
        # Unlike `set_model`, the flag costs no request and prints nothing.
        return with_budget_left(GRAMMAR.scan([*args.without("--model").words(), f"--model={self._model}"]), spent_usd)

    def review(self, own: str | None, goes_on: bool, env: Mapping[str, str], read: ReadFiles) -> str | None:
        """Returns the slash command for a turn that `goes_on`. `own` is the one that began it."""
        skills = self.skills
        files = read(skills.files(HOME.path(env, cwd=""))) if skills.lost or (goes_on and skills.called) else {}
        command = skills.command_again(own, files) if goes_on else None
        skills.check_hooks(command, files)
        return command

    def requests(self) -> list[Json]:
        """For a new process, in order. Each must be answered before the next is sent."""
        requests = sorted(self._requests.values(), key=lambda request: request["subtype"] != "initialize")
        self._rules_are_flags = bool(self.rules)
        if self.rules:
            requests.append(self._apply(self._flag_settings | {"permissions": self._permissions()}))
            requests.append({"subtype": "list_permission_rules"})
        elif self._flag_settings:
            requests.append(self._apply(self._flag_settings))
        if self.mode:
            requests.append({"subtype": "set_permission_mode", "mode": self.mode})
        return requests

    def check(self, request: Json, response: Json) -> None:
        """Takes the response to one of our requests."""
        subtype = request["subtype"]
        answer = as_object(response.get("response"))
        if response.get("subtype") != "success":
            is_absent = as_text(response.get("error")).startswith("Server not found")  # As in a safer invocation.
            if not (subtype == "mcp_toggle" and (is_absent or request.get("enabled"))):
                raise CannotRestore(f"what {subtype} sets")
        elif subtype == "list_permission_rules":
            self.rules.verify(answer)
        elif subtype == "initialize" and request.get("hooks") and answer.get("hooks_applied") is False:
            raise CannotRestore("the hooks")

    def _permissions(self) -> Json:
        return self.rules.added_to(as_object(self._flag_settings.get("permissions")))

    def _apply(self, settings: Json) -> Json:
        return {"subtype": "apply_flag_settings", "settings": settings}


def decision_in(answer: Json) -> Json:
    """`can_use_tool` answers with one; a PermissionRequest hook has it further in."""
    return as_object(as_object(answer.get("hookSpecificOutput")).get("decision")) or answer
