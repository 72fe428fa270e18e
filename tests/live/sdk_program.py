"""A program on claude-agent-sdk that knows nothing of agentsup but the path of the shim."""

import asyncio

import claude_agent_sdk as sdk

from tests.helpers import PATIENCE


class Program:
    """It has a permission callback, a hook and an in-process tool. A test may replace `decide` and `work`."""

    def __init__(self, stage, shim):
        self.messages = []
        self.asked = []
        self.hooked = []
        self.cancelled = []
        self.client = None
        self.options = sdk.ClaudeAgentOptions(
            cli_path=shim,
            cwd=stage.project,
            permission_mode="default",
            can_use_tool=self._can_use_tool,
            hooks={"PreToolUse": [sdk.HookMatcher(hooks=[self._hook])]},
            mcp_servers={"app": sdk.create_sdk_mcp_server("app", tools=[sdk.tool("add", "Adds.", {})(self._add)])},
        )

    async def decide(self, name, arguments):
        return sdk.PermissionResultAllow()

    async def work(self):
        pass

    async def hang(self):
        """As a callback that waits for a person."""
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.append(True)

    @property
    def results(self):
        return [message for message in self.messages if isinstance(message, sdk.ResultMessage)]

    def system(self, subtype):
        found = [message for message in self.messages if isinstance(message, sdk.SystemMessage)]
        return [message.data for message in found if message.subtype == subtype]

    def run(self, api, prompts):
        """`prompts` is an async generator of texts. The session lasts until it ends."""
        talk = self._with_query if api == "query" else self._with_client
        asyncio.run(asyncio.wait_for(talk(prompts), PATIENCE))

    async def _with_query(self, prompts):
        lines = ({"type": "user", "message": {"role": "user", "content": text}} async for text in prompts)
        await self._read(sdk.query(prompt=lines, options=self.options))

    async def _with_client(self, prompts):
        async with sdk.ClaudeSDKClient(self.options) as self.client, asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(self._read(self.client.receive_messages()))
            async for text in prompts:
                await self.client.query(text)
            reading.cancel()

    async def _read(self, messages):
        async for message in messages:
            self.messages.append(message)

    async def _can_use_tool(self, name, arguments, context):
        self.asked.append(arguments.get("command", name))
        return await self.decide(name, arguments)

    async def _hook(self, input, tool_use_id, context):
        self.hooked.append(input["tool_name"])
        return {}

    async def _add(self, arguments):
        await self.work()
        return {"content": [{"type": "text", "text": "The sum is 42."}]}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def turns(program, *prompts):
    for prompt in prompts:
        count = len(program.results)
        yield prompt
        await until(lambda: len(program.results) > count)  # noqa: B023
