"""A scripted model whose agent hands some work to a subagent, on each real CLI."""

import json
import re

from agentsup.testing import Say, Shell, Tool
from agentsup.testing.apis import sse

BRIEF = "You are the subagent."
DELEGATE = object()  # Among the agent's replies: start the subagent, and wait for it.
CODE_MODE = "gpt-6.3-astra"  # Codex's default model. It calls tools from scripts, and has other tools for subagents.


def with_subagent(harness, agent, subagent, model=None):
    """Each gives its replies in order, and then says that it is done. A reply can be a function of the request."""
    agent_replies = []
    for reply in agent:
        agent_replies += _delegation(harness, model) if reply is DELEGATE else [reply]
    subagent_replies = list(subagent)
    if harness == "gemini":
        subagent_replies.append(Tool("complete_task", {"result": {"response": "Done."}}))

    def answer(request):
        replies = subagent_replies if _is_subagent(request) else agent_replies
        reply = replies.pop(0) if replies else Say("Done.")
        return reply(request) if callable(reply) else reply

    return answer


def script(code):
    """A call of Codex's `exec` tool. It is a `Raw` reply, so `served` does not count it."""

    def reply(request):
        number = len(request.body["input"])
        call = {"type": "custom_tool_call", "call_id": f"call_{abs(hash(code))}", "name": "exec", "input": code}
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        response = {"id": f"resp_{abs(hash(code))}_{number}", "usage": usage}
        return sse(
            [{"type": "response.output_item.done", "item": call}, {"type": "response.completed", "response": response}]
        )

    return reply


def shell(command, model=None):
    """A reply that runs a command, in the way of the model."""
    if model == CODE_MODE:
        return script(f"text(await tools.exec_command({{cmd: {json.dumps(command)}, login: false}}))")
    return Shell(command)


def _is_subagent(request):
    if request.harness == "codex":
        return "subagent" in json.dumps(request.body["client_metadata"])
    return any(message.strip() == BRIEF for message in request.messages)


def _delegation(harness, model):
    if harness == "claude":
        return [Tool("Agent", {"description": "Help", "prompt": BRIEF, "run_in_background": False})]
    if harness == "gemini":
        return [Tool("invoke_agent", {"agent_name": "generalist", "prompt": BRIEF})]
    if model == CODE_MODE:
        spawn = Tool("collaboration.spawn_agent", {"message": BRIEF, "task_name": "helper"})
        return [spawn, Tool("collaboration.wait_agent", {"timeout_ms": 120_000})]
    return [Tool("multi_agent_v1.spawn_agent", {"message": BRIEF, "fork_context": True}), _wait_for_the_spawned]


def _wait_for_the_spawned(request):
    _, output = request.calls[-1]
    targets = re.findall(r"[0-9a-f-]{36}", output)[:1]
    return Tool("multi_agent_v1.wait_agent", {"targets": targets, "timeout_ms": 120_000})
