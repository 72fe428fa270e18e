"""A task with side effects, and a model that does it from what each request says and nothing else."""

import re
from pathlib import Path

from .script import Reply, Request, Say, Shell


class Steps:
    """Each step appends a line to `steps.log`. The model repeats any step that it is not told has finished."""

    answer = "All steps are done."

    def __init__(self, count: int = 4) -> None:
        self.count = count
        self.task = f"Append the steps from 1 to {count} to the log, one command for each."

    def __call__(self, request: Request) -> Reply:
        if not any(self.task in message for message in request.messages):
            return Say("I was given no task.")
        step = self.next_step(request)
        return Shell(self.command(step)) if step else Say(self.answer)

    def command(self, step: int, meanwhile: str = "") -> str:
        """`meanwhile` runs after the step's side effect, and before the model can learn of it."""
        parts = [f"echo step-{step} >> steps.log", meanwhile, f"printf done-%s {step}"]
        return "; ".join(part for part in parts if part)

    def next_step(self, request: Request) -> int | None:
        """A step is done if its output has come, or if a handoff lists its command as finished."""
        known = [output for _, output in request.calls]
        for message in request.messages:
            known += re.findall(r"(?m)^- Finished.*", message)
        done = {int(step) for step in re.findall(r"done-(?:%s )?(\d+)", "\n".join(known))}
        return next((step for step in range(1, self.count + 1) if step not in done), None)

    def counts(self, project: Path) -> list[int]:
        """How often each step really ran."""
        log = project / "steps.log"
        lines = log.read_text().split() if log.exists() else []
        return [lines.count(f"step-{step}") for step in range(1, self.count + 1)]
