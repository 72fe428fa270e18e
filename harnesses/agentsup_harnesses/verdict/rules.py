"""How a rule is written, and which one decides when several fit."""

import re
from collections.abc import Collection, Mapping
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from .conditions import EXITED_CLEANLY, EXITED_SOMEHOW, KILLED, Condition, exit_code, shows, stopped
from .evidence import Ending, Evidence, Exit, Sign
from .failures import FailureClass, Remedy


class Strength(IntEnum):
    """The strongest comes first. Among equals, the order of the table decides."""

    CERTAIN = 1  # Structure, a code with one meaning, or the CLI's own fixed wording.
    BROAD = 2  # A status or a code that covers several causes. Only the wording in its `unless` can overrule it.
    DECISIVE = 3  # Wording that means one thing, whoever wrote it.
    WEAK = 4  # Wording that could mean something else.
    LAST_RESORT = 5  # How the process ended, when nothing says why.


class Rule(Struct, frozen=True):
    id: str
    class_: FailureClass
    when: Condition
    strength: Strength = Strength.CERTAIN
    unless: tuple["Rule", ...] = ()
    remedy: Remedy | None = None


class Match(Struct, frozen=True):
    rule: Rule
    code: str  # What the condition found, if that is safe to show.


Rules = Mapping[Ending, tuple[Rule, ...]]

_OUR_LIMITS = (
    Rule("output/cap", FailureClass.AGENT_FAILED, stopped("output_cap")),
    Rule("limit/looping", FailureClass.LOOPING, stopped("looping")),
    Rule("limit/budget", FailureClass.BUDGET_EXCEEDED, stopped("budget")),
)
_TIMERS = stopped("startup", "idle", "tool", "linger", "deadline")
_TIMER = Rule("timer/expired", FailureClass.TIMEOUT, _TIMERS, Strength.LAST_RESORT)
_SILENT = Rule("exit/no-terminal-event", FailureClass.INVALID_RESPONSE, EXITED_CLEANLY, Strength.LAST_RESORT)
# Another attempt would print the same line again.
_LINE_LOST = Rule("output/line-too-long", FailureClass.AGENT_FAILED, shows(Sign.LINE_LOST))
# A fallback would run the prompt that the hook refused.
HOOK_SUSPECTED = Rule("result/hook-suspected", FailureClass.PERMISSION_DENIED, shows(Sign.HOOK_SUSPECTED))

# What holds for every CLI. Among rules of one strength, these stand before its own.
_BEFORE: Rules = {
    "stalled": _OUR_LIMITS,
    "stuck": _OUR_LIMITS,
    "died": (_LINE_LOST,),
    "refused": (Rule("exit/killed-at-start", FailureClass.LAUNCH_FAILURE, KILLED, remedy="climb"), _LINE_LOST),
}
_AFTER: Rules = {
    "completed": (
        _LINE_LOST,
        Rule("result/sandbox-failed", FailureClass.LAUNCH_FAILURE, shows(Sign.SANDBOX_FAILED), remedy="try_again"),
        Rule("closing/question", FailureClass.WAITING_FOR_INPUT, shows(Sign.ASKED)),
        Rule("closing/denied", FailureClass.PERMISSION_DENIED, shows(Sign.BLOCKED_BY_DENIAL)),
        Rule("closing/blocked", FailureClass.AGENT_FAILED, shows(Sign.BLOCKED)),
        Rule("result/tools-denied", FailureClass.PERMISSION_DENIED, shows(Sign.TOOLS_DENIED)),
        Rule("result/schema-unanswered", FailureClass.INVALID_RESPONSE, shows(Sign.SCHEMA_UNANSWERED)),
        Rule("result/broke-off", FailureClass.INVALID_RESPONSE, shows(Sign.BROKE_OFF)),
        Rule("result/empty-reply", FailureClass.INVALID_RESPONSE, shows(Sign.EMPTY_REPLY)),
        Rule("closing/missing", FailureClass.INVALID_RESPONSE, shows(Sign.UNCLOSED), remedy="remind"),
    ),
    "failed": (),
    "stalled": (Rule("timer/retrying", FailureClass.NETWORK, shows(Sign.RETRYING), Strength.LAST_RESORT), _TIMER),
    "stuck": (_TIMER,),
    "died": (_SILENT, Rule("exit/mid-turn", FailureClass.HARNESS_CRASH, EXITED_SOMEHOW, Strength.LAST_RESORT)),
    "refused": (
        _SILENT,
        Rule("exit/not-found", FailureClass.MISSING_TOOL, exit_code(127, source="structure"), Strength.LAST_RESORT),
        Rule("exit/flag-refused", FailureClass.LAUNCH_FAILURE, shows(Sign.FLAG_REFUSED), Strength.LAST_RESORT),
        Rule(
            "exit/before-start", FailureClass.LAUNCH_FAILURE, EXITED_SOMEHOW, Strength.LAST_RESORT, remedy="try_again"
        ),
    ),
}
ENDINGS = tuple(_AFTER)
UNCLASSIFIED = Rule("result/unclassified", FailureClass.UNKNOWN, shows(), Strength.LAST_RESORT)

# Names that the user or the agent chose. A folder called billing says nothing of the cause.
_PATH = r"(?<![\w.])(?:/[\w.@-]+){2,}"
_TOOL = r"\bmcp__[\w-]+"
_PARAMETER = r"""(?i)\b(param(?:eter)?|argument|field|function|property|tool)(?:"?: ?\\?["'`]?| \\?["'`])[\w.-]+"""


def table(rules: Rules, ending: Ending) -> tuple[Rule, ...]:
    """A harness's rules for one ending, in the order of their precedence."""
    every = (*_BEFORE.get(ending, ()), *rules.get(ending, ()), *_AFTER[ending])
    return tuple(sorted(every, key=lambda rule: rule.strength))


def strongest(rules: Rules, ending: Ending, evidence: Evidence, exit: Exit, disabled: Collection[str]) -> Match | None:
    """The rule that decides, or None for a success."""
    evidence = replace(evidence, words=_without_names(evidence.words))

    def first(candidates: tuple[Rule, ...]) -> Match | None:
        for rule in candidates:
            if rule.id in disabled:
                continue
            code = rule.when.find(evidence, exit)
            if code is not None:
                return Match(rule, code)
        return None

    candidates = table(rules, ending)
    match = first(candidates)
    if match:
        return first(tuple(rule for rule in candidates if rule in match.rule.unless)) or match
    return None if ending == "completed" else Match(UNCLASSIFIED, "")


def _without_names(words: str) -> str:
    if not words:
        return words
    words = re.sub(f"{_PATH}|{_TOOL}", "NAME", words)
    return re.sub(_PARAMETER, r"\1 NAME", words)
