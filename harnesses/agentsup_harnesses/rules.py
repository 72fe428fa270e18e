"""How a rule is written, and how the first one that fits is found."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from .failures import F, FailureClass, Source

if TYPE_CHECKING:
    from .harness import Harness

# How an attempt ended decides which table of rules applies.
Ending = Literal[
    "completed",  # a terminal event reported success
    "failed",  # a terminal event reported failure
    "stalled",  # a timer of ours stopped a running turn
    "stuck",  # a timer of ours stopped a CLI that had not started
    "died",  # the process ended in the middle of a turn
    "refused",  # the process ended before its first turn
]


class Evidence(Struct, frozen=True):
    """What the CLI itself reported; never what the agent or a tool said."""

    marks: frozenset[str] = frozenset()  # Structured facts, each `name` or `name=value`.
    words: str = ""
    resets_at: datetime | None = None


def marked(facts: Mapping[str, object], words: str = "") -> Evidence:
    """Evidence with the marks that hold."""
    return Evidence(frozenset(mark for mark, holds in facts.items() if holds), words)


class Rule(Struct, frozen=True):
    """Fires if `pattern` is found in the words (source `text`) or is the whole of a mark (the others).

    The value of that mark becomes the failure's code, so a pattern for marks must spell out its values.
    """

    id: str
    class_: FailureClass
    source: Source
    pattern: str
    retry: bool = False

    def match(self, evidence: Evidence) -> str | None:
        """The code (which may be empty) if the rule fires, else None."""
        if self.source == "text":
            return "" if re.search(self.pattern, evidence.words, re.IGNORECASE | re.MULTILINE) else None
        marks = (mark.partition("=") for mark in sorted(evidence.marks) if re.fullmatch(self.pattern, mark))
        return next((f"{name} {value}" if name in ("exit", "signal") else value for name, _, value in marks), None)


Rules = Mapping[Ending, tuple[Rule, ...]]

_TIMER = Rule("timer/expired", F.TIMEOUT, "structure", "stopped_by=(startup|idle|tool|linger|deadline)")
_CAP = Rule("output/cap", F.AGENT_FAILED, "structure", "stopped_by=output_cap")
_OUR_LIMITS = (
    _CAP,
    Rule("limit/looping", F.LOOPING, "structure", "stopped_by=looping"),
    Rule("limit/budget", F.BUDGET_EXCEEDED, "structure", "stopped_by=budget"),
)
_SILENT = Rule("exit/no-terminal-event", F.INVALID_RESPONSE, "structure", r"exit=0|exit-unknown")
_SIGNAL = r"signal=\d+|exit=-\d+"  # Python's `returncode` is minus the signal.
_CRASH = Rule("exit/mid-turn", F.HARNESS_CRASH, "structure", rf"exit=\d+|{_SIGNAL}")
_PATH = r"(?<![\w.])(?:/[\w.@-]+){2,}"  # Of a file or in a URL. A folder named billing says nothing of the cause.

# The structure that holds for every CLI: the rules before its own, and those after them.
_FRAME: Mapping[Ending, tuple[tuple[Rule, ...], tuple[Rule, ...]]] = {
    "completed": (
        (),
        (
            Rule("result/schema-unanswered", F.INVALID_RESPONSE, "structure", "schema-unanswered"),
            Rule("result/empty-reply", F.INVALID_RESPONSE, "structure", "empty-reply"),
            Rule("result/tools-denied", F.PERMISSION_DENIED, "structure", "tools-denied"),
        ),
    ),
    "failed": ((), ()),
    "stalled": (_OUR_LIMITS, (Rule("timer/retrying", F.NETWORK, "structure", "retrying"), _TIMER)),
    "stuck": (_OUR_LIMITS, (_TIMER,)),
    "died": ((), (_SILENT, _CRASH)),
    "refused": (
        # A shell or a launcher reports its child's SIGABRT, SIGKILL, SIGSEGV or SIGTERM as 128 + n.
        (Rule("exit/killed-at-start", F.LAUNCH_FAILURE, "structure", rf"{_SIGNAL}|exit=1(34|37|39|43)", True),),
        (
            _SILENT,
            Rule("exit/not-found", F.MISSING_TOOL, "structure", "exit=127"),
            Rule("exit/before-start", F.LAUNCH_FAILURE, "structure", r"exit=\d+"),
        ),
    ),
}
ENDINGS = tuple(_FRAME)
UNCLASSIFIED = Rule("result/unclassified", F.UNKNOWN, "structure", "")


def table(rules: Rules, ending: Ending) -> tuple[Rule, ...]:
    """A harness's rules for one ending, in the order of their precedence."""
    before, after = _FRAME[ending]
    return before + rules.get(ending, ()) + after


def rule_ids(harness: "Harness") -> list[str]:
    """Every id that `--disable-rule` accepts for this harness. Those of retired rules stay valid."""
    ids = [rule.id for ending in ENDINGS for rule in table(harness.rules, ending)]
    return [f"{harness.name}/{id}" for id in dict.fromkeys([*ids, *harness.retired_rules])]


def first_match(rules: Rules, ending: Ending, evidence: Evidence, disabled: Collection[str]) -> tuple[Rule, str] | None:
    evidence = Evidence(evidence.marks, re.sub(_PATH, "PATH", evidence.words))
    for rule in table(rules, ending):
        if rule.id not in disabled and (code := rule.match(evidence)) is not None:
            return rule, code
    return None if ending == "completed" else (UNCLASSIFIED, "")
