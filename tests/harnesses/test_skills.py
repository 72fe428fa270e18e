"""Which slash command a recovery of Claude Code ends with, given the skills that its agent has called."""

import json

import pytest

from agentsup_harnesses.claude.skills import Skills, may_tell_of_one
from agentsup_harnesses.conversation import CannotRestore

INIT = {"type": "system", "subtype": "init", "slash_commands": ["audit", "kit:audit", "guard", "plain"]}
FILES = {
    "/p/.claude/skills/audit/SKILL.md": "\ufeff---\r\ndisallowed-tools: Write\r\n---\r\nLook.",
    "/p/.claude/commands/guard.md": "---\nhooks:\n  PreToolUse: []\n---\nLook.",
    "/p/.claude/skills/other/SKILL.md": "---\nname: hidden\nhooks: {}\n---\nLook.",
    "/p/.claude/skills/plain/SKILL.md": "---\ndescription: About hooks\n---\nhooks: a word in the text",
}


def call(name, args="", is_error=False, **details):
    use = {"type": "tool_use", "id": "1", "name": "Skill", "input": {"skill": name, "args": args}}
    result = {"type": "tool_result", "tool_use_id": "1", "is_error": is_error}
    ended = {"message": {"content": [result]}, "tool_use_result": {"commandName": name, **details}}
    return [{"message": {"content": [use]}}, ended]


def command_again(events, own=None):
    lines = [json.dumps(event).encode() for event in (INIT, *events)]
    return Skills(filter(may_tell_of_one, lines)).command_again(own, FILES)


@pytest.mark.parametrize(
    ("events", "own", "expected"),
    [
        (call("audit", "src"), None, "/audit src"),
        (call("kit:audit"), None, "/kit:audit"),
        (call("guard") + call("plain"), None, "/guard"),
        (call("audit"), "/audit all", "/audit all"),
        (call("plain"), "/review", "/review"),
        (call("audit", is_error=True), None, None),
        (call("audit", status="forked"), None, None),
    ],
)
def test_a_skill_is_expanded_again_only_if_it_restricts_the_turn(events, own, expected):
    assert command_again(events, own) == expected


@pytest.mark.parametrize(
    ("events", "own", "why"),
    [
        (call("audit") + call("guard"), None, "only one"),
        (call("audit"), "/review", "only one"),
        (call("hidden"), None, "not a slash command"),
    ],
)
def test_a_restriction_that_cannot_be_given_again_is_named(events, own, why):
    with pytest.raises(CannotRestore, match=why):
        command_again(events, own)
