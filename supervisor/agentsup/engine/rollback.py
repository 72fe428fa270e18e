"""The user's command that undoes the work before a new session does it again."""

from contextlib import suppress

import trio

from ..events import RolledBack, RollingBack
from ..process import commands
from ..store.home import writing
from .context import Context


async def roll_back(context: Context) -> None:
    assert context.policy.rollback
    await trio.lowlevel.checkpoint()
    if context.time_left <= 0:  # Then the worktree that it is meant for may not have been made.
        return
    await context.record(RollingBack())
    folder = context.run.make_folder(context.run.path)
    orders = context.orders(commands.shell(context.policy.rollback), context.policy.tool_timeout)
    with writing(folder):
        done = await commands.capture(orders, scratch=folder)
    if done.exit.succeeded:
        await context.record(RolledBack())
        return
    output = folder / "rollback.txt"
    with suppress(OSError):
        output.write_text(done.stdout + done.stderr, "utf-8")
    context.warn(f"The rollback {commands.describe(done.exit)}; its output is in {output}.")
