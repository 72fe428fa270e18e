"""The directory that an agent works in: snapshots of it, what changed in it, and a worktree for each job.

Everything here blocks, and calls a git that runs nothing of the agent's. It may use `store` and `history`.
"""

from agentsup_harnesses.errors import Error


class WorkspaceError(Error):
    """A snapshot or a worktree could not be made, read or removed."""

    exit_code = 78
