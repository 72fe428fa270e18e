"""The unmodified claude-agent-sdk, with crash recovery: it runs agentsup-claude in place of claude."""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


async def main() -> None:
    options = ClaudeAgentOptions(cli_path="agentsup-claude", permission_mode="acceptEdits", allowed_tools=["Bash"])
    async for message in query(prompt=sys.argv[1], options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main())
