"""Calls of git block, so they run on threads."""

from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")
check_cancelled = trio.from_thread.check_cancelled  # For such a thread to call now and then.
_gits: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("agentsup.gits")


async def in_thread(work: Callable[[], T]) -> T:
    """They have a limit of their own, so that a large batch's git calls hold up no journal."""
    limiter = _gits.get(trio.CapacityLimiter(16))
    _gits.set(limiter)
    return await trio.to_thread.run_sync(work, limiter=limiter)
