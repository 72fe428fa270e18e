"""What a skill restricts is in no session file, so a recovery has to give it to Claude Code again."""

import json

import claude_agent_sdk as sdk
import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, HttpError, Poisoned, Say, Shell, Tool
from tests.helpers import classes, in_turn, rungs
from tests.live.sdk_program import turns
from tests.live.test_permissions import write

BLOCK = [{"matcher": "Write", "hooks": [{"type": "command", "command": "exit 2"}]}]
RESTRICTIONS = {"tools": "disallowed-tools: Write", "hooks": f"hooks: {json.dumps({'PreToolUse': BLOCK})}"}
FAULTS = {"crash": [Crash()], "twice": [Crash(), Crash()], "lost session": [Poisoned()]}
QUICK = Policy(backoff=0)


def skill(stage, name, restriction=""):
    """Defines it, and returns the agent's call of it."""
    path = stage.project / f".claude/skills/{name}/SKILL.md"
    path.parent.mkdir(parents=True)
    path.write_text(f"---\nname: {name}\ndescription: A skill\n{restriction}\n---\nLook, and do not touch.\n")
    return Tool("Skill", {"skill": name})


def then_write(stage, *replies):
    stage.model = in_turn(*replies, write("claude", stage.project / "edit"), Say("Done."))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", RESTRICTIONS)
def test_a_skill_that_the_agent_called_still_restricts_it_after_a_recovery(stage, kind, fault):
    then_write(stage, skill(stage, "audit", RESTRICTIONS[kind]), Shell("touch first"), *FAULTS[fault])
    result = run_sync(stage.job("claude", "Go."), policy=QUICK)
    assert (result.text, len(result.attempts)) == ("Done.", len(FAULTS[fault]) + 1)
    assert (stage.project / "first").exists() and not (stage.project / "edit").exists()


def test_skills_that_restrict_nothing_are_not_expanded_again(stage):
    then_write(stage, skill(stage, "one"), skill(stage, "two"), Crash())
    assert classes(run_sync(stage.job("claude", "Go."))) == ["harness_crash", None]
    assert (stage.project / "edit").exists() and "/two" not in stage.api.requests[-1].messages[-1]


def test_a_run_stops_where_two_skills_restrict(stage):
    then_write(stage, *(skill(stage, name, text) for name, text in RESTRICTIONS.items()), Crash())
    result = run_sync(stage.job("claude", "Go."))
    assert classes(result) == ["harness_crash", "launch_failure"] and len(stage.launches()) == 1
    assert "the restrictions of the skill 'hooks'" in "".join(result.warnings)


def test_a_repair_is_a_new_turn_that_the_skill_does_not_restrict(stage):
    then_write(stage, skill(stage, "audit", RESTRICTIONS["tools"]), Say("Audited."))
    result = run_sync(stage.job("claude", "Go.", verify=["test -e edit"]))
    assert (result.status, rungs(result)) == ("succeeded", ["initial", "repair"])


@pytest.mark.parametrize("fault", [Crash(), HttpError(429)], ids=["crash", "rate limit"])
@pytest.mark.parametrize("kind", RESTRICTIONS)
def test_a_skill_still_restricts_a_two_way_turn(stage, program, kind, fault):
    program.options.env = {"CLAUDE_CODE_MAX_RETRIES": "0"}
    then_write(stage, skill(stage, "audit", RESTRICTIONS[kind]), Shell("touch first"), fault)
    program.run("client", turns(program, "Go."))
    assert [result.result for result in program.results] == ["Done."]
    assert (stage.project / "first").exists() and not (stage.project / "edit").exists()


def test_a_two_way_session_ends_once_it_has_lost_the_hooks_of_an_earlier_turns_skill(stage, program):
    then_write(stage, skill(stage, "audit", RESTRICTIONS["hooks"]), Say("Audited."), Crash())
    with pytest.raises(sdk.ProcessError, match="the hooks of the skill 'audit'"):
        program.run("query", turns(program, "Audit.", "Go on."))
    assert [result.is_error for result in program.results] == [False, True] and not (stage.project / "edit").exists()


def test_its_limit_on_tools_has_ended_with_that_turn(stage, program):
    then_write(stage, skill(stage, "audit", RESTRICTIONS["tools"]), Say("Audited."), Crash())
    program.run("query", turns(program, "Audit.", "Go on."))
    assert [result.result for result in program.results] == ["Audited.", "Done."] and (stage.project / "edit").exists()
