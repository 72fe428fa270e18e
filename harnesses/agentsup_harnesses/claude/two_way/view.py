"""The session as the client has been shown it, and the lines that keep that picture whole when a process dies."""

from ...parsing.lines import Json, as_list, as_number, as_object, as_text
from .messages import Ids, kind_of

_AGENTS = ("local_agent", "local_workflow")
_SCHEDULERS = ("ScheduleWakeup", "CronCreate")
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}


class View:
    def __init__(self, ids: Ids) -> None:
        self.is_blank = True
        self.spent_usd = 0.0
        self._ids = ids
        self._session_id = ""
        self._state: Json = {}  # The latest `session_state_changed`, if the client has asked for those.
        self._mode: object = None
        self._restarted = False  # Restoring the mode is then reported as a change.
        self._background_tasks = False
        self._has_scheduled = False  # We do not follow whether the wakeup is still to come.
        self._tasks: dict[str, Json] = {}
        self._stopped_by_us: set[str] = set()
        self._results = 0
        self._cost = 0.0
        self._lost_cost: float | None = 0.0  # What this process's total lacks. Its first result tells.

    @property
    def has_background(self) -> bool:
        return self._background_tasks or self._has_scheduled

    @property
    def awaits_agent(self) -> bool:
        """Between turns, the session is then not idle: the end of that agent's work begins another turn."""
        return any(task.get("task_type") in _AGENTS for task in self._tasks.values())

    def admits(self, event: Json, is_busy: bool) -> bool:
        """Takes a line that is about to be shown, and says whether it is news."""
        self.is_blank = False
        self._session_id = as_text(event.get("session_id")) or self._session_id
        task = as_text(event.get("task_id"))
        match kind_of(event):
            case "session_state_changed":
                if event.get("state") == self._state.get("state") or (event.get("state") == "idle" and is_busy):
                    return False  # At `idle` an SDK may close our stdin, and could then answer nothing.
                self._state = event
            case "init":
                self._mode = event.get("permissionMode")
            case "status" if "permissionMode" in event:
                is_our_doing = self._restarted and event["permissionMode"] == self._mode and not event.get("status")
                self._mode = event["permissionMode"]
                self._restarted = False
                return not is_our_doing
            case "background_tasks_changed":
                self._background_tasks = bool(as_list(event.get("tasks")))
            case "assistant":
                blocks = as_list(as_object(event.get("message")).get("content"))
                if any(as_object(block).get("name") in _SCHEDULERS for block in blocks):
                    self._has_scheduled = True
            case "task_started":
                self._tasks[task] = event
                self._stopped_by_us.discard(task)
            case "task_updated" if as_object(event.get("patch")).get("status") in ("completed", "failed", "killed"):
                self._tasks.pop(task, None)
            case "task_notification":
                self._tasks.pop(task, None)
                return task not in self._stopped_by_us
        return True

    def count(self, result: Json) -> None:
        """Takes every result of the CLI's, shown or not. After a kill its total falls back to an older one."""
        by_model = as_object(result.get("model_usage_since_last_result")).values()
        cost_of_turn = sum(as_number(as_object(usage).get("costUSD")) for usage in by_model)
        total = as_number(result.get("total_cost_usd"))
        if self._lost_cost is None:
            self._lost_cost = max(round(self._cost + cost_of_turn - total, 10), 0)
        self._cost = round(total + self._lost_cost, 10) if self._lost_cost else total
        self.spent_usd += cost_of_turn

    def numbered(self, result: Json) -> Json:
        """A result that is about to be shown, with counters that run on."""
        counters = {"result_index": self._results, "total_cost_usd": self._cost}
        self._results += 1
        return result | {name: value for name, value in counters.items() if name in result}

    def lose_process(self) -> list[Json]:
        """An SDK waits for every task that it has seen start."""
        lines = []
        for id, task in self._tasks.items():
            ending = {"status": "stopped", "output_file": "", "summary": "The CLI was restarted."}
            names = {"task_id": id, "tool_use_id": task.get("tool_use_id")}
            lines.append({"type": "system", "subtype": "task_notification"} | names | ending)
        if self._background_tasks:
            lines.append({"type": "system", "subtype": "background_tasks_changed", "tasks": []})
        self._stopped_by_us.update(self._tasks)
        self._tasks = {}
        self._background_tasks = False
        self._has_scheduled = False
        self._lost_cost = None
        self._restarted = True
        return lines

    def idle(self) -> list[Json]:
        if self._state.get("state") in (None, "idle"):
            return []
        self._state = self._state | {"state": "idle"}
        return [self._state]

    def stamped(self, event: Json) -> Json:
        """A line of our own making."""
        return event | {"uuid": self._ids.new(), "session_id": self._session_id}


def failing_result(message: str) -> Json:
    return {
        "type": "result",
        "subtype": "error_during_execution",
        "is_error": True,
        "errors": [message],
        "num_turns": 0,
        "duration_ms": 0,
        "duration_api_ms": 0,
        "stop_reason": None,
        "total_cost_usd": 0,
        "usage": _NO_USAGE,
        "modelUsage": {},
        "permission_denials": [],
        "result_index": 0,
    }
