"""Reads the records of older journals as today's. The file itself is never rewritten.

A run that was begun by one version and resumed by another has records of both. Each start says which version wrote the
records that follow it.

Before version 3, a target was its place among the job's own and the fallbacks, the conditions of a decision were called
`outside`, and only the id of its rule told that a failure was agentsup's own. A snapshot had one tree, which stood for
the work too.
"""

from agentsup_harnesses.parsing.lines import Json

from ..decide.table import OBSTACLES
from ..events import RunStarted
from ..job import targets

_OBSTACLES = {about.rule: name for name, about in OBSTACLES.items() if name not in ("no_price", "no_usage")}


class Upgrade:
    """For the records that follow one start."""

    def __init__(self, start: RunStarted) -> None:
        self._targets = [{"harness": target.harness, "model": target.model} for target in targets(start.job)]

    def __call__(self, record: Json) -> Json:
        match record["type"]:
            case "decided":
                record["conditions"] = self._conditions(record.pop("outside"))
                self._step(record["step"])
            case "attempt_started":
                self._step(record["launch"])
            case "attempt_ended":
                failure = record["attempt"]["failure"]
                _name_the_obstacle(failure)
                if failure and failure["class"] == "launch_failure" and failure["retryable"]:
                    record["remedy"] = "climb"
            case "snapshotted" if record["snapshot"]:
                record["snapshot"]["origin"] = record["snapshot"]["work"] = record["snapshot"]["tree"]
            case "run_ended":
                for failed in (record["result"], *record["result"]["attempts"]):
                    _name_the_obstacle(failed["failure"])
        return record

    def _conditions(self, outside: Json) -> Json:
        for failure in outside["cooling"].values():
            _name_the_obstacle(failure)
        cooling = [(self._targets[int(place)], failure) for place, failure in outside["cooling"].items()]
        return outside | {"cooling": cooling, "missing": [self._targets[place] for place in outside["missing"]]}

    def _step(self, step: Json) -> None:
        launch = step.get("then", step)
        if "target" in launch:
            launch["target"] = self._targets[launch["target"]]
        _name_the_obstacle(step.get("failure"))


def _name_the_obstacle(failure: Json | None) -> None:
    if failure:
        failure["obstacle"] = _OBSTACLES.get(failure["rule_id"].partition("/")[2])
