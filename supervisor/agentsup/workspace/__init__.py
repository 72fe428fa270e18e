"""The directory that an agent works in: snapshots of it, what changed in it, and a worktree for each job.

Everything here blocks, and calls a git that runs nothing of the agent's. It may use `store` and `history`.
"""

import os

from agentsup_harnesses.errors import Error


class WorkspaceError(Error):
    """A snapshot or a worktree could not be made, read or removed."""

    exit_code = 78


def storable(path: str) -> str:
    """Bytes that are not UTF-8 become escapes, since JSON cannot hold them."""
    return os.fsencode(path).decode(errors="backslashreplace")
